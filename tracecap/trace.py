"""The central type: one channel of samples, and what is known about it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Protocol, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NaiveDatetime,
    ValidationError,
    field_validator,
    model_validator,
)

from tracecap.errors import InputError

Label = Literal["training", "inference", "non_ai"]
Origin = Literal["measured", "simulated", "derived"]
Sensor = Literal["external", "telemetry", "unknown"]
Coupling = Literal["ac", "dc", "unknown"]

LABELS: tuple[Label, ...] = get_args(Label)
BLOCK_SAMPLES = 1 << 20


class Samples(Protocol):
    """A one-dimensional array that may live on disk. NumPy arrays qualify."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> NDArray[Any]: ...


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
    adc_limits: tuple[float, float] | None = None

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_unset(cls, value: Any, validated: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):  # users may keep anything under these names
            return validated(value)


class TraceMeta(Record):
    """Everything about a trace but its samples. docs/file-formats.md describes each field."""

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

    @field_validator("start")
    @classmethod
    def _in_utc(cls, start: datetime | None) -> datetime | None:
        return start and start.astimezone(UTC)

    @property
    def known(self) -> KnownSettings:
        """The settings that steer tracecap, with their types. Read them only through this."""
        return KnownSettings.model_validate(self.settings)

    def updated(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


@dataclass(frozen=True, eq=False)
class Trace:
    """Raw samples in the instrument's own type; `value = sample * scale + offset`.

    An evenly sampled trace has `meta.rate_hz`. Uneven telemetry has `times_s` instead: one
    non-decreasing time per sample, in seconds from `meta.start`. `source` names it in messages.
    """

    samples: Samples
    meta: TraceMeta
    times_s: Samples | None = None
    source: str = "trace"

    def __post_init__(self) -> None:
        if self.samples.dtype.kind not in "iuf" or getattr(self.samples, "ndim", 1) != 1:
            raise InputError(f"{self.source}: samples must be one row of real numbers")
        if len(self.samples) == 0:
            raise InputError(f"{self.source}: holds no samples")
        if self.times_s is None and self.meta.rate_hz is None:
            raise InputError(f"{self.source}: states no sample rate; pass --rate HZ")
        if self.times_s is not None and self.meta.rate_hz is not None:
            raise InputError(f"{self.source}: has both a rate and timestamps; expected one")
        if self.times_s is not None and len(self.times_s) != len(self.samples):
            raise InputError(
                f"{self.source}: has {len(self.samples)} samples but {len(self.times_s)} times"
            )

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def rate_hz(self) -> float:
        """The sample rate; for timestamps, one over their median spacing."""
        if self.meta.rate_hz is not None:
            return self.meta.rate_hz
        steps_s = np.diff(self.times(0, BLOCK_SAMPLES))
        steps_s = steps_s[steps_s > 0]
        if steps_s.size == 0:
            raise InputError(f"{self.source}: needs at least two different timestamps")
        return float(1 / np.median(steps_s))

    @cached_property
    def duration_s(self) -> float:
        """Seconds from the start to the end of the last sample."""
        return float(self.times(len(self) - 1)[0]) + 1 / self.rate_hz

    def times(self, start: int = 0, stop: int | None = None) -> NDArray[np.float64]:
        """Seconds from the trace's start, for samples `start` to `stop`."""
        if self.times_s is not None:
            return np.asarray(self.times_s[start:stop], dtype=np.float64)
        return np.arange(*slice(start, stop).indices(len(self)), dtype=np.float64) / self.rate_hz

    def values(self, start: int = 0, stop: int | None = None) -> NDArray[np.float64]:
        """Samples `start` to `stop` in `meta.unit`. For long traces, prefer `blocks`."""
        return self.samples[start:stop].astype(np.float64) * self.meta.scale + self.meta.offset

    def blocks(self, block_samples: int = BLOCK_SAMPLES) -> Iterator[NDArray[Any]]:
        """The raw samples, a block at a time."""
        for start in range(0, len(self), block_samples):
            yield self.samples[start : start + block_samples]

    def with_meta(self, **changes: Any) -> Self:
        """The same samples with some metadata changed."""
        return replace(self, meta=self.meta.updated(**changes))
