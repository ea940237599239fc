"""What is known about a trace, and the base of every record that is read from a file."""

import difflib
import reprlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NaiveDatetime,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from tracecap.errors import InputError

Label = Literal["training", "inference", "non_ai"]
Origin = Literal["measured", "simulated", "derived"]
Sensor = Literal["external", "telemetry", "unknown"]
Coupling = Literal["ac", "dc", "unknown"]

LABELS: tuple[Label, ...] = get_args(Label)


class Record(BaseModel):
    """Base of everything read from JSON or TOML: immutable, finite, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Span(Record):
    """A stretch of a trace, in seconds from its start."""

    start_s: float
    end_s: float

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.end_s < self.start_s:
            raise ValueError(f"span ends at {self.end_s} s, before its start at {self.start_s} s")
        return self


class Gap(Span):
    """Time with no readings. An evenly sampled trace holds filler there, which is never used."""

    reason: str = ""


class Phase(Span):
    """What the workload was doing: forward, backward, optimizer, idle and so on."""

    name: str


class HealthFinding(Record):
    """A health check that a capture did not pass."""

    check: str
    severity: Literal["warning", "error"]
    message: str


class Reading(Record):
    """How another tool's file was read. `rows` is `used` plus all that is `skipped` or `dropped`.

    The counts are of the whole file, by reason. Skipped rows hold no power by design, as titles
    do. Dropped rows may have held a reading. `assumed` has a sentence for each guess.
    """

    rows: int = 0
    used: int = 0
    skipped: dict[str, int] = {}
    dropped: dict[str, int] = {}
    assumed: tuple[str, ...] = ()

    @property
    def loss(self) -> str:
        """The dropped rows in words, or nothing."""
        reasons = ", ".join(f"{reason}: {count}" for reason, count in self.dropped.items())
        return reasons and f"left out {sum(self.dropped.values())} of its rows ({reasons})"


class KnownSettings(BaseModel):
    """The keys of `TraceMeta.settings` that tracecap acts on. A value of another type is unset."""

    model_config = ConfigDict(frozen=True, extra="ignore", coerce_numbers_to_str=True)

    local_start: NaiveDatetime | None = None
    """The start by a clock whose zone is not known."""
    timezone: str | None = None
    gpu: str | None = None
    segment: int | None = None
    """With `gpu`, which of its source file's traces this is."""
    metric: str | None = None
    store: str | None = None
    format: str | None = None
    source_file: str | None = None
    column: str | None = None
    """The column, field or channel of the source file that the samples came from."""
    reading: Reading | None = None
    adc_limits: tuple[float, float] | None = None

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_unset(cls, value: Any, validated: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):  # users may keep anything under these names
            return validated(value)


class TraceMeta(Record):
    """Everything about a trace but its samples. docs/file-formats.md describes each field.

    Only `origin` is required. An evenly sampled trace needs `rate_hz` too, and `start` has a zone.
    """

    name: str = "power"
    unit: str = ""
    scale: float = 1.0
    offset: float = 0.0
    rate_hz: float | None = Field(default=None, gt=0)
    start: AwareDatetime | None = None
    coupling: Coupling = "unknown"
    gaps: tuple[Gap, ...] = ()
    origin: Origin
    sensor: Sensor = "unknown"
    rig: str | None = None
    device: str | None = None
    gpu_count: int = Field(default=1, ge=1)
    """How many GPUs the trace covers: more than one for a node's or rack's meter, or a sum."""
    auxiliary: bool = False
    label: Label | None = None
    family: str | None = None
    workload: str | None = None
    strategy: str | None = None
    run: str | None = None
    derived_from: tuple[str, ...] = ()
    phases: tuple[Phase, ...] = ()
    health: tuple[HealthFinding, ...] = ()
    groups: dict[str, str] = {}
    settings: dict[str, JsonValue] = {}

    if not TYPE_CHECKING:  # type checkers take the arguments from the fields

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                example = "TraceMeta(origin='measured', rate_hz=1000.0, unit='W')"
                raise InputError(f"{explain(error, TraceMeta)}; for example, {example}") from error

        # As on pydantic's own RootModel: so marked, it is passed over when a file is validated.
        __init__.__pydantic_base_init__ = True

        def __setattr__(self, name, value):
            raise InputError(f"metadata is never changed; use `trace.with_meta({name}=...)`")

    @field_validator("start")
    @classmethod
    def _in_utc(cls, start: datetime | None) -> datetime | None:
        return start and start.astimezone(UTC)

    @model_serializer(mode="wrap")
    def _as_first_released(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """One GPU goes unsaid, so a recording has the same digest in every release."""
        return {k: v for k, v in dump(self).items() if (k, v) != ("gpu_count", 1)}

    @property
    def known(self) -> KnownSettings:
        """The settings that steer tracecap, with their types. Read them only through this."""
        return KnownSettings.model_validate(self.settings)

    def updated(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            raise InputError(explain(error, TraceMeta)) from error

    def __repr_str__(self, join_str: str) -> str:
        """Only the fields that are set, with long ones counted or cut."""
        shown = []
        for name, value in self:
            if value != type(self).model_fields[name].default:
                text = value.isoformat() if isinstance(value, datetime) else reprlib.repr(value)
                shown.append(f"{name}={f'<{len(value)}>' if isinstance(value, tuple) else text}")
        return join_str.join(shown)


def explain(error: ValidationError, schema: type[BaseModel]) -> str:
    """A validation failure in one line."""
    problems = []
    for problem in error.errors()[:5]:
        where = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            key = str(problem["loc"][-1])
            nearest = difflib.get_close_matches(key, field_names(schema) - {key}, n=1)
            hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
            problems.append(f"unknown key {where!r}{hint}")
        elif problem["type"] == "missing":
            problems.append(f"missing key {where!r}")
        else:
            message = problem["msg"].removeprefix("Value error, ")
            if not isinstance(problem["input"], dict):
                message += f" (found {str(problem['input'])[:60]!r})"
            problems.append(f"{where}: {message}" if where else message)
    return "; ".join(problems)


def field_names(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        names = {field.alias or name for name, field in fields.items()}
        return names.union(*(field_names(field.annotation) for field in fields.values()))
    return set().union(*(field_names(argument) for argument in get_args(annotation)))
