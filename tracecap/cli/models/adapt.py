"""`adapt`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import OUTPUT_FILE, json_option, model_option, workers_options
from tracecap.cli.models.train import (
    corpora_argument,
    echo_model,
    figure_text,
    model_output_option,
    write_model,
)
from tracecap.cli.output import echo_json, echo_table

if TYPE_CHECKING:
    from tracecap.parallel import Workers


@click.command()
@corpora_argument
@model_option
@model_output_option
@click.option(
    "--curve",
    type=OUTPUT_FILE,
    metavar="PNG",
    help="Also test and plot how many captures it takes.",
)
@workers_options
@json_option
def adapt(
    corpora: tuple[Path, ...],
    model_path: Path,
    output: Path,
    curve: Path | None,
    workers: "Workers",
    as_json: bool,
) -> None:
    """Carry a model to a new rig, with a few labelled captures from it."""
    from tracecap.classifiers import adaptation
    from tracecap.classifiers.examples import labelled, load_examples
    from tracecap.classifiers.model_file import load_model
    from tracecap.datasets.sources import find_traces
    from tracecap.reports.model_plots import adaptation_figure
    from tracecap.reports.style import check_image_path, save_figure

    if curve:
        check_image_path(curve)
    model = load_model(model_path)
    new = load_examples(labelled(find_traces(corpora)), model.analysis, workers)
    summary = write_model(adaptation.adapt(model, new, workers), output)
    points = adaptation.adaptation_curve(model, new, workers) if curve else []
    if curve:
        origin = " and ".join(sorted({example.meta.origin for example in new}))
        save_figure(adaptation_figure(points, origin), curve)
    if as_json:
        echo_json({**summary, "curve": [asdict(point) for point in points]})
        return
    echo_model(summary)
    if points:
        rows = (
            [each.captures_per_class, *map(figure_text, each.figures.values())] for each in points
        )
        echo_table(["captures per class", *points[0].figures], rows)


COMMANDS = (adapt,)
