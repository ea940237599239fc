"""Cutting a trace into windows that avoid its gaps, and reading one window."""

from functools import partial

import numpy as np

from tracecap.chunks import BLOCK_SAMPLES, NotFinite
from tracecap.features.frontend import Summary, summarise
from tracecap.signals.timing import silences
from tracecap.trace import Trace
from tracecap.types import Doubles, Indices

SHORTEST_SHARE = 0.9
"""A stretch that is this share of a window still gives one."""
FASTEST_TELEMETRY_HZ = 200.0
METER_AVERAGE_S = 0.1
"""A faster meter stands in for telemetry by averaging over this long, as NVML does."""


def stretches(trace: Trace, bridge_s: float) -> list[tuple[float, float]]:
    """The spans with readings, in seconds. Gaps up to `bridge_s` long don't end a span."""
    breaks = [(gap.start_s, gap.end_s) for gap in trace.meta.gaps]
    breaks += silences(trace, bridge_s)
    spans = []
    start_s = float(trace.times(0, 1)[0])
    for gap_start_s, gap_end_s in sorted(breaks):
        if gap_end_s - gap_start_s >= bridge_s or gap_start_s <= start_s:
            spans.append((start_s, min(gap_start_s, trace.duration_s)))
            start_s = max(start_s, gap_end_s)
    spans.append((start_s, trace.duration_s))
    return [(float(start), float(end)) for start, end in spans if end > start]


def cut(spans: list[tuple[float, float]], window_s: float, hop_s: float) -> Doubles:
    """Each window's start and end. Where time is left over, a last one ends with its span."""
    windows = [np.empty((0, 2))]
    for start_s, end_s in spans:
        spare_s = end_s - start_s - window_s
        if spare_s < (SHORTEST_SHARE - 1) * window_s:
            continue
        offsets_s = hop_s * np.arange(max(int(spare_s / hop_s + 1e-9), 0) + 1)
        if spare_s - offsets_s[-1] > (1 - SHORTEST_SHARE) * window_s:
            offsets_s = np.append(offsets_s, spare_s)
        starts_s = start_s + offsets_s
        windows.append(np.column_stack([starts_s, np.minimum(starts_s + window_s, end_s)]))
    return np.concatenate(windows)


def read_waveform(trace: Trace, start_s: float, end_s: float, rate_hz: float) -> Summary:
    """The front end's summary of one window, at `rate_hz` or the trace's own rate if slower."""
    start, stop = trace.index_at(start_s), trace.index_at(end_s)
    if trace.times_s is None:
        return summarise(trace.samples, start, stop, trace.rate_hz, rate_hz)
    count = round((end_s - start_s) * trace.rate_hz)
    grid_s = start_s + np.arange(count) / trace.rate_hz
    even = np.interp(grid_s, trace.times(start, stop), trace.samples[start:stop])
    return summarise(even, 0, count, trace.rate_hz, rate_hz)


def tick_counts(bounds_s: Doubles, rate_hz: float) -> Indices:
    """How many readings `read_spans` gives for each span."""
    return np.asarray(np.rint((bounds_s[:, 1] - bounds_s[:, 0]) * rate_hz), np.intp)


def read_telemetry(trace: Trace, start_s: float, end_s: float, rate_hz: float) -> Doubles:
    """The readings of one span."""
    return read_spans(trace, np.array([[start_s, end_s]], float), rate_hz)


def read_spans(trace: Trace, bounds_s: Doubles, rate_hz: float) -> Doubles:
    """The last reading before each tick of each span (spans, 2), end to end. Spans are in order.

    Averaging instead would smooth fast logs more than slow ones, and so give away the logger.
    """
    blocks = (bounds_s[:, 0] * trace.rate_hz // BLOCK_SAMPLES).astype(np.intp)
    groups = np.split(bounds_s, np.flatnonzero(np.diff(blocks)) + 1)
    levels = np.concatenate([_read_near(trace, each, rate_hz) for each in groups])
    if not np.isfinite(levels).all():
        raise NotFinite
    return levels


def _read_near(trace: Trace, bounds_s: Doubles, rate_hz: float) -> Doubles:
    """Spans that lie near enough to be read in one piece."""
    counts = tick_counts(bounds_s, rate_hz)
    starts_s, ends_s = bounds_s.T
    ticks = np.arange(1, counts.sum() + 1) - (counts.cumsum() - counts).repeat(counts)
    ticks_s = np.minimum(starts_s.repeat(counts) + ticks / rate_hz, ends_s.repeat(counts))
    if not len(ticks_s):
        return np.empty(0)
    if trace.rate_hz > FASTEST_TELEMETRY_HZ:
        return np.array([*map(partial(_meter_level, trace), starts_s.repeat(counts), ticks_s)])
    start, stop = max(trace.index_at(starts_s[0]) - 1, 0), trace.index_at(ends_s.max())
    times_s, values = trace.times(start, stop), trace.values(start, stop)
    real = np.flatnonzero(~trace.in_gaps(start, stop, rate_error=0))  # as stored models were fitted
    # A span sees its own samples, and the one before them.
    if trace.times_s is None:
        firsts, stops = np.ceil((bounds_s.T * trace.rate_hz - 1e-6).clip(0, len(trace))) - start
    else:
        firsts, stops = np.searchsorted(times_s, bounds_s.T)
    firsts, stops = np.maximum(firsts - 1, 0).astype(np.intp), stops.astype(np.intp)
    latest = np.searchsorted(times_s, ticks_s - 1e-9) - 1
    latest = latest.clip(firsts.repeat(counts), stops.repeat(counts) - 1)
    if 0 < len(real) < len(values):  # filler is passed over, unless a span has nothing else
        first_real, stop_real = np.searchsorted(real, [firsts, stops]).repeat(counts, axis=1)
        before = np.maximum(np.searchsorted(real, latest, "right") - 1, first_real)
        latest = np.where(first_real < stop_real, real.take(before, mode="clip"), latest)
    return np.asarray(values[latest])


def _meter_level(trace: Trace, earliest_s: float, tick_s: float) -> float:
    stop = max(trace.index_at(tick_s), 1)
    start = min(trace.index_at(max(tick_s - METER_AVERAGE_S, earliest_s)), stop - 1)
    raw_level = float(trace.samples[start:stop].mean(dtype=np.float64))
    return raw_level * trace.meta.scale + trace.meta.offset
