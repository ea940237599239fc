"""`classify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.options import (
    EXISTING_PATH,
    given,
    json_option,
    model_option,
    option,
    read_options,
    report_option,
    workers_options,
)
from tracecap.cli.output import echo_json, echo_table, printable

if TYPE_CHECKING:
    from tracecap.classifiers.classification import Classification


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@model_option
@option("--explain", "Say what drove each answer, and which ran when.", is_flag=True)
@report_option
@read_options
@workers_options
@json_option
def classify(paths: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Label traces as training, inference, non_ai or unknown.

    It answers for each window, and for each trace as a whole.
    """
    from tracecap.api import models

    results = models.classify(paths, **given(arguments))
    origins, labels = results[0].model_origins, results[0].probabilities
    if as_json:
        traces = [{"path": each.path, **each.summary()} for each in results]
        echo_json({"model_origin": "+".join(origins), "traces": traces})
        return
    echo_table(
        ["trace", "label", *(f"p({label})" for label in labels), "reason"],
        (
            [
                each.source,
                each.label,
                *(f"{p:.2f}" for p in each.probabilities.values()),
                each.reason,
            ]
            for each in results
        ),
    )
    for result in results:
        _echo_details(result, arguments["explain"])
    click.echo(f"\nThe model was fitted on {' and '.join(origins)} traces.")


def _echo_details(result: "Classification", explain: bool) -> None:
    """A trace that holds more than one class always shows its timeline."""
    spans = result.timeline
    if not explain and len({span.label for span in spans} - {"unknown"}) < 2:
        return
    lines = [f"\n{result.source}"]
    lines += [f"  {each.start_s:9.1f} to {each.end_s:9.1f} s  {each.label}" for each in spans]
    if explain and (why := result.explanation):
        lines.append(f"  {result.decision.top} rather than {why.rival}, because of:")
        lines += [
            f"    {each.feature} = {each.value:.3g} ({why.rival}: {each.typical_of_rival:.3g})"
            for each in why.features
        ]
        lines.append("  nearest reference traces:")
        lines += [f"    {each.name} ({each.label}, at {each.distance:.2f})" for each in why.nearest]
    click.echo(printable("\n".join(lines)))


COMMANDS = (classify,)
