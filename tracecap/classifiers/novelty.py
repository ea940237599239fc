"""How far a window lies from the windows that a model was fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tracecap.types import Doubles

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Neighbours:
    """Distances in robust standard deviations, compressed so that no one feature decides."""

    values: NDArray[np.float32]

    @cached_property
    def _scaling(self) -> tuple[Doubles, Doubles]:
        low, median, high = np.percentile(self.values, [16, 50, 84], axis=0)
        spread = np.maximum((high - low) / 2, 0.25 * self.values.std(axis=0, dtype=np.float64))
        varies = np.ptp(self.values, axis=0) > 0
        return median, np.divide(1, spread, out=np.zeros_like(spread), where=varies)

    def place(self, values: NDArray[np.float32]) -> Doubles:
        median, gain = self._scaling
        return np.asarray(np.arcsinh((values - median) * gain))

    @cached_property
    def _placed(self) -> Doubles:
        return self.place(self.values)

    def distances(self, values: NDArray[np.float32]) -> Doubles:
        """From each row of `values` to each known window: the RMS over features."""
        ours, theirs = self._placed, self.place(values)
        squares = np.vecdot(theirs, theirs)[:, None] + np.vecdot(ours, ours) - 2 * theirs @ ours.T
        return np.asarray(np.sqrt(np.maximum(squares, 0) / values.shape[1]))

    def nearest(self, values: NDArray[np.float32]) -> Doubles:
        batches = (values[at : at + _ROWS_AT_ONCE] for at in range(0, len(values), _ROWS_AT_ONCE))
        return np.concatenate([self.distances(batch).min(axis=1) for batch in batches])
