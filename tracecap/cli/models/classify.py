"""`classify`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import (
    EXISTING_PATH,
    json_option,
    model_option,
    report_option,
    workers_options,
)
from tracecap.cli.output import echo_json, echo_table, printable
from tracecap.cli.reading import read_options

if TYPE_CHECKING:
    from tracecap.classifiers.classification import Classification
    from tracecap.datasets.sources import ReadOptions
    from tracecap.parallel import Workers


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@model_option
@click.option("--explain", is_flag=True, help="Say what drove each answer, and which ran when.")
@report_option
@read_options
@workers_options
@json_option
def classify(
    paths: tuple[Path, ...],
    model_path: Path,
    explain: bool,
    report: Path | None,
    read: "ReadOptions",
    workers: "Workers",
    as_json: bool,
) -> None:
    """Label traces as training, inference, non_ai or unknown: by window, and as a whole."""
    from tracecap.classifiers.classification import classify_windows
    from tracecap.classifiers.model_file import load_model
    from tracecap.datasets.sources import find_traces
    from tracecap.features.cache import cached_extract
    from tracecap.trace import LABELS

    model = load_model(model_path)
    refs = find_traces(paths, read)
    extracted = workers.map(partial(cached_extract, analysis=model.analysis), refs, "Features")
    results = [
        classify_windows(model, windows, ref.meta, ref.source, explained=explain or bool(report))
        for ref, windows in zip(refs, extracted, strict=True)
    ]
    if report:
        from tracecap.reports.classification import write_classification_report

        write_classification_report(report, model, refs, results)
    if as_json:
        traces = [{"path": r.path, **c.summary()} for r, c in zip(refs, results, strict=True)]
        echo_json({"model_origin": "+".join(model.info.origins), "traces": traces})
        return
    echo_table(
        ["trace", "label", *(f"p({label})" for label in LABELS), "reason"],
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
        _echo_details(result, explain)
    click.echo(f"\nThe model was fitted on {' and '.join(model.info.origins)} traces.")


def _echo_details(result: "Classification", explain: bool) -> None:
    """A trace that holds more than one class always shows its timeline."""
    segments = result.timeline
    if not explain and len({segment.label for segment in segments} - {"unknown"}) < 2:
        return
    lines = [f"\n{result.source}"]
    lines += [f"  {each.start_s:9.1f} to {each.end_s:9.1f} s  {each.label}" for each in segments]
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
