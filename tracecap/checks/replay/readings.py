"""Replay fingerprints of telemetry and slow meters.

Two honest runs of one job have the same outline, and coarse readings repeat by chance. So a copy
must repeat the small wiggles as well as the large ones, and there must be many different ones.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from tracecap.checks.replay.marks import (
    KEY_BITS,
    SNIPPET_SAMPLES,
    Marks,
    Match,
    best_run,
    novelty_of,
    to_bytes,
    unit_rows,
)
from tracecap.checks.replay.rules import ReplayRules
from tracecap.features.sets.series import ranks
from tracecap.trace import Trace
from tracecap.types import Doubles

WINDOW = 48
RIVAL_RADIUS = 300
FASTEST_UPDATE_HZ = 20

_HOP = 8
_DISTINCT_IN_SNIPPET = 12
_RIVAL_CHECKS = 5


@dataclass(frozen=True, eq=False)
class ReadingMarks(Marks):
    """The largest change of each few readings; positions count readings."""

    TABLES: ClassVar[int] = 1
    KEY_PREFIX_BITS: ClassVar[int] = 20
    TOLERANCE: ClassVar[float] = 0.5
    REACH: ClassVar[float] = 2 * WINDOW

    bends: NDArray[np.float32]
    """Second differences, which drop the outline of the work and keep its wiggles."""
    times_s: NDArray[np.float32]

    def keys(self, table: int) -> NDArray[np.int64]:
        """Which way each of the next readings bends."""
        at = self.positions.astype(np.intp)
        rising = np.pad(self.bends > 0, (0, KEY_BITS))
        keys = np.zeros(len(at), np.int64)
        for ahead in range(KEY_BITS):
            keys = keys << 1 | rising[at + ahead]
        return keys

    def seconds(self, position: float) -> float:
        return float(self.times_s[round(position)])

    def confirm(
        self, original: Self, lag: float, start: float, end: float, rules: ReplayRules
    ) -> Match | None:
        shift = round(lag)
        first = max(int(start), shift, 0)
        stop = min(int(end), len(self.bends), len(original.bends) + shift)
        if stop - first < WINDOW or (original is self and shift < rules.min_distinct_bends):
            return None
        starts = np.unique([*range(first, stop - WINDOW, _HOP), stop - WINDOW])
        ours, theirs = self._windows(starts), original._windows(starts - shift)
        similarity = np.vecdot(_ranks(ours), _ranks(theirs))
        copied = similarity >= rules.min_rank_correlation
        if not copied.any():
            return None
        varied = np.minimum(_distinct(ours), _distinct(theirs)) >= rules.min_distinct_bends
        begin, finish, score = best_run(np.where(copied, varied, -0.25 * varied - 0.01))
        telling = begin + np.flatnonzero((copied & varied)[begin:finish])
        if score <= 0:
            return None
        typical = float(np.median(similarity[telling]))
        distances = 1 - np.vecdot(unit_rows(ours[telling]), unit_rows(theirs[telling]))
        exact = bool(np.median(distances) <= rules.exact_readings_distance)
        ends = starts[telling[0]], starts[telling[-1]] + WINDOW - 1
        if not exact:
            # A logger that beats against periodic work repeats itself closely, for minutes.
            checked = telling[:: len(telling) // _RIVAL_CHECKS + 1]
            rivals = (original._best_rival(ours[at], starts[at] - shift) for at in checked)
            brief = ends[1] - ends[0] < rules.min_inexact_readings
            if brief or np.median(list(rivals)) > rules.periodic_rank_correlation:
                return None
        return Match(float(ends[0]), float(ends[1]), typical, exact)

    def _windows(self, starts: NDArray[np.intp]) -> NDArray[np.float32]:
        return sliding_window_view(self.bends, WINDOW)[starts]

    def _best_rival(self, window: NDArray[np.float32], twin: int) -> float:
        last = min(twin + RIVAL_RADIUS, len(self.bends) - WINDOW)
        starts = np.arange(max(twin - RIVAL_RADIUS, 0), last + 1)
        rivals = _ranks(self._windows(starts[starts != twin]))
        return float((rivals @ _ranks(window)).max(initial=0))


def reading_marks(trace: Trace) -> ReadingMarks:
    values, times_s = trace.values(), trace.times()
    keep = np.isfinite(values) & ~trace.in_gaps()
    if len(trace) > 1 and trace.rate_hz > FASTEST_UPDATE_HZ:  # polled faster than it updates
        keep &= np.diff(values, prepend=np.nan) != 0
    values, times_s = values[keep], times_s[keep]
    bends = np.diff(values, 2)
    # Rounding must not order bends that were equal before the readings were rescaled.
    resolution = 1e-5 * np.abs(values).max(initial=1e-30)
    bends[np.abs(bends) < resolution] = 0
    size = np.abs(bends)
    at = np.flatnonzero((size > 0) & (size >= ndimage.maximum_filter1d(size, 5) - resolution))
    at = at[at <= len(bends) - SNIPPET_SAMPLES]
    snippets = bends[at[:, None] + np.arange(SNIPPET_SAMPLES)]
    varied = _distinct(snippets) >= _DISTINCT_IN_SNIPPET
    kept = to_bytes(snippets[varied])
    return ReadingMarks(
        at[varied].astype(np.float64),
        kept,
        novelty_of(kept),
        bends.astype(np.float32),
        times_s[1:-1].astype(np.float32),
    )


def _ranks(windows: NDArray[np.float32]) -> Doubles:
    """Scaled so that a dot product is Spearman's correlation: a few big steps can't sway it."""
    return unit_rows(ranks(windows) - ranks(-windows))


def _distinct(windows: NDArray[np.float32] | Doubles) -> NDArray[np.intp]:
    ordered = np.sort(windows.astype(np.float64), axis=-1)
    rounding = 1e-4 * (ordered[:, -1:] - ordered[:, :1])
    counts: NDArray[np.intp] = (np.diff(ordered) > rounding).sum(axis=-1) + 1
    return counts
