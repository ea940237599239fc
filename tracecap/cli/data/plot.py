"""`plot`."""

from typing import Any

import click

from tracecap.cli.options import EXISTING_PATH, OUTPUT_FILE, given, option, read_options


@click.command()
@click.argument("subject", metavar="PATH", type=EXISTING_PATH)
@option("-o --output", "A .png, .svg or .pdf file.", OUTPUT_FILE, required=True)
@read_options
def plot(**arguments: Any) -> None:
    """Draw a trace, a corpus or a model.

    One trace gets its waveform, envelope, spectrogram and spectrum; several get a row each.
    """
    from tracecap.api import features

    features.plot(**given(arguments))
    click.echo(arguments["output"])


COMMANDS = (plot,)
