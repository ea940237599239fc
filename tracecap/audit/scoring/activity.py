"""Whether a GPU was working at all. A window is compared with known work only if it was."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tracecap.audit.policy import Policy
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.extract import WindowFeatures
from tracecap.features.frames import SpanMeans, frame
from tracecap.trace import Record, Trace, TraceMeta
from tracecap.types import Doubles, Mask

Codes = NDArray[np.uint8]


class Activity(IntEnum):
    BUSY = 0
    EDGE = 1
    """Work that starts or stops within the window."""
    LOADING = 2
    """Unsteady, but too light to be work."""
    IDLE = 3
    DEAD = 4
    CHALLENGE = 5


def is_working(activity: Codes) -> Mask:
    return activity <= Activity.EDGE


def shows_level(meta: TraceMeta, analysis: Analysis) -> bool:
    """Whether the mean says how much power is drawn. If not, only the ripple shows work."""
    in_watts = bool(meta.unit and watts_per_unit(meta.unit))
    return analysis.is_telemetry or (meta.coupling != "ac" and in_watts)


def loads(mean: Doubles, rms: Doubles, by_level: bool, unit: str) -> Doubles:
    """How hard the GPU works. Adding the RMS keeps short bursts from averaging away."""
    return (mean + rms) * (watts_per_unit(unit) or 1) if by_level else rms


@dataclass(frozen=True)
class Slices:
    """The load in each slice of each window, and which windows hold a dead stretch."""

    loads: Doubles
    flat: Mask

    @classmethod
    def of(
        cls,
        trace: Trace,
        windows: WindowFeatures,
        by_level: bool,
        is_waveform: bool,
        policy: Policy,
    ) -> Self:
        slice_s = float(np.min(windows.end_s - windows.start_s)) / policy.slices
        frames = frame(trace, slice_s / policy.frames_per_slice)
        ends_s = windows.start_s[:, None] + slice_s * np.arange(1, policy.slices + 1)

        def means(series: Doubles) -> Doubles:
            spans = SpanMeans(series, frames.frame_s)
            return spans.ending_at(np.minimum(ends_s, spans.duration_s), slice_s)

        found = means(loads(frames.level, frames.ripple, by_level, trace.meta.unit))
        whole = loads(windows.mean, windows.rms, by_level, trace.meta.unit)
        flat = windows.rms == 0
        if is_waveform:
            flat |= (means(frames.ripple) <= policy.flat_share * np.abs(means(frames.level))).any(
                axis=1
            )
        return cls(np.where(np.isnan(found), whole[:, None], found), flat)


class IdleRule(Record):
    """A slice is idle if its load is under `ceiling`: watts, or else ripple in the trace's unit."""

    by_level: bool
    in_watts: bool
    ceiling: float = Field(ge=0)
    floor: float | None = None
    """The ripple of a probe that was known to be in place, on an idle GPU."""

    @classmethod
    def learn(cls, working_loads: Doubles, by_level: bool, unit: str, policy: Policy) -> Self:
        """From the loads of known work, which may include quiet spells."""
        busy = max(float(np.percentile(working_loads, policy.busy_percentile)), 0.0)
        in_watts = by_level and watts_per_unit(unit) is not None
        ceiling = busy * (policy.idle_share_of_level if by_level else policy.idle_share_of_ripple)
        return cls(
            by_level=by_level,
            in_watts=in_watts,
            ceiling=min(ceiling, policy.idle_ceiling_w) if in_watts else ceiling,
        )

    def activity(self, slices: Slices, is_waveform: bool, policy: Policy) -> Codes:
        quiet = slices.loads < self.ceiling
        idle = quiet.all(axis=1)
        low, high = slices.loads.min(axis=1), slices.loads.max(axis=1)
        codes = np.full(len(quiet), Activity.BUSY, np.uint8)
        codes[_excused_edges(~idle & (quiet[:, 0] | quiet[:, -1]), policy)] = Activity.EDGE
        codes[idle] = Activity.IDLE
        codes[idle & (high > policy.steady_ratio * low)] = Activity.LOADING
        dead = slices.flat & (is_waveform | ~idle)  # an idle GPU may log one figure for minutes
        if self.in_watts:
            dead |= low < policy.dead_below_w
        elif self.floor:
            dead |= low < policy.dead_share_of_floor * self.floor
        codes[dead] = Activity.DEAD
        return codes


def _excused_edges(edges: Mask, policy: Policy) -> Mask:
    """One start and one stop in a row are excused. Work that keeps pausing is not."""
    rows = np.arange(len(edges))
    last_other = np.maximum.accumulate(np.where(edges, -1, rows))
    return edges & (rows - last_other <= 2 * policy.slices)
