"""`plot`."""

from typing import Any

import click

from tracecap.cli.options import EXISTING_PATH, OUTPUT_FILE, given, read_options


@click.command()
@click.argument("subject", metavar="PATH", type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="A .png, .svg or .pdf file.")
@read_options
def plot(**arguments: Any) -> None:
    """Draw a trace, a corpus or a model.

    One trace gets its waveform, envelope, spectrogram and spectrum; several get a row each.
    """
    from tracecap.api import features

    features.plot(**given(arguments))
    click.echo(arguments["output"])


COMMANDS = (plot,)
