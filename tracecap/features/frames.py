"""Any trace as short, even frames, which can be averaged over any span of time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.errors import InputError
from tracecap.trace import BLOCK_SAMPLES, Trace
from tracecap.types import Doubles

MAX_FRAMES = 1 << 25
_HELD_FOR_SAMPLES = 3
_LONG_FRAME = 2048
"""Frames this long are quicker one at a time, in the processor's cache."""


@dataclass(frozen=True)
class Frames:
    """The mean and the standard deviation within each frame; NaN where nothing was read."""

    level: Doubles
    ripple: Doubles
    frame_s: float

    @property
    def activity(self) -> Doubles:
        """The RMS about the whole trace's mean: all that an AC probe says of how busy a GPU is."""
        return np.hypot(self.ripple, self.level - np.nanmean(self.level))


def frame(trace: Trace, frame_s: float) -> Frames:
    """Read a trace once, in blocks. Frames shorter than its sample spacing repeat a sample."""
    count = math.ceil(trace.duration_s / frame_s)
    if count > MAX_FRAMES:
        raise InputError(
            f"{trace.source}: spans {trace.duration_s / 3600:.0f} h, and this check takes at most "
            f"{MAX_FRAMES * frame_s / 3600:.0f} h at a time; pass a shorter recording"
        )
    trace.values(0, 0)  # refuses samples that were scaled already
    counts, level, ripple = np.zeros((3, count))
    for start in range(0, len(trace), BLOCK_SAMPLES):
        raw = trace.samples[start : start + BLOCK_SAMPLES]
        frames, firsts = _frame_starts(trace, start, len(raw), frame_s)
        frames = frames.clip(0, count - 1)
        with np.errstate(invalid="ignore", over="ignore"):
            sums, squares = _sums(raw, firsts)
        if not np.isfinite(squares).all():
            raise InputError(f"{trace.source}: holds samples that are not finite")
        np.add.at(counts, frames, np.diff(firsts, append=len(raw)))
        np.add.at(level, frames, sums)
        np.add.at(ripple, frames, squares)
    level /= np.maximum(counts, 1)
    ripple = np.sqrt(np.maximum(ripple / np.maximum(counts, 1) - level**2, 0))
    level, ripple = level * trace.meta.scale + trace.meta.offset, ripple * abs(trace.meta.scale)
    if not counts.all():
        latest = np.maximum.accumulate(np.where(counts > 0, np.arange(count), 0))
        stale = (np.arange(count) - latest) * frame_s * trace.rate_hz > _HELD_FOR_SAMPLES
        level, ripple = level[latest], ripple[latest]
        level[stale | (counts[latest] == 0)] = np.nan
    for start_s, end_s in trace.gaps_s.clip(0):
        level[int(start_s / frame_s) : math.ceil(end_s / frame_s)] = np.nan
    ripple[np.isnan(level)] = np.nan
    if np.isnan(level).all():
        raise InputError(f"{trace.source}: holds nothing but gaps")
    return Frames(level, ripple, frame_s)


def _sums(raw: NDArray[Any], firsts: NDArray[np.intp]) -> Doubles:
    """The sum of each frame, and of its squares: (2, frames)."""
    if len(raw) < _LONG_FRAME * len(firsts):
        values = raw.astype(np.float64)
        return np.array([np.add.reduceat(values, firsts), np.add.reduceat(values * values, firsts)])
    frames = (each.astype(np.float64) for each in np.split(raw, firsts[1:]))
    return np.transpose([(each.sum(), each @ each) for each in frames])


def _frame_starts(
    trace: Trace, start: int, length: int, frame_s: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The frames that a block touches, and where in the block each begins."""
    per_frame = frame_s * trace.rate_hz
    if trace.times_s is None and per_frame > 1:  # spares a time for each of millions of samples
        frames = np.arange(int(start / per_frame), int((start + length) / per_frame) + 1)
        firsts = (np.ceil(frames * per_frame - 1e-6).astype(np.intp) - start).clip(0, length)
        filled = np.diff(firsts, append=length) > 0
        return frames[filled], firsts[filled]
    each = np.floor(trace.times(start, start + length) / frame_s + 1e-6).astype(np.intp)
    return np.unique(each, return_index=True)


class SpanMeans:
    """The mean of a framed series over any spans, each in constant time."""

    def __init__(self, series: Doubles, frame_s: float) -> None:
        self._frame_s = frame_s
        self._totals = np.concatenate([[0], np.nancumsum(series)])
        self._missing = np.concatenate([[0], np.isnan(series).cumsum()]).astype(np.int32)
        self.duration_s = len(series) * frame_s

    def ending_at(self, ends_s: Doubles, span_s: float) -> Doubles:
        """NaN for a span that touches a gap or passes either end."""
        last = len(self._totals) - 1
        starts, ends = (ends_s - span_s) / self._frame_s, ends_s / self._frame_s
        outside = (starts < -1e-6) | (ends > last + 1e-6)
        starts, ends = starts.clip(0, last), ends.clip(0, last)
        missing = self._missing[np.ceil(ends).astype(np.intp)] - self._missing[starts.astype(int)]
        means = (self._total_at(ends) - self._total_at(starts)) * (self._frame_s / span_s)
        means[outside | (missing > 0)] = np.nan
        return means

    def _total_at(self, places: Doubles) -> Doubles:
        whole = np.minimum(places.astype(np.intp), len(self._totals) - 2)
        before = self._totals[whole]
        totals: Doubles = before + (places - whole) * (self._totals[whole + 1] - before)
        return totals
