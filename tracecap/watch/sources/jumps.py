"""Telling rows that are dated too late from a clock that has really stepped forward.

Both begin with a jump in time, so the rows after a jump wait. If the log returns to its earlier
time, they were misdated. If it carries on from the later one, they are let through.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from tracecap.datasets.channels.series import SILENCE_S, SILENCE_STEPS
from tracecap.datasets.text.devices import find_bursts
from tracecap.types import Doubles

PROOF_POLLS, PROOF_S = 20, 10.0
"""A jump is real once the log has carried on from it for both."""
_RECENT_ROWS = 512


class _Row(NamedTuple):
    number: int
    time_s: float
    line: bytes


class _Device:
    """The rows of one GPU, or of all if the log names none."""

    def __init__(self) -> None:
        self.waiting: deque[_Row] = deque()
        self.reached_s = -math.inf
        self._recent_s: list[float] = []

    def take(self, rows: list[_Row], dropped_s: list[float]) -> Iterator[_Row]:
        self._recent_s = self._recent_s[-_RECENT_ROWS:] + [row.time_s for row in rows]
        times_s = np.array(self._recent_s)
        poll_rows = (find_bursts(times_s) or (1, 0))[0]
        steps_s = times_s[poll_rows:] - times_s[:-poll_rows]
        jump_s = max(SILENCE_S, SILENCE_STEPS * float(np.median(steps_s)) if len(steps_s) else 0)
        for row in rows:
            if row.time_s < self.reached_s - jump_s:  # set back, which proves nothing
                yield row
                continue
            while self.waiting and self.waiting[-1].time_s > row.time_s + jump_s:
                dropped_s.append(self.waiting.pop().time_s)
            self.waiting.append(row)
            yield from self._release(jump_s, poll_rows)
        if self.reached_s == -math.inf and self.waiting:  # the first row has none to follow
            self.reached_s = self.waiting[0].time_s
            yield from self._release(jump_s, poll_rows)

    def _release(self, jump_s: float, poll_rows: int) -> Iterator[_Row]:
        while self.waiting:
            first_s, last_s = self.waiting[0].time_s, self.waiting[-1].time_s
            is_proven = len(self.waiting) > PROOF_POLLS * poll_rows and last_s - first_s >= PROOF_S
            if first_s > self.reached_s + jump_s and not is_proven:
                return
            yield self.let_through()

    def let_through(self) -> _Row:
        self.reached_s = max(self.reached_s, self.waiting[0].time_s)
        return self.waiting.popleft()


class JumpFilter:
    """Each GPU has its own, since the hosts in one log may not agree on the time."""

    def __init__(self) -> None:
        self._devices: defaultdict[str, _Device] = defaultdict(_Device)
        self._numbers = count()
        self.dropped_s: list[float] = []
        """The dates of the rows that were left out. The caller empties it."""

    def take(self, lines: Sequence[bytes], gpus: Sequence[str], times_s: Doubles) -> list[bytes]:
        """Those of `lines`, and of earlier ones, that need not wait."""
        rows: defaultdict[str, list[_Row]] = defaultdict(list)
        passed: list[_Row] = []
        for line, gpu, time_s in zip(lines, gpus, times_s.tolist(), strict=True):
            row = _Row(next(self._numbers), time_s, line)
            (rows[gpu] if math.isfinite(time_s) else passed).append(row)
        for gpu, own in rows.items():
            passed += self._devices[gpu].take(own, self.dropped_s)
        return [row.line for row in sorted(passed)]

    @property
    def is_waiting(self) -> bool:
        return any(device.waiting for device in self._devices.values())

    def release_until(self, until_s: float) -> list[bytes]:
        """For a log that gives no more proof: the rows that wait, unless dated after `until_s`."""
        passed = []
        for device in self._devices.values():
            while device.waiting and device.waiting[0].time_s <= until_s + SILENCE_S:
                passed.append(device.let_through())
        return [row.line for row in sorted(passed)]

    def drop_waiting(self) -> None:
        for device in self._devices.values():
            self.dropped_s += [row.time_s for row in device.waiting]
            device.waiting.clear()
