"""`plot`."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import EXISTING_PATH, OUTPUT_FILE
from tracecap.cli.reading import read_options

if TYPE_CHECKING:
    from tracecap.datasets.sources import ReadOptions, TraceRef

_MOST_TRACES = 9


@click.command()
@click.argument("path", type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="A .png, .svg or .pdf file.")
@read_options
def plot(path: Path, output: Path, read: "ReadOptions") -> None:
    """Draw a trace, a corpus or a model.

    One trace gets its waveform, envelope, spectrogram and spectrum; several get a row each.
    """
    from tracecap.classifiers.model_file import is_model_file, load_model
    from tracecap.datasets.sources import find_traces
    from tracecap.reports.model_plots import model_figure
    from tracecap.reports.style import check_image_path, save_figure
    from tracecap.reports.trace_plots import trace_figure, traces_figure

    check_image_path(output)
    if is_model_file(path):
        figure = model_figure(load_model(path))
    elif len(refs := find_traces([path], read)) == 1:
        figure = trace_figure(refs[0].open())
    else:
        shown = [ref.open() for ref in _of_each_class(refs)]
        figure = traces_figure(shown, f"{len(shown)} of {len(refs)} traces")
    save_figure(figure, output)
    click.echo(output)


def _of_each_class(refs: Sequence["TraceRef"]) -> list["TraceRef"]:
    """A few traces, spread evenly through each class."""
    if len(refs) <= _MOST_TRACES:
        return list(refs)
    labels = sorted({str(ref.meta.label) for ref in refs})
    classes = [[ref for ref in refs if str(ref.meta.label) == label] for label in labels]
    spread = [each[:: max(len(each) * len(labels) // _MOST_TRACES, 1)] for each in classes]
    chosen = [ref for ref in chain(*zip_longest(*spread)) if ref][:_MOST_TRACES]
    return sorted(chosen, key=lambda ref: str(ref.meta.label))


COMMANDS = (plot,)
