"""Cutting a trace by time, and changing its rate."""

import math
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import TypeVar

import numpy as np

from tracecap.chunks import Excerpt
from tracecap.errors import InputError, positive
from tracecap.records import Gap, Span
from tracecap.signals.signal import RATE_ERROR, Signal
from tracecap.signals.timing import PAUSE_S, Bridged, Interpolated, silences

_MOST_RESAMPLED = 1 << 30
AnySignal = TypeVar("AnySignal", bound=Signal)
_Marked = TypeVar("_Marked", bound=Span)


def between(trace: AnySignal, start_s: float, stop_s: float | None) -> AnySignal:
    stop_s = trace.duration_s if stop_s is None else stop_s
    numbers = isinstance(start_s, Real) and isinstance(stop_s, Real)
    if not (numbers and 0 <= start_s < stop_s <= trace.duration_s + 1 / trace.rate_hz):
        raise InputError(
            f"{trace.source}: expected seconds with 0 <= start_s < stop_s <= "
            f"{trace.duration_s:.9g}, and found {start_s!r} to {stop_s!r}"
        )
    first, stop = trace.index_at(start_s), trace.index_at(stop_s)
    if first == stop:
        raise InputError(
            f"{trace.source}: has no sample from {start_s:g} to {stop_s:g} s; widen the span"
        )
    meta, times_s, start_s = trace.meta, None, float(start_s)
    gaps = meta.gaps
    if trace.times_s is None:
        start_s, stop_s = first / trace.rate_hz, stop / trace.rate_hz
        gaps = tuple(_on_samples(gap, trace.rate_hz) for gap in gaps)
    else:
        times_s = Excerpt(trace.times_s, first, stop - first, start_s)
    later, local = timedelta(seconds=start_s), meta.known.local_start
    meta = meta.updated(
        start=meta.start and meta.start + later,
        gaps=_within(gaps, start_s, stop_s),
        phases=_within(meta.phases, start_s, stop_s),
        settings=meta.settings | ({"local_start": (local + later).isoformat()} if local else {}),
    )
    held = trace.samples
    part = held[first:stop] if isinstance(held, np.ndarray) else Excerpt(held, first, stop - first)
    return replace(trace, samples=part, meta=meta, times_s=times_s)


def _on_samples(gap: Gap, rate_hz: float) -> Gap:
    """Less the rate's rounding error, which would stand out once times count from later on."""
    times_s = {"start_s": gap.start_s, "end_s": gap.end_s}
    ticks_s = {name: round(time_s * rate_hz) / rate_hz for name, time_s in times_s.items()}
    near = {n: s for n, s in ticks_s.items() if math.isclose(s, times_s[n], rel_tol=RATE_ERROR)}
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


def resample(trace: AnySignal, rate_hz: float) -> AnySignal:
    from tracecap.resample import Resampler  # most uses of a trace need no soxr

    total = round(trace.duration_s * positive("rate_hz", rate_hz))
    if not 1 <= total <= _MOST_RESAMPLED:
        raise InputError(
            f"{trace.source}: would have {total:,} samples at {rate_hz:g} Hz; expected 1 to "
            f"{_MOST_RESAMPLED:,}, so change `rate_hz=`, or take a part with `between`"
        )
    even = evenly(trace, max(trace.rate_hz, rate_hz))
    if even.rate_hz == rate_hz:
        return even
    real = replace(even, samples=Bridged(even)) if even.meta.gaps else even
    samples = np.concatenate(list(Resampler(even.rate_hz, rate_hz).run(real.blocks())))
    if not np.isfinite(samples).all():
        raise InputError(f"{trace.source}: holds values that are not finite")
    return replace(even, samples=samples, meta=even.meta.updated(rate_hz=rate_hz))


def evenly(trace: AnySignal, rate_hz: float) -> AnySignal:
    """The trace itself if it is even; or else a view at `rate_hz`."""
    if trace.times_s is None:
        return trace
    gaps, first_s = list(trace.meta.gaps), float(trace.times(0, 1)[0])
    late = [(0.0, first_s)] if first_s > 1 / trace.rate_hz else []
    for start_s, end_s in [*late, *silences(trace, PAUSE_S)]:
        if not (
            (trace.gaps_s[:, 0] <= start_s + 1e-6) & (trace.gaps_s[:, 1] >= end_s - 1e-6)
        ).any():
            gaps.append(Gap(start_s=start_s, end_s=end_s, reason="no readings"))
    meta = trace.meta.updated(rate_hz=rate_hz, gaps=sorted(gaps, key=lambda gap: gap.start_s))
    samples = Interpolated(trace, rate_hz, round(trace.duration_s * rate_hz))
    return replace(trace, samples=samples, meta=meta, times_s=None)
