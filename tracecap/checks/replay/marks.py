"""What the two kinds of replay fingerprint share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.checks.replay.rules import ReplayRules
from tracecap.types import Doubles

SNIPPET_SAMPLES = 32
KEY_BITS = 60
_NEARBY_MARKS = 40


@dataclass(frozen=True)
class Match:
    """Positions in the later recording that repeat the earlier one."""

    start: float
    end: float
    similarity: float
    exact: bool
    """Even the sensor's noise repeats."""


@dataclass(frozen=True, eq=False)
class Marks(ABC):
    """Moments that a recording singles out by its own shape, so a copy singles out the same.

    Each has a position (in steps of the kind's own clock), a snippet of the signal there, and a
    sort key that describes what follows, its most dependable bits first.
    """

    TABLES: ClassVar[int]
    """Each mark has a key in each table, so that one may survive where noise spoils another."""
    KEY_PREFIX_BITS: ClassVar[int]
    """Marks whose keys share this many leading bits may be copies."""
    TOLERANCE: ClassVar[float]
    """How far the lag may vary between the marks of one copy."""
    REACH: ClassVar[float]
    """How far a copy may run on beyond the marks that led to it."""

    positions: Doubles
    snippets: NDArray[np.int8]
    novelty: NDArray[np.float16]
    """One less the correlation of each snippet with the most similar one nearby."""

    @abstractmethod
    def keys(self, table: int) -> NDArray[np.int64]:
        """One for each mark; negative where there is too little to describe."""

    @abstractmethod
    def seconds(self, position: float) -> float:
        """A position's time from the start of the recording."""

    @abstractmethod
    def confirm(
        self, original: Self, lag: float, start: float, end: float, rules: ReplayRules
    ) -> Match | None:
        """The part of `start` to `end` that copies `original` from `lag` earlier, if any does."""


def to_bytes(snippets: Doubles) -> NDArray[np.int8]:
    largest = np.abs(snippets).max(axis=1, keepdims=True, initial=1e-300)
    rounded: NDArray[np.int8] = np.rint(snippets / largest * 127).astype(np.int8)
    return rounded


def unit_rows(rows: NDArray[Any]) -> Doubles:
    values = rows.astype(np.float64)
    scaled: Doubles = values / np.sqrt(np.vecdot(values, values) + 1e-300)[..., None]
    return scaled


def novelty_of(snippets: NDArray[np.int8]) -> NDArray[np.float16]:
    novelty = np.empty(len(snippets), np.float16)
    for start in range(0, len(snippets), _NEARBY_MARKS):
        own = slice(start, start + _NEARBY_MARKS)
        first = max(start - _NEARBY_MARKS, 0)
        units = unit_rows(snippets[first : own.stop + _NEARBY_MARKS])
        alike = units[start - first : own.stop - first] @ units.T
        np.fill_diagonal(alike[:, start - first :], 0)
        novelty[own] = 1 - alike.max(axis=1)
    return novelty


def best_run(scores: Doubles) -> tuple[int, int, float]:
    """The start, stop and sum of the stretch with the highest sum."""
    totals = np.concatenate([[0], scores.cumsum()])
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    return start, stop, float(totals[stop] - totals[start])
