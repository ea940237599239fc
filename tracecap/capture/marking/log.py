"""The marks that a user's processes have made, as phases on a record's clock."""

import json
import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

from tracecap import marks
from tracecap.capture.launch import CONNECT_TIMEOUT_S, Launcher, Process
from tracecap.capture.marking import relay
from tracecap.errors import warn
from tracecap.features.extract import marks_training
from tracecap.trace import Phase

_CATCH_UP_S = 5.0


@dataclass
class _Marks:
    """One process's, by their numbers. A later time for a number replaces the first."""

    rank: str
    gpu: str | None = None
    made: dict[int, tuple[float, str | None]] = field(default_factory=dict)

    def spans(self) -> Iterator[tuple[str, float, float]]:
        reached_s = -math.inf
        ordered = [self.made[number] for number in sorted(self.made)]
        for (start_s, name), (end_s, _) in pairwise([*ordered, (math.inf, None)]):
            reached_s = max(reached_s, start_s)
            if name:
                yield name, reached_s, end_s

    def forget(self, before_s: float) -> None:
        """All but the mark that is in force then."""
        earlier = sorted(number for number, (time_s, _) in self.made.items() if time_s < before_s)
        for number in earlier[:-1]:
            del self.made[number]


class MarkLog:
    """Hears every process that `launcher` starts with `env`, and all their children."""

    def __init__(self, launcher: Launcher) -> None:
        self.path: str | None = None
        self._launcher, self._news = launcher, threading.Condition()
        self._processes: dict[int, _Marks] = {}
        self._heard_s = 0.0
        self._relay = Process(launcher, launcher.module(relay.__name__), None, self._hear)
        self._await(0.0, CONNECT_TIMEOUT_S)
        if self.path is None:
            warn(f"marks can't be recorded ({self._relay.outcome})")

    @property
    def env(self) -> dict[str, str]:
        return {marks.VARIABLE: self.path} if self.path else {}

    def close(self) -> None:
        self._relay.stop()

    def _hear(self, line: bytes) -> None:
        with self._news, suppress(ValueError):  # a login banner
            match json.loads(line):
                case {"path": str(path)}:
                    self.path = path
                case {"time": float(time_s)}:
                    self._heard_s = time_s
                    self._news.notify_all()
                case [int(pid), str(rank), gpu, int(number), float(time_s), str() | None as name]:
                    known = self._processes.setdefault(pid, _Marks(rank))
                    known.gpu, known.made[number] = gpu, (time_s, name)

    def _await(self, time_s: float, patience_s: float) -> None:
        deadline_s = time.monotonic() + patience_s
        with self._news:
            while self._heard_s <= time_s and time.monotonic() < deadline_s:
                if not self._news.wait(0.05) and self._relay.ended.is_set():
                    return

    def phases(
        self, start: datetime, whole: Phase
    ) -> tuple[tuple[Phase, ...], dict[str, tuple[Phase, ...]]]:
        """Those within `whole`, the span of the work: the first rank's, and each GPU's.

        `whole` itself stands where there are no marks, or where only it says that this is training.
        """
        offset_s = self._launcher.clock().offset_s
        origin_s = start.timestamp() + offset_s
        self._await(time.time() + offset_s, _CATCH_UP_S)

        def of(chosen: Iterable[_Marks]) -> tuple[Phase, ...]:
            spans = [span for process in chosen for span in process.spans()]
            found = _joined(spans, origin_s, whole)
            is_kept = not found or (marks_training([whole]) and not marks_training(found))
            return (whole, *found) if is_kept else found

        with self._news:
            everyone = list(self._processes.values())
            for process in everyone:
                process.forget(origin_s)
            first = min((each.rank for each in everyone), key=lambda r: (len(r), r), default="")
            # A rank's helpers, such as its data loaders, use no GPU of their own.
            ranks = {each.gpu: each.rank for each in reversed(everyone) if each.gpu}
            by_gpu = {
                gpu: of(p for p in everyone if p.gpu == gpu or (not p.gpu and p.rank == rank))
                for gpu, rank in ranks.items()
            }
            return of(each for each in everyone if each.rank == first), by_gpu


def _joined(
    spans: list[tuple[str, float, float]], origin_s: float, whole: Phase
) -> tuple[Phase, ...]:
    """In order of their starts. Where two processes are in one phase, that is one span."""
    joined: list[tuple[str, float, float]] = []
    for name, start_s, end_s in sorted(spans):
        start_s = round(max(start_s - origin_s, whole.start_s), 6)
        end_s = round(min(end_s - origin_s, whole.end_s), 6)
        if end_s <= start_s:
            continue
        if joined and joined[-1][0] == name and start_s < joined[-1][2]:
            _, start_s, earlier_end_s = joined.pop()
            end_s = max(end_s, earlier_end_s)
        joined.append((name, start_s, end_s))
    joined.sort(key=lambda span: span[1])
    return tuple(Phase(name=name, start_s=start_s, end_s=end_s) for name, start_s, end_s in joined)
