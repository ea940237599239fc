"""How far a window lies from the windows that a model was fitted on."""

import numpy as np

from tracecap.types import Doubles, Floats, Mask

_ROWS_AT_ONCE, _KNOWN_AT_ONCE = 64, 1024
"""Their products stay in the processor's cache."""


def robust_scaling(vectors: Floats) -> tuple[Doubles, Doubles]:
    """The median of each column of `vectors` (windows, features), and its gain.

    A gain is one over the robust standard deviation, or 0 for a feature that never varies.
    """
    low, median, high = np.percentile(vectors, [16, 50, 84], axis=0)
    spread = np.maximum((high - low) / 2, 0.25 * vectors.std(axis=0, dtype=np.float64))
    varies = np.ptp(vectors, axis=0) > 0
    return median, np.divide(1, spread, out=np.zeros_like(spread), where=varies)


def nearest_distances(vectors: Floats, known: Doubles, weights: Doubles | float) -> Doubles:
    """From each of `vectors` (windows, features) to the nearest of `known`, in bounded memory.

    The squared differences are summed with `weights`: one for all, or (known, features).
    """
    each = np.broadcast_to(weights, known.shape)
    squares, linear = vectors**2, np.c_[vectors, np.ones(len(vectors))]
    both = np.c_[squares, linear]
    least, found = np.full((2, len(vectors)), np.inf)
    for tile in _slices(len(known), _KNOWN_AT_ONCE):
        near, own = known[tile], each[tile]
        factors = np.c_[-2 * own * near, (own * near**2).sum(axis=1)]
        # Where the weights are all alike, a row's own squares don't bear on which is nearest.
        is_alike = (own == own[0]).all()
        terms, factors = (linear, factors) if is_alike else (both, np.c_[own, factors])
        factors = np.ascontiguousarray(factors.T)
        for rows in _slices(len(vectors), _ROWS_AT_ONCE):
            (terms[rows] @ factors).min(axis=1, out=found[rows])
        np.minimum(least, found + squares @ own[0] if is_alike else found, out=least)
    return np.asarray(np.sqrt(np.maximum(least, 0)))


def _slices(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


class Neighbours:
    """Distances in robust standard deviations, compressed so that no one feature decides."""

    def __init__(self, values: Floats) -> None:
        self._median, self._gain = robust_scaling(values)
        self._known = self.scaled(values)

    def scaled(self, values: Floats) -> Doubles:
        return np.asarray(np.arcsinh((values - self._median) * self._gain))

    def squared_distances(self, values: Floats) -> Doubles:
        """From each row of `values` to each known window: the mean square over features."""
        ours, theirs = self._known, self.scaled(values)
        squares = np.vecdot(theirs, theirs)[:, None] + np.vecdot(ours, ours) - 2 * theirs @ ours.T
        return np.asarray(np.maximum(squares, 0) / values.shape[1])

    def nearest(self, values: Floats, among: Mask | slice = slice(None)) -> Doubles:
        return nearest_distances(self.scaled(values), self._known[among], 1 / values.shape[1])
