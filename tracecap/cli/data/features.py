"""`features`."""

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
from tracecap.cli.output import echo_json


@click.command()
@click.argument("traces", metavar="PATHS...", nargs=-1, required=True, type=EXISTING_PATH)
@option(
    "--set feature_set NAME",
    "paper, mechanism or telemetry [default: paper, or telemetry for slow logs].",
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
    if as_json:
        echo_json(written._asdict())
    else:
        click.echo(f"{path}: the {name} features of {windows} windows from {traces} traces")


COMMANDS = (features,)
