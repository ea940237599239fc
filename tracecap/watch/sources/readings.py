"""What a source of live readings gives."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tracecap.trace import TraceMeta


@dataclass(frozen=True, eq=False)
class Readings:
    """Unbroken raw samples of one GPU. They are placed by `first`, their index, or by `times_s`.

    Both count from `meta.start`. Every other time in this package is in Unix seconds.
    """

    meta: TraceMeta
    samples: NDArray[Any]
    first: int = 0
    times_s: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def zero_s(self) -> float:
        assert self.meta.start
        return self.meta.start.timestamp()

    @property
    def start_s(self) -> float:
        if self.times_s is not None:
            return self.zero_s + float(self.times_s[0])
        return self.zero_s + self.first / self._rate_hz

    @property
    def end_s(self) -> float:
        if self.times_s is not None:
            return self.zero_s + float(self.times_s[-1])
        return self.zero_s + (self.first + len(self)) / self._rate_hz

    @property
    def _rate_hz(self) -> float:
        assert self.meta.rate_hz
        return self.meta.rate_hz

    def part(self, start: int, stop: int | None = None) -> "Readings":
        times_s = None if self.times_s is None else self.times_s[start:stop]
        return replace(
            self, samples=self.samples[start:stop], first=self.first + start, times_s=times_s
        )

    def split(self, at_s: float) -> tuple["Readings", "Readings"]:
        """Those before `at_s`, and the rest."""
        if self.times_s is not None:
            count = int(np.searchsorted(self.times_s, at_s - self.zero_s))
        else:
            count = max(round((at_s - self.zero_s) * self._rate_hz) - self.first, 0)
        return self.part(0, count), self.part(count)


@dataclass(frozen=True)
class Lost:
    """Time for which the source knows that it has no readings."""

    meta: TraceMeta
    start_s: float
    end_s: float
    reason: str


@dataclass(frozen=True)
class Misdated:
    """Rows that were left out, since the source's clock went on from an earlier time."""

    rows: int
    latest_s: float


Batch = Sequence[Readings | Lost | Misdated]
"""An empty one says that the source has nothing more for now."""


class LiveSource(Protocol):
    name: str

    def read(self) -> Generator[Batch, None, None]:
        """Connect, and give a batch every few seconds at least.

        After an `InstrumentError` it is called again.
        """


def from_unix(unix_s: float) -> datetime:
    return datetime.fromtimestamp(unix_s, UTC)
