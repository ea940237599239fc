"""The options of every command that reads traces."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tracecap.cli.common import POSITIVE, Command

# Flag, its field of ReadOptions, and click's settings.
_COMMON: list[tuple[str, str, dict[str, Any]]] = [
    (
        "--rate",
        "rate_hz",
        dict(type=POSITIVE, metavar="HZ", help="Sample rate, if a file has none."),
    ),
    (
        "--channel",
        "channel",
        dict(metavar="NAME", help="The channel, column or GPU to read, or all."),
    ),
    ("--device", "device", dict(metavar="NAME", help="The GPU, or the host of a multi-GPU log.")),
    ("--start", "start", dict(metavar="TIME", help="When it began, as 2026-03-01T14:00:00Z.")),
    ("--timezone", "timezone", dict(metavar="ZONE", help="Of local times: Europe/Oslo, +01:00.")),
    (
        "--amps-per-volt",
        "amps_per_volt",
        dict(type=POSITIVE, metavar="A", help="The current probe's factor."),
    ),
]
# The error that calls for one of these names it, so most commands leave them out of their help.
_RARE: list[tuple[str, str, dict[str, Any]]] = [
    ("--time-column", "time_column", dict(metavar="NAME", help="The column that holds time.")),
    (
        "--date-order",
        "date_order",
        dict(type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2026."),
    ),
    (
        "--gpus",
        "gpus",
        dict(
            type=click.IntRange(1, 64), metavar="N", help="GPUs interleaved in a log with no index."
        ),
    ),
    ("--segment", "segment", dict(metavar="N", help="Of a segmented record: which one, or all.")),
    (
        "--pairs",
        "pairs",
        dict(type=click.Choice(["mean", "min", "max"]), help="What to keep of min/max pairs."),
    ),
]


def _options(*, show_rare: bool) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            from tracecap.datasets.options import ReadOptions, parse_zone
            from tracecap.datasets.text.stamps import parse_moment

            given = {field: kwargs.pop(f"read_{field}") for _, field, _ in _COMMON + _RARE}
            if given["timezone"]:
                parse_zone(given["timezone"])
            if given["start"]:
                given["start"] = parse_moment(given["start"], given["date_order"])
            return command(*args, read=ReadOptions(**given), **kwargs)

        for option in reversed(_COMMON + _RARE):
            flag, field, settings = option
            hidden = option in _RARE and not show_rare
            click.option(flag, f"read_{field}", hidden=hidden, **settings)(wrapped)
        return wrapped

    return decorate


read_options = _options(show_rare=False)
"""Add what a foreign file may not say; the command receives it as `read`."""
all_read_options = _options(show_rare=True)
