"""The thread that drains a source, so that scoring a segment never holds the instrument up."""

import queue
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from tracecap.audit.plan import AuditPlan
from tracecap.capture.instrument import InstrumentError
from tracecap.errors import InputError, warn
from tracecap.files import is_disk_full
from tracecap.watch.recording.archive import DISK_FULL, Archive
from tracecap.watch.recording.messages import Connected, Fault, Finished, Message
from tracecap.watch.recording.track import Shared, Track
from tracecap.watch.sources.readings import Batch, LiveSource, Lost, Misdated, Readings

RETRY_PAUSES_S = (0.5, 1.0, 2.0, 5.0, 10.0)
LATE_S = 5.0
"""How long after the end readings from before it are still awaited."""


class SourceThread:
    def __init__(
        self,
        source: LiveSource,
        plan: AuditPlan,
        archive: Archive,
        stored_until_s: Mapping[str, float],
        segment_s: float,
        duration_s: float | None,
        stop: threading.Event,
    ) -> None:
        self.messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        periods = plan.declaration.periods.values()
        self._declared_end_s = max(each[-1].end_s for each in periods)
        self._shared = Shared(plan, archive, self.messages.put, segment_s, self._declared_end_s)
        self._source, self._duration_s, self._stop = source, duration_s, stop
        self._stored_until_s = dict(stored_until_s)
        self._tracks: dict[str, Track] = {}
        self._named: dict[str | None, Track | None] = {}
        self._budgeted: set[str] = set()
        self._heard: dict[str, float] = {}
        self._latest = (time.time(), time.monotonic())
        self._has_read = False
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def now_s(self) -> float:
        """The time by the source's clock, which lags ours while an old log is being read."""
        source_s, heard_s = self._latest
        return min(source_s + time.monotonic() - heard_s, self._shared.end_s)

    def _run(self) -> None:
        error: BaseException | None = None
        try:
            reason = self._keep_reading()
            stopped_s = self.now_s
            for track in self._tracks.values():
                track.close(reason)
        except BaseException as raised:  # raised again in the auditor's thread
            reason, error, stopped_s = "an error stopped watch", raised, self.now_s
            if is_disk_full(raised):
                reason, error = DISK_FULL, None
                self._shared.archive.note_full()
            for track in self._tracks.values():
                track.abandon(reason)
        for track in self._tracks.values():
            track.finish(stopped_s)
        self.messages.put(Finished(reason, error))

    def _keep_reading(self) -> str:
        failures = 0
        while True:
            try:
                with closing(self._source.read()) as batches:
                    for batch in batches:
                        failures = 0 if batch else failures
                        self._take(batch)
                        if reason := self._reason_to_end(is_idle=not batch):
                            return reason
            except InstrumentError as error:
                if not self._has_read:  # more likely a slip than a fault
                    raise
                self._note_fault(str(error))
            self._stop.wait(RETRY_PAUSES_S[min(failures, len(RETRY_PAUSES_S) - 1)])
            failures += 1
            if reason := self._reason_to_end(is_idle=True):
                return reason

    def _note_fault(self, reason: str) -> None:
        for track in self._tracks.values():
            track.close(reason)
        if reason != self._fault:
            self.messages.put(Fault(reason))
        self._fault = reason

    def _reason_to_end(self, *, is_idle: bool) -> str | None:
        end_s = self._shared.end_s
        if self._shared.archive.is_full:
            return DISK_FULL
        if self._stop.is_set():
            return "watch was stopped"
        reached = [self._heard.get(device, 0.0) >= end_s for device in self._tracks]
        if (reached and all(reached)) or (is_idle and time.time() > end_s + LATE_S):
            return (
                "the declared time ended" if end_s == self._declared_end_s else "the duration ended"
            )
        return None

    def _take(self, items: Batch) -> None:
        batch = [item for item in items if not isinstance(item, Misdated)]
        for item in items:
            if isinstance(item, Misdated):
                self.messages.put(item)
        if batch or not items:
            self._record(batch)

    def _record(self, batch: Sequence[Readings | Lost]) -> None:
        if self._duration_s:
            self._shared.end_s = min(self._shared.end_s, time.time() + self._duration_s)
            self._duration_s = None
        self._check_devices(batch)
        if not batch:
            return
        tracks = [self._track(item.meta.device) for item in batch]
        if not self._has_read or self._fault:
            self._has_read, self._fault = True, None
            self.messages.put(Connected())
        for track, item in zip(tracks, batch, strict=True):
            if track is None:
                continue
            if isinstance(item, Lost):
                track.lose(item)
            else:
                self._budget_for(track, item)
                track.add(item)
            self._heard[track.device] = item.end_s
        now_s = max(item.end_s for item in batch)
        self._latest = (now_s, time.monotonic())
        for track in self._tracks.values():
            if now_s > self._heard.get(track.device, now_s) + self._shared.segment_s:
                track.close("no readings came")

    def _check_devices(self, batch: Sequence[Readings | Lost]) -> None:
        """Once every channel has had its turn, one must be a declared GPU."""
        if self._named and not self._tracks and (not batch or batch[0].meta.device in self._named):
            named = next(iter(self._named))
            self._shared.plan.declaration.device_of(named, self._source.name)
            raise InputError(f"{self._source.name}: device {named} has no span in the declaration")

    def _budget_for(self, track: Track, readings: Readings) -> None:
        if track.device not in self._budgeted:
            self._budgeted.add(track.device)
            self._shared.archive.set_aside(*track.working_bytes(readings))

    def _track(self, named: str | None) -> Track | None:
        """None for a GPU that the declaration leaves out, as NVML or a log may well hold."""
        if named not in self._named:
            self._named[named] = None
            declaration = self._shared.plan.declaration
            try:
                device = declaration.device_of(named, self._source.name)
            except InputError:
                warn(f"{self._source.name}: device {named} is not declared, so it is left out")
                return None
            if device in declaration.periods:
                why = (
                    "watch was killed" if self._shared.archive.interrupted else "watch was stopped"
                )
                track = Track(self._shared, device, self._stored_until_s.get(device), why)
                self._named[named] = self._tracks.setdefault(device, track)
        return self._named[named]
