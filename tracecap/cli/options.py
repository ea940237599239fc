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

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Seed of every random choice.",
)

model_option = click.option(
    "--model", type=EXISTING_FILE, required=True, help="A model from `train`."
)
report_option = click.option(
    "--report", type=OUTPUT_FILE, metavar="HTML", help="Also write a self-contained report."
)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one, shown in this order."""
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


class Renamed(click.Option):
    """An option that also answers to the flag `formerly`, which the help leaves out."""

    def __init__(self, *args: Any, formerly: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._formerly = formerly

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        super().add_to_parser(parser, ctx)
        parser.add_option(obj=self, opts=[self._formerly], dest=self.name)


def capture_rate_option(text: str) -> Callable[[Command], Command]:
    """The rate to record or simulate at. `--rate` is that of a file which states none."""
    settings = {"type": POSITIVE, "metavar": "HZ", "help": text}
    return click.option("--capture-rate", "rate_hz", cls=Renamed, formerly="--rate", **settings)


def _described(flag: str, metavar: str | None, text: str, kind: Any = str, **more: Any) -> Any:
    return click.option(*flag.split(), metavar=metavar, help=text, type=kind, **more)


analysis_options = options(
    _described(
        "--analysis-rate analysis_rate_hz",
        "HZ",
        "Decimate faster traces to this rate first.",
        POSITIVE,
    ),
    _described(
        "--window window_s", "S", "Window length [default: 5 s; 30 s for slow logs].", POSITIVE
    ),
)
fitting_options = options(
    _described("--classifier", "NAME", "ensemble, paper or network [default: ensemble]."),
    analysis_options,
    _described(
        "--confidence",
        "P",
        "How often the set of possible classes should hold the true one [default: 0.85].",
        click.FloatRange(0.5, 0.999),
    ),
    seed_option,
)
workers_options = options(
    _described("--jobs", "N", "Processes [default: every core].", click.IntRange(min=1)),
    _described("--scheduler", "ADDRESS", "Run on this Dask scheduler's workers."),
)


def _read_options(*, hidden: bool) -> Callable[[Command], Command]:
    """The error that calls for a rare option names it, so most commands hide those."""
    rare = functools.partial(_described, hidden=hidden)
    return options(
        _described("--rate rate_hz", "HZ", "Sample rate, for a file that states none.", POSITIVE),
        _described("--channel", "NAME", "The channel, column or GPU to read, or all."),
        _described("--device", "NAME", "The GPU, or the host of a multi-GPU log."),
        _described("--start", "TIME", "When it began, as 2026-03-01T14:00:00Z."),
        _described("--timezone", "ZONE", "Of local times: Europe/Oslo, +01:00 or UTC."),
        _described(
            "--amps-per-volt", "FACTOR", "Turns a current probe's volts into amperes.", POSITIVE
        ),
        rare("--time-column", "NAME", "The column that holds time."),
        rare("--date-order", None, "How to read 01/02/2026.", click.Choice(["dmy", "mdy"])),
        rare("--gpus", "N", "GPUs interleaved in a log with no index.", click.IntRange(1, 64)),
        rare("--segment", "N", "Of a segmented record: which one, or all."),
        rare(
            "--pairs", None, "What to keep of min/max pairs.", click.Choice(["mean", "min", "max"])
        ),
    )


read_options = _read_options(hidden=True)
all_read_options = _read_options(hidden=False)


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that the user set, so that the API's defaults apply to the rest."""
    return {name: value for name, value in arguments.items() if value is not None and value != ()}
