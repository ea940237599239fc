"""The options of every command that reads traces."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from tracecap.cli.common import POSITIVE, Command


class _Option(NamedTuple):
    flag: str
    metavar: str | None
    help: str
    type: click.ParamType = click.STRING  # type: ignore[type-arg,unused-ignore]

    @property
    def field(self) -> str:
        """Its name in `ReadOptions`."""
        return "rate_hz" if self.flag == "--rate" else self.flag[2:].replace("-", "_")


_COMMON = [
    _Option("--rate", "HZ", "Sample rate, for a file that states none.", POSITIVE),
    _Option("--channel", "NAME", "The channel, column or GPU to read, or all."),
    _Option("--device", "NAME", "The GPU, or the host of a multi-GPU log."),
    _Option("--start", "TIME", "When it began, as 2026-03-01T14:00:00Z."),
    _Option("--timezone", "ZONE", "Of local times: Europe/Oslo, +01:00 or UTC."),
    _Option("--amps-per-volt", "FACTOR", "Turns a current probe's volts into amperes.", POSITIVE),
]
# The error that calls for one of these names it, so most commands leave them out of their help.
_RARE = [
    _Option("--time-column", "NAME", "The column that holds time."),
    _Option("--date-order", None, "How to read 01/02/2026.", click.Choice(["dmy", "mdy"])),
    _Option("--gpus", "N", "GPUs interleaved in a log with no index.", click.IntRange(1, 64)),
    _Option("--segment", "N", "Of a segmented record: which one, or all."),
    _Option(
        "--pairs", None, "What to keep of min/max pairs.", click.Choice(["mean", "min", "max"])
    ),
]


def _options(*, show_rare: bool) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            from tracecap.datasets.options import ReadOptions, parse_zone
            from tracecap.datasets.text.stamps import parse_moment

            given = {each.field: kwargs.pop(f"read_{each.field}") for each in _COMMON + _RARE}
            if given["timezone"]:
                parse_zone(given["timezone"])
            if given["start"]:
                given["start"] = parse_moment(given["start"], given["date_order"])
            return command(*args, read=ReadOptions(**given), **kwargs)

        for option in reversed(_COMMON + _RARE):
            click.option(
                option.flag,
                f"read_{option.field}",
                type=option.type,
                metavar=option.metavar,
                help=option.help,
                hidden=option in _RARE and not show_rare,
            )(wrapped)
        return wrapped

    return decorate


read_options = _options(show_rare=False)
"""Add what a foreign file may not say; the command receives it as `read`."""
all_read_options = _options(show_rare=True)
