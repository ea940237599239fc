"""The central type: one channel of samples, and what is known about it."""

import bisect
import math
import reprlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar, get_args
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray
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

from tracecap.chunks import BLOCK_SAMPLES as BLOCK_SAMPLES
from tracecap.chunks import Excerpt
from tracecap.chunks import Samples as Samples
from tracecap.errors import InputError, unknown_name
from tracecap.signals import spectra
from tracecap.signals.outline import draw_outline, outline
from tracecap.signals.timing import PAUSE_S, Bridged, Interpolated, silences
from tracecap.types import Doubles, Mask
from tracecap.words import count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Label = Literal["training", "inference", "non_ai"]
Origin = Literal["measured", "simulated", "derived"]
Sensor = Literal["external", "telemetry", "unknown"]
Coupling = Literal["ac", "dc", "unknown"]

LABELS: tuple[Label, ...] = get_args(Label)
_RATE_ERROR = 1e-11  # readers and drivers round a rate to 12 digits
_MOST_RESAMPLED = 1 << 30
_Marked = TypeVar("_Marked", bound="Span")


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

    def __repr_str__(self, join_str: str) -> str:
        """Only the fields that are set, with long ones counted or cut."""
        shown = []
        for name, value in self:
            if value != type(self).model_fields[name].default:
                text = value.isoformat() if isinstance(value, datetime) else reprlib.repr(value)
                shown.append(f"{name}={f'<{len(value)}>' if isinstance(value, tuple) else text}")
        return join_str.join(shown)


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Raw samples in the instrument's own type; `value = sample * scale + offset`.

    An evenly sampled trace has `meta.rate_hz`. Uneven telemetry has `times_s` instead: one
    non-decreasing time per sample, in seconds from `meta.start`. `source` names it in messages.
    """

    samples: Samples
    meta: TraceMeta
    times_s: Samples | None = None
    source: str = "trace"
    # After `dataclasses.replace`, the scale may be put right next, so that check waits for a read.
    _is_copy: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.meta, TraceMeta):
            raise InputError(
                f"{self.source}: expected `meta=` as TraceMeta(origin='measured', rate_hz=...), "
                f"and found {type(self.meta).__name__}"
            )
        object.__setattr__(self, "samples", self._row("samples", self.samples))
        if self.times_s is not None:
            object.__setattr__(self, "times_s", self._row("times", self.times_s))
        if not self._is_copy:
            self._refuse_second_scaling()
        object.__setattr__(self, "_is_copy", True)
        if len(self.samples) == 0:
            raise InputError(f"{self.source}: holds no samples")
        if self.times_s is None and self.meta.rate_hz is None:
            raise InputError(f"{self.source}: states no sample rate; pass `rate_hz=...`")
        if self.times_s is not None and self.meta.rate_hz is not None:
            raise InputError(f"{self.source}: has both a rate and timestamps; expected one")
        if self.times_s is not None and len(self.times_s) != len(self.samples):
            raise InputError(
                f"{self.source}: has {len(self.samples)} samples but {len(self.times_s)} times"
            )

    def _refuse_second_scaling(self) -> None:
        if isinstance(self.samples, np.ndarray) and _identity(self.samples, self.meta) in _scaled:
            raise InputError(
                f"{self.source}: these values are in their unit already, and this meta would scale "
                "them again; slice with `trace.between(start_s, stop_s)`, or pass "
                "`meta.updated(scale=1, offset=0)`"
            )

    def _row(self, what: str, row: Any) -> Samples:
        with suppress(ValueError):  # a ragged list
            row = row if hasattr(getattr(row, "dtype", None), "kind") else np.asarray(row)
            if row.dtype.kind in "iuf" and getattr(row, "ndim", 1) == 1:
                return row  # type: ignore[no-any-return]
        raise InputError(f"{self.source}: {what} must be one row of real numbers")

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        meta, extent = self.meta, count(len(self), "sample")
        with suppress(InputError):  # a single timestamp gives no rate
            about = "" if meta.rate_hz else "about "
            extent = f"{self.duration_s:.6g} s at {about}{self.rate_hz:,.9g} Hz"
        gaps = count(len(meta.gaps), "gap") if meta.gaps else ""
        facts = ", ".join(filter(None, [extent, meta.unit[:12], meta.label, meta.origin, gaps]))
        return f"<Trace {'...' * (len(self.source) > 40)}{self.source[-40:]}: {facts}>"

    def __getitem__(self, index: object) -> NoReturn:
        raise InputError(
            f"{self.source}: a Trace has no items; use `trace.between(start_s, stop_s)` for a "
            "shorter trace, `trace.values(start, stop)` for numbers, or [trace] for a list"
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError(f"{self.source}: values are computed, so `copy=False` can't be met")
        return _remembered(self.values().astype(dtype, copy=False), self.meta)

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

    @cached_property
    def gaps_s(self) -> Doubles:
        """Each gap's start and end, shaped (gaps, 2). On an even trace, moved on to a sample."""
        return self._gaps_s(_RATE_ERROR)

    def _gaps_s(self, rate_error: float) -> Doubles:
        bounds_s = np.array([(gap.start_s, gap.end_s) for gap in self.meta.gaps]).reshape(-1, 2)
        if self.times_s is not None:
            return bounds_s
        rounding_s = min(1e-9, 1e-3 / self.rate_hz) + rate_error * np.abs(bounds_s)
        next_s = np.ceil((bounds_s - rounding_s) * self.rate_hz) / self.rate_hz
        return np.where(next_s - bounds_s > rounding_s, next_s, bounds_s)

    def in_gaps(
        self, start: int = 0, stop: int | None = None, *, rate_error: float = _RATE_ERROR
    ) -> Mask:
        """Which of samples `start` to `stop` are filler: those at `start_s <= time < end_s`.

        A gap from 2.4 to 5.4 s at 1 Hz holds samples 3 to 5. A reading with a timestamp is real.
        Times count as equal within a nanosecond, plus the share `rate_error` of the time.
        """
        span = self._span(start, stop)
        filler = np.zeros(len(span), bool)
        if self.times_s is None and self.meta.gaps:
            gaps_s = self.gaps_s if rate_error == _RATE_ERROR else self._gaps_s(rate_error)
            bounds = (np.rint(gaps_s * self.rate_hz) - span.start).clip(0, len(span))
            for first, end in bounds[bounds[:, 0] < bounds[:, 1]].astype(np.intp):
                filler[first:end] = True
        return filler

    def index_at(self, time_s: float) -> int:
        """How many samples were taken before `time_s`."""
        if self.times_s is None:
            return min(max(math.ceil(time_s * self.rate_hz - 1e-6), 0), len(self))
        if len(self) <= 1 << 14:
            return int(np.searchsorted(self.times(), time_s))
        return bisect.bisect_left(range(len(self)), time_s, key=lambda i: self.times(i, i + 1)[0])

    def _span(self, start: int, stop: int | None) -> range:
        if not all(isinstance(each, Integral | None) for each in (start, stop)):
            raise InputError(
                f"{self.source}: expected whole sample numbers, and found {start!r} and {stop!r}; "
                "for seconds, use `trace.between(start_s, stop_s)`"
            )
        return range(len(self))[start:stop]

    def times(self, start: int = 0, stop: int | None = None) -> Doubles:
        """Seconds from the trace's start, for samples `start` to `stop`."""
        span = self._span(start, stop)
        if self.times_s is not None:
            return np.asarray(self.times_s[start:stop], dtype=np.float64)
        return np.arange(span.start, span.stop, dtype=np.float64) / self.rate_hz

    def values(self, start: int = 0, stop: int | None = None) -> Doubles:
        """Samples `start` to `stop` in `meta.unit`, filler too. For long traces, see `blocks`."""
        self._span(start, stop)
        self._refuse_second_scaling()
        values = np.array(self.samples[start:stop], np.float64)
        values *= self.meta.scale
        values += self.meta.offset
        return _remembered(values, self.meta)

    def blocks(self, block_samples: int = BLOCK_SAMPLES) -> Iterator[NDArray[Any]]:
        """The raw samples, a block at a time."""
        for start in range(0, len(self), block_samples):
            yield self.samples[start : start + block_samples]

    def with_meta(self, **changes: Any) -> Self:
        """The same samples with some metadata changed."""
        if unknown := changes.keys() - TraceMeta.model_fields.keys():
            raise unknown_name("field", min(unknown), TraceMeta.model_fields)
        try:
            return replace(self, meta=self.meta.updated(**changes))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{self.source}: {problem['loc'][0]}: {problem['msg']}") from error

    def between(self, start_s: float = 0.0, stop_s: float | None = None) -> Self:
        """The samples from `start_s` up to `stop_s` (default: the end). None is read or copied.

        Times, phases, gaps and `meta.start` count from the new start, which on an even trace is
        its first sample.
        """
        stop_s = self.duration_s if stop_s is None else stop_s
        numbers = isinstance(start_s, Real) and isinstance(stop_s, Real)
        if not (numbers and 0 <= start_s < stop_s <= self.duration_s + 1 / self.rate_hz):
            raise InputError(
                f"{self.source}: expected seconds with 0 <= start_s < stop_s <= "
                f"{self.duration_s:.9g}, and found {start_s!r} to {stop_s!r}"
            )
        first, stop = self.index_at(start_s), self.index_at(stop_s)
        if first == stop:
            raise InputError(
                f"{self.source}: has no sample from {start_s:g} to {stop_s:g} s; widen the span"
            )
        meta, times_s, start_s = self.meta, None, float(start_s)
        gaps = meta.gaps
        if self.times_s is None:
            start_s, stop_s = first / self.rate_hz, stop / self.rate_hz
            gaps = tuple(_on_samples(gap, self.rate_hz) for gap in gaps)
        else:
            times_s = Excerpt(self.times_s, first, stop - first, start_s)
        later, local = timedelta(seconds=start_s), meta.known.local_start
        meta = meta.updated(
            start=meta.start and meta.start + later,
            gaps=_within(gaps, start_s, stop_s),
            phases=_within(meta.phases, start_s, stop_s),
            settings=meta.settings
            | ({"local_start": (local + later).isoformat()} if local else {}),
        )
        held = self.samples
        part = (
            held[first:stop] if isinstance(held, np.ndarray) else Excerpt(held, first, stop - first)
        )
        return replace(self, samples=part, meta=meta, times_s=times_s)

    def resample(self, rate_hz: float) -> Self:
        """An even trace at `rate_hz`, with the same timing and gaps, and no trace of their filler.

        It is low-passed and held in memory, as float32. Uneven readings are first joined by
        straight lines, and long silences between them become gaps.
        """
        from tracecap.resample import Resampler

        total = round(self.duration_s * positive("rate_hz", rate_hz))
        if not 1 <= total <= _MOST_RESAMPLED:
            raise InputError(
                f"{self.source}: would have {total:,} samples at {rate_hz:g} Hz; expected 1 to "
                f"{_MOST_RESAMPLED:,}, so change `rate_hz=`, or take a part with `between`"
            )
        even = self._even(max(self.rate_hz, rate_hz))
        if even.rate_hz == rate_hz:
            return even
        real = replace(even, samples=Bridged(even)) if even.meta.gaps else even
        samples = np.concatenate(list(Resampler(even.rate_hz, rate_hz).run(real.blocks())))
        if not np.isfinite(samples).all():
            raise InputError(f"{self.source}: holds values that are not finite")
        return replace(even, samples=samples, meta=even.meta.updated(rate_hz=rate_hz))

    def _even(self, rate_hz: float) -> Self:
        """Itself if it is even; or else a view at `rate_hz`."""
        if self.times_s is None:
            return self
        gaps, first_s = list(self.meta.gaps), float(self.times(0, 1)[0])
        late = [(0.0, first_s)] if first_s > 1 / self.rate_hz else []
        for start_s, end_s in [*late, *silences(self, PAUSE_S)]:
            if not (
                (self.gaps_s[:, 0] <= start_s + 1e-6) & (self.gaps_s[:, 1] >= end_s - 1e-6)
            ).any():
                gaps.append(Gap(start_s=start_s, end_s=end_s, reason="no readings"))
        meta = self.meta.updated(rate_hz=rate_hz, gaps=sorted(gaps, key=lambda gap: gap.start_s))
        samples = Interpolated(self, rate_hz, round(self.duration_s * rate_hz))
        return replace(self, samples=samples, meta=meta, times_s=None)

    def spectrum(self, segment_s: float | None = None) -> spectra.PowerSpectrum:
        """`frequencies_hz` and the one-sided power `density` at each, in `meta.unit`² per hertz.

        Welch's method: the mean over Hann windows of `segment_s` at half overlap, each less its
        mean, and none touching a gap. The resolution is 1 / `segment_s`; by default a segment is
        about an eighth of the trace, up to a million samples. The trace is read in blocks.
        """
        segment_s = None if segment_s is None else positive("segment_s", segment_s)
        return spectra.spectrum(self._even(self.rate_hz), segment_s)

    def spectrogram(self, segment_s: float | None = None) -> spectra.Spectrogram:
        """`frequencies_hz`, `times_s` and `density`, shaped (frequencies, times), as in `spectrum`.

        Neighbouring segments are averaged into at most 500 columns, and `times_s` is the middle
        of each. A column that has no segment clear of gaps is NaN.
        """
        segment_s = None if segment_s is None else positive("segment_s", segment_s)
        return spectra.spectrogram(self._even(self.rate_hz), segment_s)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the values over time, on `ax` or a new figure. A long trace shows its extremes."""
        from matplotlib import pyplot
        from matplotlib.axes import Axes

        if not isinstance(ax, Axes | None):
            raise InputError(f"expected `ax=` as Matplotlib axes, and found {type(ax).__name__}")
        meta, columns = self.meta, outline(self, self.meta.scale, self.meta.offset)
        axes = ax or pyplot.subplots(figsize=(9, 3), layout="constrained")[1]
        draw_outline(axes, columns)
        axes.set_xlabel("Time, s")
        axes.set_ylabel(f"{meta.name}, {meta.unit or 'raw'}", parse_math=False)
        axes.set_title(f"{self.source[-70:]} ({meta.origin})", parse_math=False)
        return axes


def positive(name: str, number: float) -> float:
    if not (isinstance(number, Real) and 0 < number < math.inf):
        raise InputError(f"expected `{name}=` as a positive number, and found {number!r}")
    return float(number)


def _on_samples(gap: Gap, rate_hz: float) -> Gap:
    """Less the rate's rounding error, which would stand out once times count from later on."""
    times_s = {"start_s": gap.start_s, "end_s": gap.end_s}
    ticks_s = {name: round(time_s * rate_hz) / rate_hz for name, time_s in times_s.items()}
    near = {n: s for n, s in ticks_s.items() if math.isclose(s, times_s[n], rel_tol=_RATE_ERROR)}
    return gap.model_copy(update=near)


def _within(spans: tuple[_Marked, ...], start_s: float, stop_s: float) -> list[_Marked]:
    """The parts of `spans` in that time, counted from its start."""
    return [
        span.model_copy(
            update={
                "start_s": max(span.start_s - start_s, 0.0),
                "end_s": float(min(span.end_s, stop_s) - start_s),
            }
        )
        for span in spans
        if span.start_s < stop_s and (span.end_s > start_s or span.start_s == start_s)
    ]


# The arrays that `values` gave out. Nothing in a plain array tells them from raw samples.
_scaled: WeakValueDictionary[object, NDArray[Any]] = WeakValueDictionary()


def _remembered(values: NDArray[Any], meta: TraceMeta) -> NDArray[Any]:
    if (meta.scale, meta.offset) != (1, 0):
        _scaled[_identity(values, meta)] = values
    return values


def _identity(array: NDArray[Any], meta: TraceMeta) -> object:
    """The same for an array's slices, but not once it has been turned back into raw samples."""
    owner = array.base if type(array.base) is np.ndarray else array
    glimpse = owner.flat[:: owner.size // 8 + 1].tobytes() if type(owner) is np.ndarray else None
    return id(owner), glimpse, meta.scale, meta.offset
