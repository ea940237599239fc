"""Options and output shared by the commands."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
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
    "--model", "model_path", type=EXISTING_FILE, required=True, help="A model from `train`."
)
report_option = click.option(
    "--report", type=OUTPUT_FILE, metavar="HTML", help="Also write a self-contained report."
)


def analysis_options(command: Command) -> Command:
    """Add --analysis-rate and --window, as `analysis_rate_hz` and `window_s`."""
    command = click.option(
        "--window",
        "window_s",
        type=POSITIVE,
        metavar="S",
        help="Window length [default: 5 s; 30 s for slow logs].",
    )(command)
    return click.option(
        "--analysis-rate",
        "analysis_rate_hz",
        type=POSITIVE,
        metavar="HZ",
        help="Decimate faster traces to this rate first.",
    )(command)


def fitting_options(command: Command) -> Command:
    """Add every choice that goes into a model; the command receives them as `fitting`."""

    @click.option(
        "--classifier", metavar="NAME", help="ensemble, paper or network [default: ensemble]."
    )
    @analysis_options
    @click.option(
        "--confidence",
        type=click.FloatRange(0.5, 0.999),
        metavar="P",
        help="How often the set of possible classes should hold the true one [default: 0.85].",
    )
    @seed_option
    @functools.wraps(command)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        from tracecap.classifiers.options import FitOptions

        names = ("classifier", "analysis_rate_hz", "window_s", "confidence", "seed")
        given = {name: value for name in names if (value := kwargs.pop(name)) is not None}
        return command(*args, fitting=FitOptions(**given), **kwargs)

    return wrapped


def workers_options(command: Command) -> Command:
    """Add --jobs and --scheduler; the command receives them as `workers`."""

    @click.option(
        "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes [default: every core]."
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    @functools.wraps(command)
    def wrapped(*args: Any, jobs: int | None, scheduler: str | None, **kwargs: Any) -> Any:
        from tracecap.parallel import Workers

        return command(*args, workers=Workers(jobs, scheduler), **kwargs)

    return wrapped
