"""One device's segment while it is open: decimated and written a window at a time."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.capture.health import HealthMonitor
from tracecap.datasets.store.trace_file import TraceWriter
from tracecap.features.analysis import Analysis
from tracecap.features.frontend import SAME_RATE
from tracecap.features.windows import FASTEST_TELEMETRY_HZ
from tracecap.resample import Resampler
from tracecap.trace import Gap, Trace, TraceMeta
from tracecap.watch.recording.full_rate import HeldSamples
from tracecap.watch.sources.readings import Lost, Readings, from_unix

_METER_RATE_HZ = 5 * FASTEST_TELEMETRY_HZ
"""For a telemetry model, a meter stays fast enough to be averaged as NVML would, not sampled."""


def decimated_rate_hz(meta: TraceMeta, analysis: Analysis) -> float | None:
    """None if the stream is to be stored as it comes."""
    rate_hz = _METER_RATE_HZ if analysis.is_telemetry else analysis.rate_hz
    return rate_hz if (meta.rate_hz or 0) > rate_hz * SAME_RATE else None


class OpenSegment:
    def __init__(self, folder: Path, opening: Readings, device: str, analysis: Analysis) -> None:
        self.source_meta = meta = opening.meta
        self.start_s = self.end_s = opening.start_s
        self.spools: list[HeldSamples] = []
        self._folder, self._zero_s = folder, self.start_s - opening.zero_s
        self._samples: list[NDArray[Any]] = []
        self._times_s: list[NDArray[np.float64]] = []
        self._gaps: list[Gap] = []
        self._decimation = self._health = None
        dtype, stored = (
            opening.samples.dtype,
            meta.updated(start=from_unix(self.start_s), device=device),
        )
        if meta.rate_hz and (rate_hz := decimated_rate_hz(meta, analysis)):
            self._decimation = Resampler(meta.rate_hz, rate_hz, "fast")
            self._health = HealthMonitor(meta)  # filtering would hide clipping
            settings = {**meta.settings, "decimated_from_hz": meta.rate_hz}
            dtype, stored = np.dtype(np.float32), stored.updated(rate_hz=rate_hz, settings=settings)
        self.writer = TraceWriter(folder)
        self._channel = self.writer.add_channel(stored, dtype)

    def add(self, readings: Readings) -> None:
        samples, self.end_s = readings.samples, readings.end_s
        if self._decimation and self._health:
            if not self._samples:
                self.spools.append(HeldSamples(self._folder, readings))
            self.spools[-1].append(readings)
            self._health.add(samples)
            samples = self._decimation.push(samples)
        self._samples.append(samples)
        if readings.times_s is not None:
            self._times_s.append(np.maximum((readings.times_s - self._zero_s).round(6), 0))

    def note(self, lost: Lost) -> None:
        """A gap in telemetry that is too short to end the segment."""
        start_s, end_s = lost.start_s - self.start_s, lost.end_s - self.start_s
        if self._gaps and start_s <= self._gaps[-1].end_s + 1e-6:
            start_s = self._gaps.pop().start_s
        self._gaps.append(Gap(start_s=start_s, end_s=end_s, reason=lost.reason))

    def flush(self) -> Trace | None:
        """Write what has come since the last call, and return it, timed from its own start."""
        parts, times = self._samples, self._times_s
        self._samples, self._times_s = [], []
        if not any(map(len, parts)):
            return None
        samples, times_s = np.concatenate(parts), np.concatenate(times) if times else None
        self._channel.append(samples, times_s)
        if self.spools:
            self.spools[-1].flush()
        return Trace(samples, self._channel.meta, None if times_s is None else times_s - times_s[0])

    def finish(self) -> None:
        """Make it ready to commit."""
        if self._decimation:
            self._samples.append(self._decimation.finish())
        self.flush()
        meta = self._channel.meta
        self._channel.meta = meta.updated(
            gaps=tuple(gap for gap in self._gaps if gap.start_s < self.end_s - self.start_s),
            health=(*meta.health, *(self._health.findings() if self._health else ())),
        )

    def discard(self) -> None:
        self.writer.discard()
        for spool in self.spools:
            spool.close()
