"""Whether a GPU was working at all. A window is compared with known work only if it was."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.legacy.policy import FIRST
from tracecap.audit.scoring.activity import Activity, IdleRule
from tracecap.features.analysis import watts_per_unit
from tracecap.features.extract import WindowFeatures
from tracecap.features.frames import SpanMeans, frame
from tracecap.trace import Trace
from tracecap.types import Doubles, Mask

Codes = NDArray[np.uint8]


def is_working(activity: Codes) -> Mask:
    return activity <= Activity.EDGE


def loads(mean: Doubles, rms: Doubles, by_level: bool, unit: str) -> Doubles:
    """How hard the GPU works. Adding the RMS keeps short bursts from averaging away."""
    return (mean + rms) * (watts_per_unit(unit) or 1) if by_level else rms


@dataclass(frozen=True)
class Slices:
    """The load in each slice of each window, and which windows hold a dead stretch."""

    loads: Doubles
    flat: Mask

    @classmethod
    def of(cls, trace: Trace, windows: WindowFeatures, by_level: bool, is_waveform: bool) -> Self:
        slice_s = float(np.min(windows.end_s - windows.start_s)) / FIRST.slices
        frames = frame(trace, slice_s / FIRST.frames_per_slice)
        ends_s = windows.start_s[:, None] + slice_s * np.arange(1, FIRST.slices + 1)

        def means(series: Doubles) -> Doubles:
            spans = SpanMeans(series, frames.frame_s)
            return spans.ending_at(np.minimum(ends_s, spans.duration_s), slice_s)

        found = means(loads(frames.level, frames.ripple, by_level, trace.meta.unit))
        whole = loads(windows.mean, windows.rms, by_level, trace.meta.unit)
        flat = windows.rms == 0
        if is_waveform:
            flat |= (means(frames.ripple) <= FIRST.flat_share * np.abs(means(frames.level))).any(
                axis=1
            )
        return cls(np.where(np.isnan(found), whole[:, None], found), flat)


def learn_idle(working_loads: Doubles, by_level: bool, unit: str) -> IdleRule:
    """From the loads of known work, which may include quiet spells."""
    busy = max(float(np.percentile(working_loads, FIRST.busy_percentile)), 0.0)
    in_watts = by_level and watts_per_unit(unit) is not None
    ceiling = busy * (FIRST.idle_share_of_level if by_level else FIRST.idle_share_of_ripple)
    return IdleRule(
        by_level=by_level,
        in_watts=in_watts,
        ceiling=min(ceiling, FIRST.idle_ceiling_w) if in_watts else ceiling,
    )


def activity(rule: IdleRule, slices: Slices, is_waveform: bool) -> Codes:
    quiet = slices.loads < rule.ceiling
    idle = quiet.all(axis=1)
    low, high = slices.loads.min(axis=1), slices.loads.max(axis=1)
    codes = np.full(len(quiet), Activity.BUSY, np.uint8)
    codes[_excused_edges(~idle & (quiet[:, 0] | quiet[:, -1]))] = Activity.EDGE
    codes[idle] = Activity.IDLE
    codes[idle & (high > FIRST.steady_ratio * low)] = Activity.LOADING
    dead = slices.flat & (is_waveform | ~idle)  # an idle GPU may log one figure for minutes
    if rule.in_watts:
        dead |= low < FIRST.dead_below_w
    elif rule.floor:
        dead |= low < FIRST.dead_share_of_floor * rule.floor
    codes[dead] = Activity.DEAD
    return codes


def _excused_edges(edges: Mask) -> Mask:
    """One start and one stop in a row are excused. Work that keeps pausing is not."""
    rows = np.arange(len(edges))
    last_other = np.maximum.accumulate(np.where(edges, -1, rows))
    return edges & (rows - last_other <= 2 * FIRST.slices)
