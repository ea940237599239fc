"""Draining a PicoScope's stream in a thread, and accounting for every sample that is lost."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.capture.instrument import InstrumentError

BUFFER_BYTES = 128 << 20
LATE_S = 0.1
SETTLE_S = 1.0
CLOCK_DRIFT = 2e-4


@dataclass(frozen=True)
class LostSamples:
    count: int
    reason: str


Delivery = list[NDArray[Any]] | LostSamples
"""Equally long samples of every channel, or a stretch that is missing from all."""


class LossDetector:
    """The driver doesn't report lost samples, so their count is checked against the host's clock.

    Samples that arrive late are held back. If the stream then catches up, they were only delayed.
    If it stays behind, the difference was lost just before them.
    """

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._count = 0
        self._usual_lag_s = self._least_lag_s = math.inf
        self._last_s = self._improved_s = 0.0
        self._held: list[Delivery] = []

    def add(self, samples: list[NDArray[Any]], arrived_s: float) -> list[Delivery]:
        self._count += len(samples[0])
        lag_s = arrived_s - self._count / self._rate_hz
        drift_s, self._last_s = CLOCK_DRIFT * (arrived_s - self._last_s), arrived_s
        self._usual_lag_s = min(self._usual_lag_s + drift_s, lag_s)
        self._held.append(samples)
        if lag_s - self._usual_lag_s > LATE_S:
            if lag_s < self._least_lag_s - LATE_S / 10:
                self._least_lag_s, self._improved_s = lag_s, arrived_s
            if arrived_s - self._improved_s < SETTLE_S:
                return []
            lost = round((min(lag_s, self._least_lag_s) - self._usual_lag_s) * self._rate_hz)
            self._count += lost
            self._held.insert(0, LostSamples(lost, "overrun between the scope and the computer"))
        released, self._held, self._least_lag_s = self._held, [], math.inf
        return released


class Pump:
    """Keeps reading while its consumer is busy. Past `BUFFER_BYTES`, samples count as lost."""

    def __init__(
        self, chunks: Iterable[list[NDArray[Any]]], rate_hz: float, request_stop: Callable[[], None]
    ) -> None:
        self._waiting: deque[Delivery | Exception] = deque()
        self._waiting_bytes = 0
        self._news = threading.Condition()
        self._request_stop = request_stop
        self._thread = threading.Thread(target=self._run, args=(chunks, rate_hz), daemon=True)
        self._thread.start()

    def _run(self, chunks: Iterable[list[NDArray[Any]]], rate_hz: float) -> None:
        detector = LossDetector(rate_hz)
        try:
            for samples in _in_step(chunks):
                for chunk in detector.add(samples, time.monotonic()):
                    self._put(chunk)
            self._put(InstrumentError("the PicoScope ended its stream"))
        except Exception as error:  # raised again in the consumer's thread
            self._put(error)

    def _put(self, item: Delivery | Exception) -> None:
        with self._news:
            if self._waiting_bytes + _size(item) > BUFFER_BYTES and isinstance(item, list):
                item = LostSamples(len(item[0]), "overrun: the computer could not keep up")
            last = self._waiting[-1] if self._waiting else None
            if isinstance(item, LostSamples) and isinstance(last, LostSamples):
                self._waiting.pop()
                item = LostSamples(last.count + item.count, last.reason)
            self._waiting.append(item)
            self._waiting_bytes += _size(item)
            self._news.notify()

    def get(self, timeout_s: float) -> Delivery:
        with self._news:
            if not self._news.wait_for(lambda: self._waiting, timeout_s + SETTLE_S):
                raise InstrumentError(
                    f"timed out: the PicoScope sent no samples for {timeout_s:g} s; "
                    "check its USB cable and power supply"
                )
            item = self._waiting.popleft()
            self._waiting_bytes -= _size(item)
        if isinstance(item, Exception):
            raise item
        return item

    def stop(self, timeout_s: float) -> None:
        self._request_stop()
        self._thread.join(timeout_s)


def _size(item: Delivery | Exception) -> int:
    return sum(each.nbytes for each in item) if isinstance(item, list) else 0


def _in_step(chunks: Iterable[list[NDArray[Any]]]) -> Iterator[list[NDArray[Any]]]:
    """One poll may bring more samples of one channel than of another."""
    ahead: list[NDArray[Any]] = []
    for samples in chunks:
        if any(map(len, ahead)):
            samples = [np.concatenate(pair) for pair in zip(ahead, samples, strict=True)]
        count = min(map(len, samples))
        ahead = [each[count:] for each in samples]
        if count:
            yield [each[:count] for each in samples]
