"""Running a workload's schedule in real time, and reporting on it."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tracecap.errors import require_extra
from tracecap.workloads.catalogue.actions import (
    INFERENCE_OPS,
    Action,
    Actions,
    Executor,
    NamesPhases,
    Op,
    Timer,
)
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.catalogue.spec import NON_AI, OWN, Workload
from tracecap.workloads.protocol import Progress, Ready, RunEvent, RunFinished, RunSettings
from tracecap.workloads.running.marks import Cpu, Device, PhaseLog

_WARM_UP_STEPS, _TIMED_PLAIN_STEPS = 2, 3
_MARKS_EVERY_S, _PROGRESS_EVERY_S = 0.2, 1.0
# After these the device is idle anyway, so reporting then leaves the power draw as it was.
_DRAINS = (*INFERENCE_OPS, Op.SYNC, Op.END_STEP, Op.PAUSE)
_LIBRARIES = ("torch", "transformers", "peft", "torchao", "diffusers")


class _Nothing:
    parameters = 0
    loss = None

    def perform(self, action: Action) -> None:
        pass


def run_until_stopped(
    workload: Workload,
    settings: RunSettings,
    report: Callable[[RunEvent], None],
    stop: threading.Event,
) -> RunFinished:
    """Run until `stop` is set or the time is up. Every event but the last goes to `report`."""
    workload = workload.shrunk() if settings.tiny else workload
    with _opened(workload, settings) as (device, executor):
        actions = schedule(workload, settings.seed, _clock(workload))
        run = _Run(workload, actions, device, executor, stop)
        plain_per_s = run.time_plain_steps() if workload.strategies else None
        run.steps(actions, _WARM_UP_STEPS)
        report(
            Ready(
                time_s=time.time(),
                device=device.name,
                device_uuids=device.uuids,
                parameters=executor.parameters,
                software=_software(),
            )
        )
        totals = run.measure(settings.duration_s, report)
    lost = 1 - totals.per_s / plain_per_s if plain_per_s and totals.work else None
    return RunFinished(**totals.model_dump(exclude={"event"}), throughput_lost=lost)


def _clock(workload: Workload) -> Timer:
    if workload.ranks == 1:
        return time.perf_counter
    from tracecap.workloads.running.peers import shared_clock

    return shared_clock()


def _software() -> dict[str, str]:
    """The versions of the libraries in use, as they decide which kernels run."""
    return {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}


@contextlib.contextmanager
def _opened(workload: Workload, settings: RunSettings) -> Iterator[tuple[Device, Executor]]:
    if (workload.model, settings.device) == ("idle", "cpu"):
        yield Cpu(), _Nothing()
        return
    libraries = () if workload.mode in (NON_AI, OWN) else ("transformers", "peft")
    require_extra("lab", "torch", *libraries)
    from tracecap.workloads.running.loading import loaded

    with loaded(workload, settings) as parts:
        yield parts


@dataclass
class _Run:
    workload: Workload
    actions: Actions
    device: Device
    executor: Executor
    stop: threading.Event

    def _perform(self, action: Action, longest_pause_s: float = threading.TIMEOUT_MAX) -> None:
        if action.op is Op.PAUSE:
            self.device.wait()
            self.stop.wait(min(action.amount, longest_pause_s))
        else:
            self.executor.perform(action)

    def steps(self, actions: Actions, count: int) -> float:
        """Perform actions until `count` of them have finished some work, and return that work."""
        work = 0.0
        while count and not self.stop.is_set():
            self._perform(action := next(actions))
            work, count = work + action.work, count - bool(action.work)
        self.device.wait()
        return work

    def time_plain_steps(self) -> float:
        """Work a second with nothing hidden, on the model that is already loaded."""
        actions = schedule(self.workload.plain(), 0, time.perf_counter)
        self.steps(actions, _WARM_UP_STEPS)
        started_s = time.perf_counter()
        return self.steps(actions, _TIMED_PLAIN_STEPS) / (time.perf_counter() - started_s)

    def measure(self, duration_s: float | None, report: Callable[[RunEvent], None]) -> Progress:
        log = PhaseLog(self.device)
        if isinstance(self.executor, NamesPhases):
            self.executor.report_phases(log.enter)
        started_s = marked_s = reported_s = now_s = time.perf_counter()
        ends_s = started_s + (threading.TIMEOUT_MAX / 2 if duration_s is None else duration_s)
        work, worked_until_s = 0.0, started_s

        def progress() -> Progress:
            # Training is timed to the end of its last whole step, as a part of one counts nothing.
            until_s = worked_until_s if self.workload.label == "training" else now_s
            loss = self.executor.loss
            return Progress(
                time_s=time.time(),
                work=work,
                unit=self.workload.unit,
                per_s=work / (until_s - started_s) if work else 0.0,
                loss=loss if loss is not None and abs(loss) < float("inf") else None,
            )

        while now_s < ends_s and not self.stop.is_set():
            action = next(self.actions)
            if action.phase:
                log.enter(action.phase)
            self._perform(action, ends_s - now_s)
            now_s = time.perf_counter()
            if action.work:
                work, worked_until_s = work + action.work, now_s
            if action.op in _DRAINS and now_s - marked_s >= _MARKS_EVERY_S:
                marked_s = now_s
                for mark in log.take():
                    report(mark)
                if now_s - reported_s >= _PROGRESS_EVERY_S:
                    reported_s = now_s
                    report(progress())
        for mark in log.take():
            report(mark)
        now_s = time.perf_counter()
        return progress()
