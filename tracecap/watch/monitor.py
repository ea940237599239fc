"""Running a watch from start to end."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tracecap import words
from tracecap.audit.plan import AuditPlan
from tracecap.audit.verdict.result import AuditResult
from tracecap.errors import InputError
from tracecap.signing.keys import PrivateKey
from tracecap.signing.terms import SignedTerms
from tracecap.watch.auditor import Auditor
from tracecap.watch.checkpoint import load_checkpoint
from tracecap.watch.events import Journal, WatchEvent
from tracecap.watch.recording.archive import DISK_FULL, Archive
from tracecap.watch.recording.messages import (
    Connected,
    Fault,
    Finished,
    Glance,
    Message,
    Sealed,
    Unrecorded,
)
from tracecap.watch.recording.recorder import SourceThread
from tracecap.watch.sources.readings import LiveSource, Misdated, from_unix
from tracecap.watch.status import DeviceStatus, Status

SEGMENT_S = 30.0
SEGMENT_WINDOWS = 4
FEWEST_SEGMENT_WINDOWS = 2
RECONSIDER_S = 5.0
LAST_DATE_S = 253_402_300_799
"""The end of the year 9999, past which a garbled Unix time is no date."""


@dataclass(frozen=True)
class WatchSettings:
    folder: Path
    key: PrivateKey
    budget_bytes: int
    segment_s: float | None = None
    duration_s: float | None = None
    events_to_stdout: bool = False
    terms: SignedTerms | None = None


@dataclass(frozen=True)
class WatchResult:
    result: AuditResult
    """On all the declared time, as `audit` would give it."""
    so_far: AuditResult
    reason: str
    head: str
    pruned: int
    disk_is_full: bool
    misdated_rows: int


class Monitor:
    """`status` may be read from any thread, and setting `stop` ends `run` cleanly."""

    def __init__(
        self,
        plan: AuditPlan,
        source: LiveSource,
        settings: WatchSettings,
        on_event: Callable[[WatchEvent], None] | None = None,
    ) -> None:
        self._plan, self._source, self._settings = plan, source, settings
        self._on_event = on_event
        window_s = plan.scorer.analysis.window_s
        self._segment_s = settings.segment_s or max(SEGMENT_S, SEGMENT_WINDOWS * window_s)
        if self._segment_s < FEWEST_SEGMENT_WINDOWS * window_s:
            raise InputError(
                f"a segment of {self._segment_s:g} s is too short for windows of {window_s:g} s; "
                f"pass `segment_s={FEWEST_SEGMENT_WINDOWS * window_s:g}` or more"
            )
        devices = {device: DeviceStatus() for device in plan.declaration.periods}
        self.status = Status(source.name, devices, settings.budget_bytes)
        self.stop = threading.Event()

    def run(self) -> WatchResult:
        plan, settings = self._plan, self._settings
        load_checkpoint(settings.folder, settings.key, plan)  # refuse before anything is written
        with ExitStack() as stack:
            archive = Archive(settings.folder, settings.key, settings.budget_bytes, settings.terms)
            stack.callback(archive.close)
            checkpoint = load_checkpoint(settings.folder, settings.key, plan)
            self._journal = Journal(archive, self._show, settings.events_to_stdout)
            self._auditor = stack.enter_context(
                closing(
                    Auditor(plan, checkpoint, archive, settings.key, self._journal, self.status)
                )
            )
            self._resume(archive)
            self._recorder = SourceThread(
                self._source,
                plan,
                archive,
                checkpoint.stored_until_s,
                self._segment_s,
                settings.duration_s,
                self.stop,
            )
            reason = self._follow()
            result, so_far = self._conclude(archive, reason)
        return WatchResult(
            result,
            so_far,
            reason,
            archive.head,
            checkpoint.pruned,
            archive.is_full,
            self.status.misdated_rows,
        )

    def _show(self, event: WatchEvent) -> None:
        if event.event != "segment":
            self.status.events.append(event)
        if self._on_event:
            self._on_event(event)

    def _resume(self, archive: Archive) -> None:
        checkpoint = self._auditor.checkpoint
        unjudged = archive.segments_after(checkpoint.judged_number)
        resumed = bool(checkpoint.judged_number or unjudged)
        self._auditor.save()
        text = f"{'resumed' if resumed else 'started'} watching {self._source.name}"
        self._journal.emit(
            "started",
            text + (", after a crash" if archive.interrupted else ""),
            source=self._source.name,
            resumed=resumed,
            interrupted=archive.interrupted,
            terms=checkpoint.terms,
        )
        for path in unjudged:
            self._auditor.judge(Sealed(path))
        self._auditor.prune()  # first, so that a lower budget can make room on a full disk
        archive.lay_ballast()

    def _follow(self) -> str:
        """Act on the recorder's messages until it ends, and say why it did."""
        self._recorder.start()
        due_s = 0.0
        message: Message | None = None
        try:
            while not isinstance(message := self._next(), Finished):
                self._handle(message)
                if isinstance(message, Sealed) or time.monotonic() > due_s:
                    due_s = time.monotonic() + RECONSIDER_S
                    self._reconsider()
        finally:
            self.stop.set()
            while not isinstance(message, Finished):  # a later watch will judge these
                if isinstance(message, Sealed):
                    message.judged.set()
                message = self._next()
            self.status.is_connected = False
        if message.error:
            raise message.error
        return message.reason

    def _next(self) -> Message | None:
        try:
            return self._recorder.messages.get(timeout=1.0)
        except queue.Empty:
            return None

    def _handle(self, message: Message | None) -> None:
        status, emit = self.status, self._journal.emit
        match message:
            case Sealed():
                self._auditor.judge(message)
                message.judged.set()
            case Glance(device):
                status.devices[device].glances.append(message)
            case Unrecorded(device, start_s, end_s, reason):
                status.devices[device].gaps += 1
                status.devices[device].gap_s += end_s - start_s
                text = f"{device}: {words.duration(end_s - start_s)} went unrecorded: {reason}"
                where = {"device": device, "start": from_unix(start_s), "end": from_unix(end_s)}
                emit("gap", text, **where, reason=reason)
            case Misdated(rows, latest_s):
                status.misdated_rows += rows
                latest = from_unix(min(latest_s, LAST_DATE_S))
                text = f"left out {words.count(rows, 'row')} dated ahead of the log's clock"
                emit(
                    "misdated", f"{text}, up to {words.timestamp(latest)}", rows=rows, latest=latest
                )
            case Fault(reason, None):
                status.is_connected, status.faults = False, status.faults + 1
                emit("fault", f"{reason}; trying again", device=None)
            case Fault(reason, str(device)):
                status.devices[device].fault, status.faults = reason, status.faults + 1
                emit("fault", f"{device}: {reason}", device=device)
            case Connected():
                status.is_connected = True
                emit("connected", f"readings are coming from {self._source.name}")

    def _reconsider(self) -> AuditResult:
        """The verdict on the time that has had its chance to be judged."""
        stored_s = self._auditor.checkpoint.stored_until_s
        overdue_s = self._recorder.now_s - 2 * self._segment_s
        fresh_s = [each for each in stored_s.values() if each > overdue_s]
        periods = self._plan.declaration.periods.values()
        until_s = max(min(fresh_s, default=overdue_s), min(each[0].start_s for each in periods))
        result, before = self._auditor.result(until_s), self.status.so_far
        self.status.so_far = result
        verdicts = {each.device: each.verdict for each in before.devices} if before else {}
        for each in result.devices:
            if each.verdict != verdicts.get(each.device, "inconclusive"):
                text = f"{each.device}: {each.verdict} so far: {each.reasons[0]}"
                self._journal.emit(
                    "verdict",
                    text,
                    **each.model_dump(include={"device", "verdict", "reasons", "reason_codes"}),
                )
        return result

    def _conclude(self, archive: Archive, reason: str) -> tuple[AuditResult, AuditResult]:
        self._auditor.search_for_replays()
        self._auditor.save()
        if archive.is_full:
            self.status.disk_is_full = True
            text = f"{archive.folder}: {DISK_FULL}, so recording has stopped"
            self._journal.emit("alarm", text, finding="disk_full", device=None)
        so_far, result = self._reconsider(), self._auditor.result()
        self._journal.emit(
            "stopped",
            reason,
            verdict=result.verdict,
            reasons=result.reasons,
            head=archive.head,
            misdated_rows=self.status.misdated_rows,
        )
        return result, so_far
