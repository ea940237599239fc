"""What the API's functions accept, and how they refuse the rest."""

import errno
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import core_schema

from tracecap.api.outputs import WRITTEN, guarded
from tracecap.datasets.options import ReadOptions, parse_zone
from tracecap.datasets.text.stamps import parse_moment
from tracecap.errors import InputError, unknown_name
from tracecap.trace import Trace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Expect:
    """In `Annotated`: accept instances of `kinds` as they are, and answer others with `remedy`."""

    kinds: tuple[type, ...]
    remedy: str

    def __get_pydantic_core_schema__(self, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self._check)

    def _check(self, value: object) -> object:
        if not isinstance(value, self.kinds):
            raise ValueError(f"expected {self.remedy}")
        return value


_BAD_PATH = {errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EBUSY}
_BAD_PATH |= {errno.ENAMETOOLONG}
_TRACES = "a path, a Trace, or a list of them"

Location = Annotated[str | PathLike[str], Expect((str, PathLike), "a path")]
Output = Annotated[Location, WRITTEN]
OneTrace = Annotated[Trace, Expect((Trace,), "one Trace, such as `tracecap.read(path)[0]`")]
Traces = Annotated[
    Location | Trace | Iterable[Location | Trace], Expect((PathLike, Trace, Iterable), _TRACES)
]
Names = Annotated[str | Iterable[str], Expect((Iterable,), "a name, or a list of names")]
FeatureSetArgument = Annotated[
    str | Callable[[Trace], Any],
    Expect((str, Callable), "a feature set's name, or a function of a window"),
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Validate a function's arguments against their annotations, and guard its outputs."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        known = signature.parameters
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError as error:
            if "unexpected keyword" in str(error):
                raise unknown_name("argument", min(kwargs.keys() - known.keys()), known) from None
            first = ", ".join(n for n, each in known.items() if each.kind < each.KEYWORD_ONLY)
            named = [n for n, each in known.items() if each.kind is each.KEYWORD_ONLY]
            usage = ", ".join(filter(None, [first, *(f"{name}=..." for name in named[:2]), "..."]))
            raise InputError(f"{error}; call it as {function.__name__}({usage})") from None
        for name, value in call.arguments.items():
            if known[name].kind is not inspect.Parameter.VAR_KEYWORD:
                call.arguments[name] = valid(name, value, known[name].annotation)
        try:
            with guarded(call):
                return function(*call.args, **call.kwargs)
        except OSError as error:
            if error.errno not in _BAD_PATH or not error.filename:
                raise
            raise InputError(f"{error.filename2 or error.filename}: {error.strerror}") from error

    return wrapped


def valid(name: str, value: object, annotation: Any) -> Any:
    """`value` as the type `annotation`, or an error that names the argument."""
    config = ConfigDict(arbitrary_types_allowed=True)
    try:
        return TypeAdapter(tuple[annotation], config=config).validate_python((value,))[0]
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
        found = repr(value)[:60] if isinstance(value, str | int | float) else type(value).__name__
        raise InputError(f"`{name}=`: {problem}; found {found}") from None


def listed(traces: Traces) -> list[Path | Trace]:
    """One or several paths or traces, as the list that `find_traces` takes."""
    is_one = isinstance(traces, str | PathLike | Trace | Mapping | bytes)
    items: list[Any] = [traces] if is_one else list(traces)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, str | PathLike | Trace):
            raise InputError(
                f"expected {_TRACES}, and found {type(item).__name__}; to make a trace of bare "
                "samples, use Trace(samples, TraceMeta(origin='measured', rate_hz=...))"
            )
    if not items:
        raise InputError(f"no traces were given; expected {_TRACES}")
    return [item if isinstance(item, Trace) else Path(item) for item in items]


def names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def several(given: object) -> tuple[object, ...]:
    """One name or object, or a list of them, as a tuple."""
    is_many = isinstance(given, Iterable) and not (isinstance(given, str) or callable(given))
    return tuple(given) if is_many else (given,)  # type: ignore[arg-type]


def read_options(**given: Any) -> ReadOptions:
    """From the arguments that `tracecap.read` takes. `start` may be text."""
    kinds: dict[str, Any] = dict(ReadOptions.__annotations__)
    kinds |= {"rate_hz": Positive, "amps_per_volt": Positive, "gpus": Count, "gpu_count": Count}
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := given.keys() - kinds.keys():
        raise unknown_name("argument", min(unknown), kinds)
    given |= {name: str(given[name]) for name in given.keys() & {"channel", "device", "segment"}}
    if isinstance(given.get("start"), str):
        given["start"] = parse_moment(given["start"], given.get("date_order"))
    options = ReadOptions(**{name: valid(name, each, kinds[name]) for name, each in given.items()})
    if options.timezone:
        parse_zone(options.timezone)
    return options
