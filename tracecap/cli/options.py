"""Options shared by the commands. Each is named as the Python API's argument is."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Positive(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Like `FloatRange`, which lets nan and inf through."""

    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a positive number", param, ctx)
        return number


POSITIVE = _Positive()


class Renamed(click.Option):
    """An option that also answers to the flag `formerly`, which the help leaves out."""

    def __init__(self, *args: Any, formerly: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._formerly = formerly

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        super().add_to_parser(parser, ctx)
        parser.add_option(obj=self, opts=[self._formerly], dest=self.name)


def option(
    usage: str, text: str | None = None, kind: Any = None, **more: Any
) -> Callable[[Command], Command]:
    """`usage` is the flags, the argument's name if it differs, and the METAVAR if there is one.

    The help shows any default. With `formerly=`, the option is `Renamed`.
    """
    *names, last = usage.split()
    names, metavar = (names, last) if last.isupper() else ([*names, last], None)
    more = {
        "show_default": "default" in more,
        "cls": Renamed if "formerly" in more else None,
    } | more
    return click.option(*names, metavar=metavar, help=text, type=kind, **more)


json_option = option("--json as_json", "Print one JSON document.", is_flag=True)
seed_option = option(
    "--seed N", "Seed of every random choice.", click.IntRange(0, 2**31 - 1), default=0
)

model_option = option("--model", "A model from `train`.", EXISTING_FILE, required=True)
table_option = option("--table", "The input is CSV files of features, not traces.", is_flag=True)
report_option = option("--report HTML", "Also write a self-contained report.", OUTPUT_FILE)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one, shown in this order."""
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


def capture_rate_option(text: str) -> Callable[[Command], Command]:
    """The rate to record or simulate at. `--rate` is that of a file which states none."""
    return option("--capture-rate rate_hz HZ", text, POSITIVE, formerly="--rate")


analysis_options = options(
    option(
        "--analysis-rate analysis_rate_hz HZ",
        "Decimate faster traces to this rate first.",
        POSITIVE,
    ),
    option("--window window_s S", "Window length [default: 5 s; 30 s for slow logs].", POSITIVE),
)
fitting_options = options(
    option(
        "--classifier NAME",
        "ensemble, paper, network, a plug-in, or MODULE:NAME of your own [default: ensemble].",
    ),
    option(
        "--features feature_set NAME",
        "A feature set, or MODULE:NAME of your own [default: the classifier's].",
    ),
    analysis_options,
    option(
        "--confidence P",
        "How often the set of possible classes should hold the true one [default: 0.85].",
        click.FloatRange(0.5, 0.999),
    ),
    seed_option,
)
code_options = options(
    option("--classifier NAME", "Your own classifier again, if the model needs it."),
    option("--features feature_set NAME", "Your own feature set again, if the model needs it."),
)
workers_options = options(
    option("--jobs N", "Processes [default: every core].", click.IntRange(min=1)),
    option("--scheduler ADDRESS", "Run on this Dask scheduler's workers."),
)


def _read_options(*, hidden: bool) -> Callable[[Command], Command]:
    """The error that calls for a rare option names it, so most commands hide those."""
    rare = functools.partial(option, hidden=hidden)
    return options(
        option("--rate rate_hz HZ", "Sample rate, for a file that states none.", POSITIVE),
        option("--channel NAME", "The channel, column or GPU to read; all; or their sum."),
        option("--device NAME", "The GPU, or the host of a multi-GPU log."),
        option("--start TIME", "When it began, as 2026-03-01T14:00:00Z."),
        option("--timezone ZONE", "Of local times: Europe/Oslo, +01:00 or UTC."),
        option("--amps-per-volt FACTOR", "Turns a current probe's volts into amperes.", POSITIVE),
        rare("--gpu-count N", "GPUs that a node's or rack's meter covers.", click.IntRange(min=1)),
        rare("--time-column NAME", "The column that holds time."),
        rare("--date-order", "How to read 01/02/2026.", click.Choice(["dmy", "mdy"])),
        rare("--gpus N", "GPUs interleaved in a log with no index.", click.IntRange(1, 64)),
        rare("--segment N", "Of a segmented record: which one, or all."),
        rare("--pairs", "What to keep of min/max pairs.", click.Choice(["mean", "min", "max"])),
    )


rig_option = option("--rig NAME", "The bench or logger that recorded it.")
read_options = options(_read_options(hidden=True), rig_option)
all_read_options = _read_options(hidden=False)


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that the user set, so that the API's defaults apply to the rest."""
    return {name: value for name, value in arguments.items() if value is not None and value != ()}
