"""Cutting a trace into windows that avoid its gaps, and reading one window."""

import numpy as np

from tracecap.chunks import NotFinite
from tracecap.features.frontend import Summary, summarise
from tracecap.signals.timing import silences
from tracecap.trace import Trace
from tracecap.types import Doubles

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
    windows = []
    for start_s, end_s in spans:
        spare_s = end_s - start_s - window_s
        if spare_s < (SHORTEST_SHARE - 1) * window_s:
            continue
        offsets_s = [hop_s * hops for hops in range(max(int(spare_s / hop_s + 1e-9), 0) + 1)]
        if spare_s - offsets_s[-1] > (1 - SHORTEST_SHARE) * window_s:
            offsets_s.append(spare_s)
        windows += [(start_s + at, min(start_s + at + window_s, end_s)) for at in offsets_s]
    return np.array(windows).reshape(-1, 2)


def read_waveform(trace: Trace, start_s: float, end_s: float, rate_hz: float) -> Summary:
    """The front end's summary of one window, at `rate_hz` or the trace's own rate if slower."""
    start, stop = trace.index_at(start_s), trace.index_at(end_s)
    if trace.times_s is None:
        return summarise(trace.samples, start, stop, trace.rate_hz, rate_hz)
    count = round((end_s - start_s) * trace.rate_hz)
    grid_s = start_s + np.arange(count) / trace.rate_hz
    even = np.interp(grid_s, trace.times(start, stop), trace.samples[start:stop])
    return summarise(even, 0, count, trace.rate_hz, rate_hz)


def read_telemetry(trace: Trace, start_s: float, end_s: float, rate_hz: float) -> Doubles:
    """The last reading before each tick.

    Averaging instead would smooth fast logs more than slow ones, and so give away the logger.
    """
    ticks_s = start_s + np.arange(1, round((end_s - start_s) * rate_hz) + 1) / rate_hz
    ticks_s = np.minimum(ticks_s, end_s)
    if trace.rate_hz > FASTEST_TELEMETRY_HZ:
        levels = np.array([_meter_level(trace, start_s, tick_s) for tick_s in ticks_s])
    else:
        start, stop = max(trace.index_at(start_s) - 1, 0), trace.index_at(end_s)
        times_s, values = trace.times(start, stop), trace.values(start, stop)
        filler = trace.in_gaps(start, stop, rate_error=0)  # as stored models were fitted
        real = filler if filler.all() else ~filler
        latest = np.searchsorted(times_s[real], ticks_s - 1e-9) - 1
        levels = values[real][np.maximum(latest, 0)]
    if not np.isfinite(levels).all():
        raise NotFinite
    return levels


def _meter_level(trace: Trace, earliest_s: float, tick_s: float) -> float:
    stop = max(trace.index_at(tick_s), 1)
    start = min(trace.index_at(max(tick_s - METER_AVERAGE_S, earliest_s)), stop - 1)
    raw_level = float(trace.samples[start:stop].mean(dtype=np.float64))
    return raw_level * trace.meta.scale + trace.meta.offset
