"""The options of every command that reads traces."""

import functools
from typing import Any

import click

from tracecap.cli.common import POSITIVE, Command


def read_options(command: Command) -> Command:
    """Add what a foreign file may not say; the command receives it as `read`."""

    @click.option("--rate", type=POSITIVE, metavar="HZ", help="Sample rate, if the file has none.")
    @click.option("--channel", metavar="NAME", help="The channel or column to read.")
    @functools.wraps(command)
    def wrapped(*args: Any, rate: float | None, channel: str | None, **kwargs: Any) -> Any:
        from tracecap.datasets.sources import ReadOptions

        return command(*args, read=ReadOptions(rate_hz=rate, channel=channel), **kwargs)

    return wrapped
