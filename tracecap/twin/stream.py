"""A simulated sensor's samples, read a block at a time."""

import math
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.errors import InputError
from tracecap.trace import Phase, Trace, TraceMeta
from tracecap.twin.board import BoardChunk, Mark
from tracecap.twin.sensors import SensorOutput

BLOCK_SAMPLES = 1 << 18
# A reader that never takes its phase marks loses the oldest, and memory stays flat.
KEPT_MARKS = 1 << 16


class MarkLog:
    """Collects the phase marks of the chunks that pass through it."""

    def __init__(self) -> None:
        self._marks: deque[Mark] = deque(maxlen=KEPT_MARKS)

    def watch(self, chunks: Iterator[BoardChunk]) -> Iterator[BoardChunk]:
        for chunk in chunks:
            for mark in chunk.marks:
                if self._marks and self._marks[-1].phase == mark.phase:
                    mark = mark._replace(start_s=self._marks.pop().start_s)
                self._marks.append(mark)
            yield chunk

    def take(self, start_s: float, end_s: float) -> list[Mark]:
        """The marks cut to a span. Whatever lies before its end is forgotten."""
        taken = []
        while self._marks and self._marks[0].start_s < end_s:
            mark = self._marks.popleft()
            if min(mark.end_s, end_s) > start_s:
                taken.append(Mark(mark.phase, max(mark.start_s, start_s), min(mark.end_s, end_s)))
            if mark.end_s > end_s:
                self._marks.appendleft(mark._replace(start_s=end_s))
        return taken


class Stream:
    """Endless raw samples. They are the same however the reads are sized."""

    def __init__(
        self, reading: SensorOutput, meta: TraceMeta, rate_hz: float, log: MarkLog
    ) -> None:
        self.meta, self.dtype, self.rate_hz = meta, reading.dtype, rate_hz
        self.position = 0
        self._blocks, self._log = reading.blocks, log
        self._left: NDArray[Any] = np.empty(0, self.dtype)

    def read(self, count: int) -> NDArray[Any]:
        """The next `count` raw samples."""
        samples = np.empty(count, self.dtype)
        done = 0
        while done < count:
            if not len(self._left):
                self._left = next(self._blocks)
            part, self._left = self._left[: count - done], self._left[count - done :]
            samples[done : done + len(part)] = part
            done += len(part)
        self.position += count
        return samples

    def blocks(
        self, duration_s: float = math.inf, block_samples: int = BLOCK_SAMPLES
    ) -> Iterator[NDArray[Any]]:
        left = math.inf if duration_s == math.inf else sample_count(duration_s, self.rate_hz)
        while left > 0:
            count = int(min(block_samples, left))
            left -= count
            yield self.read(count)

    def trace(self, duration_s: float) -> Trace:
        """The next `duration_s`, with its own start time and phases."""
        from_s = self.position / self.rate_hz
        samples = self.read(sample_count(duration_s, self.rate_hz))
        start = self.meta.start and self.meta.start + timedelta(seconds=from_s)
        phases = tuple(self.take_phases(from_s))
        meta = self.meta.model_copy(update={"start": start, "phases": phases})
        return Trace(samples, meta, source=f"simulated {meta.workload or 'bench'}")

    def take_phases(self, from_s: float = 0.0) -> list[Phase]:
        """The phases of the samples read since the last call, in seconds from `from_s`."""
        return [
            Phase(name=name, start_s=round(start_s - from_s, 7), end_s=round(end_s - from_s, 7))
            for name, start_s, end_s in self._log.take(from_s, self.position / self.rate_hz)
        ]


def sample_count(duration_s: float, rate_hz: float) -> int:
    if not 0.5 < duration_s * rate_hz < math.inf:
        raise InputError(
            f"can't record {duration_s:g} s at {rate_hz:g} S/s; "
            f"expected a finite duration of at least one sample ({1 / rate_hz:g} s)"
        )
    return round(duration_s * rate_hz)
