"""How far a window lies from the nearest window of the declared work."""

import numpy as np
from numpy.typing import NDArray

from tracecap.classifiers.examples import present
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures
from tracecap.types import Doubles

MOST_COMPARED = 20_000
ROWS_AT_ONCE = 256
_COMPRESSED_BEYOND = 3.0
"""Robust standard deviations. Further out, no one feature may decide."""
_LEVEL_STEP = 0.15
"""A load this far (in its logarithm) outside the enrolled range adds one unit of distance."""
_FINEST_RIPPLE = 1e-3

FeatureVectors = NDArray[np.float32]


def places(windows: WindowFeatures, descriptors: FeatureVectors, by_level: bool) -> FeatureVectors:
    """Features may ignore gain, to carry between rigs. A profile has one rig, so adds the load."""
    load = np.abs(windows.mean) if by_level else windows.rms
    levels = np.log(np.array([windows.rms + _FINEST_RIPPLE * load, load]) + 1e-30)
    return np.column_stack([descriptors, *levels]).astype(np.float32)


def places_of(windows: WindowFeatures, analysis: Analysis, by_level: bool) -> FeatureVectors:
    return places(windows, analysis.features.descriptors(present(windows.values)), by_level)


def thinning(count: int) -> slice:
    """Neighbouring windows overlap, so a long enrolment loses little by skipping some."""
    return slice(None, None, -(-count // MOST_COMPARED))


class Resemblance:
    """A Mahalanobis distance: features that move together in the declared work must go on doing so.

    The covariance is shrunk as far as the windows are too few to estimate it.
    """

    def __init__(self, known: FeatureVectors) -> None:
        values = known.astype(np.float64)
        count, width = values.shape
        low, self._centre, high = np.percentile(values, [16, 50, 84], axis=0)
        spread = np.maximum((high - low) / 2, 0.25 * values.std(axis=0))
        self._gain = np.divide(1, spread, out=np.zeros(width), where=np.ptp(values, axis=0) > 0)
        self._load_range = values[:, -1].min(), values[:, -1].max()
        scaled = self._scaled(values)
        variances, axes = np.linalg.eigh(np.cov(scaled.T, bias=True))
        shrinkage = max(width / count, 0.01)
        variances = (np.maximum(variances, 0) + shrinkage) / (1 + shrinkage)
        self._whitening = axes / np.sqrt(variances * width)
        self._known = scaled @ self._whitening
        self._squares = np.vecdot(self._known, self._known)

    def _scaled(self, values: Doubles) -> Doubles:
        scaled = (values - self._centre) * self._gain
        return np.asarray(_COMPRESSED_BEYOND * np.arcsinh(scaled / _COMPRESSED_BEYOND))

    def squared_distances(self, found: FeatureVectors) -> Doubles:
        """From each of `found` to each known window."""
        values = found.astype(np.float64)
        placed = self._scaled(values) @ self._whitening
        # Compression would let three times the power pass for one odd feature among many.
        outside = (values[:, -1] - values[:, -1].clip(*self._load_range)) / _LEVEL_STEP
        squares = (-2 * placed) @ self._known.T
        squares += self._squares
        squares += (np.vecdot(placed, placed) + outside**2)[:, None]
        return np.asarray(squares)

    def nearest(self, found: FeatureVectors) -> Doubles:
        batches = (found[at : at + ROWS_AT_ONCE] for at in range(0, len(found), ROWS_AT_ONCE))
        least = np.concatenate([self.squared_distances(batch).min(axis=1) for batch in batches])
        return np.asarray(np.sqrt(np.maximum(least, 0)))
