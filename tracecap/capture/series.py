"""Recording the user's own work: for a time, round a command, or at unpredictable moments."""

import random
import re
import secrets
import shlex
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydantic import JsonValue

from tracecap.capture.drivers.twin import Twin
from tracecap.capture.instrument import STAND_INS, InstrumentError, RecordPlan, si
from tracecap.capture.launch import Process
from tracecap.capture.marking.log import MarkLog
from tracecap.capture.ranging import auto_range
from tracecap.capture.recorder import Notes, StationRecorder, StoredRecord
from tracecap.capture.station import Station
from tracecap.errors import TracecapError, warn
from tracecap.trace import HealthFinding, Label, Phase
from tracecap.workloads import parse_workload

RETRIES = 2
# An audit runs for days, and should outlast a scope that restarts.
SAMPLING_RETRIES = 10
RETRY_PAUSE_S = 1.0


@dataclass(frozen=True)
class SeriesOptions:
    """With a command and no duration or count, recording lasts as long as the command."""

    command: tuple[str, ...] = ()
    duration_s: float | None = None
    rate_hz: float | None = None
    captures: int | None = None
    mean_wait_s: float | None = None
    delay_s: float = 0.0
    auto_range: bool = False
    label: Label | None = None
    family: str | None = None
    device: str | None = None
    command_stdout: int | None = None


class CaptureSeries:
    """Records one after another. A record is kept whatever its health, since it may be evidence."""

    def __init__(self, recorder: StationRecorder, options: SeriesOptions) -> None:
        self._recorder, self._station, self._options = recorder, recorder.station, options
        self._process: Process | None = None
        self._marks: MarkLog | None = None
        self._run = f"capture-{secrets.token_hex(6)}" if options.command else None
        is_open_ended = options.mean_wait_s or (options.command and not options.duration_s)
        self._count = options.captures or (None if is_open_ended else 1)
        self._duration_s: float | None = options.duration_s or self._station.rig.duration_s
        is_whole_run = self._count is None and not options.mean_wait_s
        if is_whole_run and self._station.instrument.streams:
            self._count, self._duration_s = 1, None

    def records(self) -> Generator[StoredRecord, None, None]:
        options, station = self._options, self._station
        if options.command:
            station.launcher.check_runnable(options.command)
        get_ready(self._recorder, options, self._duration_s)
        self._marks = MarkLog(station.launcher) if options.command else None
        try:
            yield from self._recordings()
            if self._has_ended() and self._process and self._process.exit_code:
                raise TracecapError(
                    f"`{shlex.join(options.command)}` failed ({self._process.outcome}); "
                    "what was recorded is kept"
                )
            if self._process and not self._has_ended():
                warn(f"recording is over, so `{options.command[0]}` was stopped")
        finally:
            if self._process:
                self._process.stop()
            if self._marks:
                self._marks.close()

    def _recordings(self) -> Iterator[StoredRecord]:
        options = self._options
        if options.delay_s or options.auto_range or options.mean_wait_s:
            self._launch()
            self._pause(options.delay_s)
        if options.auto_range and not self._has_ended():
            auto_range(self._station, self._duration_s or self._station.rig.duration_s)
        made = failures = 0
        while made != self._count:
            if options.mean_wait_s:
                # Past waits give no hint of the next, and no seed can reproduce them.
                self._pause(random.SystemRandom().expovariate(1 / options.mean_wait_s))
            if self._has_ended():
                if made == 0:
                    raise TracecapError("the command ended before a record was made")
                return
            try:
                recording = self._record()
            except InstrumentError as error:
                failures += 1
                self._note_failure(error, failures)
            else:
                made, failures = made + 1, 0
                yield recording

    def _note_failure(self, error: InstrumentError, in_a_row: int) -> None:
        if self._recorder.chain:
            self._recorder.chain.note("capture failed", reason=str(error))
        allowed = SAMPLING_RETRIES if self._options.mean_wait_s else RETRIES
        if self._count == 1 or in_a_row > allowed or self._has_ended():
            raise error
        warn(f"{error}. Trying again")
        time.sleep(RETRY_PAUSE_S)

    def _record(self) -> StoredRecord:
        self._station.prepare(self._options.rate_hz, self._duration_s)
        name = partial(record_name, self._options)
        return self._recorder.record(self._describe, name, self._on_start)

    def _on_start(self) -> None:
        self._launch()
        if self._process and self._duration_s is None:
            threading.Thread(target=self._finish_with, args=(self._process,), daemon=True).start()

    def _finish_with(self, process: Process) -> None:
        process.ended.wait()
        self._station.instrument.finish()

    def _launch(self) -> None:
        options, station = self._options, self._station
        if self._marks and self._process is None:
            pinned = station.cuda_id if options.device else None
            env = self._marks.env | ({"CUDA_VISIBLE_DEVICES": pinned} if pinned else {})
            self._process = Process(
                station.launcher, options.command, env, None, options.command_stdout
            )

    def _pause(self, seconds: float) -> None:
        (self._process.ended if self._process else threading.Event()).wait(seconds)

    def _has_ended(self) -> bool:
        return self._process is not None and self._process.ended.is_set()

    def _describe(self, start: datetime, duration_s: float) -> Notes:
        options, process = self._options, self._process
        tags = {"label": options.label, "family": options.family, "run": self._run}
        settings: dict[str, JsonValue] = {}
        if options.mean_wait_s:
            settings["sampling"] = {"kind": "random", "mean_wait_s": options.mean_wait_s}
        device = self._station.device if options.device else None
        if process is None or self._marks is None:
            return Notes(tags, settings, device=device)
        began_s = max(process.started_s - start.timestamp(), 0.0)
        ended_s = process.ended_s - start.timestamp() if process.ended_s else None
        findings = []
        if ended_s is not None and (self._duration_s is None or ended_s < duration_s):
            settings["exit_code"] = process.exit_code
            when = f"{max(ended_s, 0):.1f} s into the record"
            if process.exit_code:
                message = f"the command died {when} ({process.outcome})"
                findings.append(HealthFinding(check="workload", severity="error", message=message))
            elif self._duration_s:
                message = f"the command finished {when}, so the rest shows none of its work"
                findings.append(
                    HealthFinding(check="workload", severity="warning", message=message)
                )
        end_s = max(duration_s if ended_s is None else min(ended_s, duration_s), began_s)
        # A model is fitted only on those windows of a training trace that a training phase marks.
        whole = Phase(name=options.label or "command", start_s=began_s, end_s=end_s)
        phases, by_gpu = self._marks.phases(start, whole)
        settings["command"] = list(options.command)
        return Notes(tags, settings, phases, tuple(findings), device, by_gpu)


def get_ready(recorder: StationRecorder, options: SeriesOptions, duration_s: float | None) -> None:
    """Prepare the first record, so that one that can't be made is refused before any work."""
    station = recorder.station
    plan = station.prepare(options.rate_hz, duration_s)
    report_plan(plan, options.rate_hz or station.rig.rate_hz, duration_s, station)
    recorder.check_disk()
    if options.label and not options.device and station.device_count > 1:
        warn(f"all {station.device_count} GPUs get the label; `device=` names only one")
    if isinstance(station.instrument, Twin):
        stand_in = STAND_INS[options.label]
        station.instrument.expect(parse_workload(stand_in), secrets.randbits(48))
        warn(f"the twin can't see this machine's work; it is playing {stand_in}")


def record_name(options: SeriesOptions, start: datetime) -> str:
    stem = "_".join(filter(None, (options.family, options.label))) or "capture"
    safe = re.sub(r"[^A-Za-z0-9_+]+", "-", stem)[:100].lstrip("-")
    return f"{safe}_{start:%Y%m%dT%H%M%S.%f}"[:-3] + f"Z_{secrets.token_hex(2)}"


def report_plan(
    plan: RecordPlan, rate_hz: float | None, duration_s: float | None, station: Station
) -> None:
    """Warn if a scope's own steps make the record differ much from the request."""
    if not (station.instrument.has_ranges and rate_hz and duration_s and plan.duration_s):
        return
    if max(abs(plan.rate_hz / rate_hz - 1), abs(plan.duration_s / duration_s - 1)) > 0.05:
        warn(
            f"the scope's nearest record is {plan.duration_s:.4g} s at {si(plan.rate_hz)}S/s, "
            f"not {duration_s:g} s at {si(rate_hz)}S/s"
        )
