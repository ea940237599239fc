"""Cutting one device's readings into segments."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tracecap import words
from tracecap.audit.plan import AuditPlan
from tracecap.errors import warn
from tracecap.features.analysis import FEWEST_SAMPLES
from tracecap.features.windows import FASTEST_TELEMETRY_HZ, SHORTEST_SHARE
from tracecap.trace import Trace
from tracecap.watch.recording.archive import Archive
from tracecap.watch.recording.messages import Fault, Glance, Message, Sealed, Unrecorded
from tracecap.watch.recording.segment import OpenSegment, decimated_rate_hz
from tracecap.watch.sources.readings import Lost, Readings, from_unix

LEAD_WINDOWS = 3
"""Full-rate samples are held for this many windows after they were judged."""
_JITTER_S = 1e-4
_FILE_BYTES = 32 << 10
_SHORT = "too little was recorded to fill a window"


@dataclass
class Shared:
    """What all tracks share."""

    plan: AuditPlan
    archive: Archive
    post: Callable[[Message], None]
    segment_s: float
    end_s: float


class Track:
    """`stored_until_s` is where an earlier watch left off, and `why` says how that one ended."""

    def __init__(self, shared: Shared, device: str, stored_until_s: float | None, why: str) -> None:
        self._shared, self.device = shared, device
        self._analysis = shared.plan.scorer.analysis
        self._periods = shared.plan.declaration.periods[device]
        self._accounted_s = stored_until_s or self._periods[0].start_s
        """Up to here, all time is in a sealed segment or in a gap that is on record."""
        self._reached_s = self._accounted_s
        self._why = why if stored_until_s else "watch had not started"
        if self._reached_s > time.time() + 1:
            edge = "the stored segments end" if stored_until_s else "the declared time begins"
            time_text = words.timestamp(from_unix(self._reached_s))
            warn(f"nothing is recorded before {time_text}, when {edge}")
        self._segment: OpenSegment | None = None
        self._sealed: Sealed | None = None
        self._glance_s = self._cut_s = 0.0
        self._was_suspect = self._is_lost = False
        # The audit holds telemetry across a silence up to this long.
        self._silence_s = max(self._analysis.window_s / 10, 3 / self._analysis.rate_hz)

    def working_bytes(self, readings: Readings) -> tuple[int, int]:
        """The most that one segment takes on disk, and that its full-rate samples take."""
        meta, window_s = readings.meta, self._analysis.window_s
        longest_s = self._shared.segment_s + window_s
        raw_rate = _bytes_per_s(readings)
        if not (rate_hz := decimated_rate_hz(meta, self._analysis)):
            return int(1.1 * raw_rate * longest_s) + _FILE_BYTES, 0
        # Two segments, the lead-in, and a clip.
        spooled_s = 2 * longest_s + 2 * (LEAD_WINDOWS + 1) * window_s
        return int(4.4 * rate_hz * longest_s) + _FILE_BYTES, int(raw_rate * spooled_s)

    def add(self, readings: Readings) -> None:
        if readings.start_s < self._reached_s - _JITTER_S:  # one GPU has one history
            readings = readings.split(self._reached_s)[1]
        for unbroken in self._unbroken(readings):
            slack_s = _JITTER_S if unbroken.times_s is None else self._silence_s
            restarted = self._segment and self._segment.source_meta is not unbroken.meta
            if restarted or unbroken.start_s > self._reached_s + slack_s:
                self.close("no readings came")
            self._record(unbroken.split(self._shared.end_s)[0], slack_s)
            self._reached_s = max(self._reached_s, unbroken.end_s)

    def lose(self, lost: Lost) -> None:
        lasted_s = lost.end_s - self._reached_s
        if self._segment and lost.meta.rate_hz is None and lasted_s <= self._silence_s:
            self._segment.note(lost)
            self._why = lost.reason
            return
        self.close(lost.reason)
        if lasted_s > self._analysis.window_s and not self._is_lost:
            self._is_lost = True
            self._shared.post(Fault(lost.reason, self.device))

    def _unbroken(self, readings: Readings) -> Iterator[Readings]:
        steps_s = np.diff(readings.times_s) if readings.times_s is not None else np.empty(0)
        start = 0
        for stop in [*(np.flatnonzero(steps_s > self._silence_s) + 1).tolist(), len(readings)]:
            if stop > start:
                yield readings.part(start, stop)
            start = stop

    def _record(self, readings: Readings, slack_s: float) -> None:
        while len(readings):
            segment = self._segment or self._open(readings, slack_s)
            taken, readings = readings.split(min(self._glance_s, self._cut_s))
            if len(taken):
                segment.add(taken)
            if len(readings) and self._cut_s <= self._glance_s + _JITTER_S:
                self.close()
            elif len(readings):
                self._glance(segment.flush())
        self._why, self._is_lost = self._why if self._segment is None else "", False

    def _open(self, readings: Readings, slack_s: float) -> OpenSegment:
        start_s = readings.start_s
        if start_s > self._accounted_s + slack_s:
            self._account_for(start_s)
        self._glance_s = start_s + self._analysis.window_s
        self._cut_at(start_s + self._shared.segment_s)
        folder = self._shared.archive.folder
        self._segment = OpenSegment(folder, readings, self.device, self._analysis)
        return self._segment

    def _cut_at(self, cut_s: float) -> None:
        """A last segment shorter than a window would go to waste, so the one before runs on."""
        runs_on = cut_s + self._analysis.window_s > self._shared.end_s
        self._cut_s = self._shared.end_s + self._analysis.hop_s if runs_on else cut_s

    def _glance(self, trace: Trace | None) -> None:
        """When a window turns suspect, seal the segment as soon as it could raise an alarm."""
        plan, now_s = self._shared.plan, self._glance_s
        self._glance_s += self._analysis.window_s
        if trace is None or len(trace) < FEWEST_SAMPLES:
            return
        windows = plan.scorer.score(trace).windows
        is_suspect = any(
            (check.scores(windows) > check.threshold).any()
            for period in self._periods
            if period.start_s < now_s <= period.end_s
            for check in plan.checks[period.permitted]
        )
        if is_suspect and not self._was_suspect:
            self._cut_at(min(self._cut_s, now_s + self._analysis.hop_s))
        self._was_suspect = is_suspect
        self._shared.post(Glance(self.device, now_s, windows, is_suspect))

    def close(self, why: str = "") -> None:
        """Seal the open segment. `why` is the reason for any gap that follows."""
        segment, self._segment = self._segment, None
        self._why = self._why or why
        if segment is None:
            return
        if segment.end_s - segment.start_s < SHORTEST_SHARE * self._analysis.window_s:
            self._why = f"{self._why}; {_SHORT}" if self._why else _SHORT
            segment.discard()
            return
        try:
            segment.finish()
            if self._sealed:  # the disk budget allows for one that awaits judgement
                self._sealed.judged.wait()
            path = self._shared.archive.add_segment(
                segment.writer, self.device, segment.start_s, segment.end_s
            )
        except BaseException:
            segment.discard()
            raise
        self._accounted_s = segment.end_s
        self._sealed = Sealed(path, segment.spools)
        self._shared.post(self._sealed)

    def abandon(self, why: str) -> None:
        """Drop the open segment."""
        segment, self._segment, self._why = self._segment, None, why
        if segment:
            segment.discard()

    def finish(self, until_s: float) -> None:
        if until_s > self._accounted_s + self._silence_s:
            self._account_for(until_s)

    def _account_for(self, until_s: float) -> None:
        why = self._why or "no readings came"
        self._shared.post(Unrecorded(self.device, self._accounted_s, until_s, why))
        self._accounted_s, self._why = until_s, ""


def _bytes_per_s(readings: Readings) -> float:
    if readings.times_s is None:
        return (readings.meta.rate_hz or 0) * readings.samples.itemsize
    span_s = max(readings.end_s - readings.start_s, 0.1)  # readings can come in bursts
    rate_hz = max(len(readings) / span_s, FASTEST_TELEMETRY_HZ)
    return rate_hz * (readings.samples.itemsize + readings.times_s.itemsize)
