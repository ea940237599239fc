"""`classify`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap import words
from tracecap.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    code_options,
    given,
    json_option,
    option,
    read_options,
    report_option,
    table_option,
    workers_options,
)
from tracecap.cli.output import echo, echo_json, echo_table

if TYPE_CHECKING:
    from tracecap.classifiers.classification import Classification, Row


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@option("--model", "A model from `train` [default: the reference model].", EXISTING_FILE)
@code_options
@table_option
@option("--explain", "Say what drove each answer, and which ran when.", is_flag=True)
@report_option
@read_options
@workers_options
@json_option
def classify(paths: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Label traces as training, inference, non_ai or unknown.

    It answers for each window, and for each trace as a whole, and says if the GPU idled. A trace
    that can't be from one of the model's rigs is unknown.

    The reference model rests on simulation, and reads only an AC probe at 200 kS/s or more.
    For a slow log of power with no model, use `tracecap survey`.
    """
    from tracecap.api import classify as api

    results = api.classify(paths, **given(arguments))
    origins, labels = results[0].model_origins, results[0].probabilities
    reference = results[0].reference_model
    if as_json:
        traces = [{"path": each.path, **each.summary()} for each in results]
        echo_json(
            {"model_origin": "+".join(origins), "reference_model": reference, "traces": traces}
        )
        return
    rows = api.rows_of(results)
    echo_table(
        ["trace", "label", *(f"p({label})" for label in labels)],
        (
            [row.name, row.answer, *(f"{p:.2f}" for p in row.shares)] + ["-"] * row.foreign * 3
            for row in rows
        ),
    )
    _echo_reasons(rows)
    for result in results:
        _echo_details(result, arguments["explain"], is_alone=len(results) == 1)
    basis = (
        reference["notice"] if reference else f"The model was fitted on {words.traces(origins)}."
    )
    echo("", *textwrap.wrap(basis, 100))


def _echo_reasons(rows: list["Row"]) -> None:
    """Each once, below the table."""
    names: dict[str, list[str]] = {}
    for row in rows:
        if row.label == "unknown":
            names.setdefault(row.reason, []).append(row.name)
    for at, (reason, each) in enumerate(names.items()):
        more = f" and {len(each) - 1} more" * (len(each) > 1)
        echo(*[""] * (at == 0), f"{each[0]}{more}: unknown, because {reason}.")


def _echo_details(result: "Classification", explain: bool, *, is_alone: bool) -> None:
    """A trace of several classes shows its timeline: among others, only if one is training."""
    spans = result.timeline
    classes = {span.label for span in spans} - {"unknown"}
    if not explain and (len(classes) < 2 or not (is_alone or "training" in classes)):
        return
    lines = ["", result.source]
    lines += [f"  {each.start_s:9.1f} to {each.end_s:9.1f} s  {each.label}" for each in spans]
    if explain and (why := result.explanation):
        lines.append(f"  {result.decision.top} rather than {why.rival}, because of:")
        lines += [
            f"    {each.feature} = {each.value:.3g} ({why.rival}: {each.typical_of_rival:.3g})"
            for each in why.features
        ]
        lines.append("  nearest reference traces:")
        lines += [f"    {each.name} ({each.label}, at {each.distance:.2f})" for each in why.nearest]
    echo(*lines)


COMMANDS = (classify,)
