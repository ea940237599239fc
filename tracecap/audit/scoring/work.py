"""A trace's work, with its pauses cut out, as windows. Enrolment and audit both read it so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import Period, start_of
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.activity import Activity, Codes, IdleRule, Loads, runs_of
from tracecap.audit.scoring.windows import DECIMALS, WINDOW, Windows
from tracecap.capture.health import check_health
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.extract import WindowFeatures, extract
from tracecap.features.windows import SHORTEST_SHARE, read_spans
from tracecap.trace import HealthFinding, Samples, Trace
from tracecap.types import Doubles, Indices, Mask


@dataclass(frozen=True, eq=False)
class Work:
    """One span of a trace. `rows` tile it; `of_row` is the window that speaks for each, or -1."""

    rows: Windows
    of_row: Indices
    windows: list[WindowFeatures]
    """The same windows under each analysis, timed as the trace is. Empty if there are none."""


@dataclass(frozen=True)
class _Joined:
    """Ranges of `base`, end to end, read only when asked for."""

    base: Samples
    firsts: Indices
    offsets: Indices

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.base.dtype

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(len(self))
        at = min(int(np.searchsorted(self.offsets, start, "right")), len(self.firsts)) - 1
        inner = self.offsets[
            self.offsets.searchsorted(start, "right") : self.offsets.searchsorted(stop)
        ]
        near = slice(at, at + len(inner) + 1)
        shifts = self.firsts[near] - self.offsets[:-1][near]
        parts = zip(shifts, pairwise([start, *inner, max(start, stop)]), strict=False)
        blocks = [self.base[a + shift : b + shift] for shift, (a, b) in parts]
        return (np.concatenate(blocks) if len(inner) else blocks[0])[::step]


def overlapping(analysis: Analysis) -> Analysis:
    return analysis.with_hop(analysis.window_s / POLICY.hops_per_window)


def is_long_enough(duration_s: float, analysis: Analysis) -> bool:
    return duration_s > SHORTEST_SHARE * analysis.window_s + 1e-6


def sensor_faults(trace: Trace) -> list[HealthFinding]:
    """Checked afresh, since whoever wrote the file could have left its findings out."""
    findings = (*trace.meta.health, *check_health(trace))
    # Coverage counts dropped samples.
    bad = {f.check: f for f in findings if f.severity == "error" and f.check != "dropped"}
    return list(bad.values())


def work_in(
    trace: Trace,
    analyses: Sequence[Analysis],
    idle: IdleRule,
    periods: Sequence[Period] | None = None,
    challenges_s: Sequence[Doubles] | Doubles = (),
    *,
    with_rest: bool = False,
) -> Iterator[Work]:
    """For each of `periods` that the trace touches, or for all of it. No window leaves its period.

    The `analyses` have one window and hop. `challenges_s` are starts and ends to leave out.
    `with_rest` adds the time outside the periods, whose work is not scored.
    """
    loads = Loads.of(trace, analyses[0], idle.by_level)
    codes, frame_s = loads.activity(idle), loads.frame_s
    for start_s, end_s in challenges_s:
        codes[int(max(start_s, 0) / frame_s) : int(end_s / frame_s) + 1] = Activity.CHALLENGE
    steady = _steady(codes, loads.values < idle.ceiling, analyses[0])
    # Declared and undeclared time alternate between these.
    edges_s = [0.0, 0.0, trace.duration_s, trace.duration_s]
    if periods is not None:
        zero_s = start_of(trace.meta, trace.source).timestamp()
        edges_s[1:3] = [each_s - zero_s for period in periods for each_s in period[:2]]
    for at, (start_s, end_s) in enumerate(pairwise(np.clip(edges_s, 0, trace.duration_s))):
        if end_s - start_s > 10.0**-DECIMALS and (at % 2 or with_rest):
            scored = steady if at % 2 else None
            yield _work(trace, analyses, loads, codes, scored, start_s, end_s)


def _steady(codes: Codes, quiet: Mask, analysis: Analysis) -> Mask:
    """The frames to score. A probe's features would make much of the least lull, so all are cut."""
    working = (codes == Activity.BUSY) & (analysis.is_telemetry | ~quiet)
    starts, stops = runs_of(working)
    # The frame next to a pause is partly idle, and would leave a dip at every join. It is cut
    # only from work that lasts a window, or much could be hidden in such frames.
    lasts = stops - starts >= POLICY.slices * POLICY.frames_per_slice
    working[starts[lasts & (starts > 0)]] = working[stops[lasts & (stops < len(codes))] - 1] = False
    return np.asarray(working)


def _work(
    trace: Trace,
    analyses: Sequence[Analysis],
    loads: Loads,
    codes: Codes,
    steady: Mask | None,
    start_s: float,
    end_s: float,
) -> Work:
    def pieces_s(values: NDArray[np.generic]) -> Doubles:
        return np.clip(np.column_stack(runs_of(values)) * loads.frame_s, start_s, end_s)

    # A short capture may have no frame to spare.
    for taken in [np.zeros(1, bool)] if steady is None else [steady, codes == Activity.BUSY]:
        busy_s = pieces_s(taken)[taken[runs_of(taken)[0]]]
        busy_s = busy_s[np.diff(busy_s)[:, 0] > 1e-6]
        joined, ends_s = _joined(trace, busy_s, max(analyses, key=lambda each: each.rate_hz))
        if joined is not None:
            break
    found = [] if joined is None else [extract(joined, each) for each in analyses]

    def on_trace(times_s: Doubles) -> Doubles:
        piece = np.searchsorted(ends_s, times_s).clip(0, len(ends_s) - 1)
        return np.asarray(
            np.maximum(busy_s[piece, 1] - (ends_s[piece] - times_s), busy_s[piece, 0])
        )

    # Each window speaks for the work that is nearer its middle than any other's.
    middles_s = (found[0].start_s + found[0].end_s) / 2 if found else np.empty(0)
    turns_s = on_trace((middles_s[1:] + middles_s[:-1]) / 2) if found else middles_s
    ticks_s = np.arange(start_s, end_s, analyses[0].window_s)
    if steady is not None:  # work outside the declared time has no windows to divide it
        ticks_s = ticks_s[codes[(ticks_s / loads.frame_s).astype(int)] != Activity.BUSY]
    bounds_s = np.unique(np.r_[pieces_s(codes).ravel(), turns_s, ticks_s].round(DECIMALS))
    rows = _rows(bounds_s, loads, codes)
    busy = rows["activity"] == Activity.BUSY
    of_row = np.where(
        busy & bool(found), np.searchsorted(turns_s, rows["end_s"] - 10.0**-DECIMALS), -1
    )
    if not found:
        rows["activity"][busy] = Activity.UNSCORED
        return Work(rows, of_row, [])
    rows["activity"][busy & (found[0].rms == 0)[of_row]] = Activity.DEAD
    watts = watts_per_unit(trace.meta.unit) or 1
    times_s = on_trace(found[0].start_s + 1e-6), on_trace(found[0].end_s)
    windows = [WindowFeatures(*times_s, w.mean * watts, w.rms * watts, w.values) for w in found]
    return Work(rows, of_row, windows)


def _joined(trace: Trace, busy_s: Doubles, analysis: Analysis) -> tuple[Trace | None, Doubles]:
    """The work end to end, unless it is under a window, and the time at which each piece ends."""
    samples: Samples
    if not is_long_enough(float(np.diff(busy_s).sum()), analysis):
        return None, np.empty(0)
    if analysis.is_telemetry:
        # Ticks are counted from the trace's start, so that rounding can't add up over many pieces.
        ticks = np.round(busy_s * analysis.rate_hz)
        counts, rate_hz = np.diff(ticks)[:, 0], analysis.rate_hz
        samples = read_spans(trace, ticks[counts > 0] / rate_hz, rate_hz)
        meta = trace.meta.updated(rate_hz=rate_hz, scale=1, offset=0)
    else:
        even = trace if trace.times_s is None else trace.resample(trace.rate_hz)
        ranges = np.array([[even.index_at(each) for each in piece] for piece in busy_s])
        counts, rate_hz, meta = np.diff(ranges)[:, 0], even.rate_hz, even.meta
        filled = counts > 0
        samples = _Joined(even.samples, ranges[filled, 0], np.r_[0, counts[filled].cumsum()])
    if not is_long_enough(len(samples) / rate_hz, analysis):
        return None, np.empty(0)
    meta = meta.updated(gaps=(), phases=())
    return replace(trace, samples=samples, meta=meta, times_s=None), counts.cumsum() / rate_hz


def _rows(bounds_s: Doubles, loads: Loads, codes: Codes) -> Windows:
    rows = np.zeros(len(bounds_s) - 1, WINDOW)
    rows["start_s"], rows["end_s"] = bounds_s[:-1], bounds_s[1:]
    frames = (bounds_s / loads.frame_s).clip(0, len(codes) - 1e-6)
    rows["activity"] = codes[((frames[:-1] + frames[1:]) / 2).astype(int)]
    firsts = (frames[:-1] + 0.01).astype(int).clip(0, len(codes) - 1)
    values = np.nan_to_num(loads.values[: max(int(np.ceil(frames[-1] - 0.01)), firsts[-1] + 1)])
    counts = np.maximum(np.diff(firsts, append=len(values)), 1)
    rows["load"] = (np.add.reduceat(values, firsts) / counts).round(DECIMALS)
    if loads.power_w is not None:  # a row may begin and end within a frame
        totals = np.r_[0, np.nancumsum(loads.power_w)]
        sums = np.diff(np.interp(frames, np.arange(len(totals)), totals))
        rows["power_w"] = (sums / np.maximum(np.diff(frames), 1e-9)).clip(0).round(DECIMALS)
    high = np.maximum.reduceat(values, firsts)
    loading = (rows["activity"] == Activity.IDLE) & (high > POLICY.steady_ratio * rows["load"])
    rows["activity"][loading] = Activity.LOADING
    return rows
