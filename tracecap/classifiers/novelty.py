"""How far a window lies from the windows that a model was fitted on."""

import numpy as np

from tracecap.types import Doubles, Floats, Mask

_TILE = (128, 512)
"""So many rows and known vectors at a time leave their products in the processor's cache."""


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
    terms = [vectors, np.ones((len(vectors), 1))]
    factors = [-2 * weights * known, (weights * known**2).sum(axis=1, keepdims=True)]
    if np.ndim(weights):
        terms, factors = [vectors**2, *terms], [weights, *factors]
    else:
        terms.append(np.vecdot(vectors, vectors)[:, None])
        factors.append(np.full((len(known), 1), weights))
    rows, columns = np.hstack(terms), np.hstack(factors)
    least, (height, width) = np.full(len(rows), np.inf), _TILE
    for first in range(0, len(columns), width):
        tile = np.ascontiguousarray(columns[first : first + width].T)
        for at in range(0, len(rows), height):
            own = least[at : at + height]
            np.minimum(own, (rows[at : at + height] @ tile).min(axis=1), out=own)
    return np.asarray(np.sqrt(np.maximum(least, 0)))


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
