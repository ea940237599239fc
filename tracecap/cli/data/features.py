"""`features` and `plot`."""

from typing import Any

import click

from tracecap.cli.options import (
    EXISTING_PATH,
    OUTPUT_FILE,
    analysis_options,
    given,
    json_option,
    option,
    read_options,
    workers_options,
)
from tracecap.cli.output import echo, echo_result


@click.command()
@click.argument("traces", metavar="PATHS...", nargs=-1, required=True, type=EXISTING_PATH)
@option(
    "--set --features feature_set NAME",
    "paper, mechanism, statistics, telemetry, a plug-in, or MODULE:NAME of your own "
    "[default: paper, or telemetry for slow logs].",
)
@option("-o --output", "The CSV file to write.", OUTPUT_FILE, required=True)
@analysis_options
@read_options
@workers_options
@json_option
def features(as_json: bool, **arguments: Any) -> None:
    """Write a table of features, one row per window.

    Each waveform is analysed at its own rate; a band above its Nyquist limit is left empty.
    """
    from tracecap.api.features import write_features

    path, name, traces, windows = written = write_features(**given(arguments))
    text = f"{path}: the {name} features of {windows} windows from {traces} traces"
    echo_result(as_json, written._asdict(), text)


@click.command()
@click.argument("subject", metavar="PATH", type=EXISTING_PATH)
@option("-o --output", "A .png, .svg or .pdf file.", OUTPUT_FILE, required=True)
@option("--from start_s S", "Seconds from the start at which to begin [default: 0].", float)
@option("--to stop_s S", "Seconds from the start at which to stop [default: the end].", float)
@read_options
def plot(**arguments: Any) -> None:
    """Draw a trace, a corpus or a model.

    One trace gets its waveform, envelope, spectrogram and spectrum; several get a row each.
    Stored phases are shaded.
    """
    from tracecap.api import features

    features.plot(**given(arguments))
    echo(arguments["output"])


COMMANDS = (features, plot)
