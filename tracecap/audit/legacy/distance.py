"""How far a window lies from the nearest window of the declared work."""

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.legacy.policy import FIRST
from tracecap.classifiers.examples import present
from tracecap.classifiers.novelty import nearest_distances, robust_scaling
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures
from tracecap.types import Doubles

FeatureVectors = NDArray[np.float32]


def feature_vectors(
    windows: WindowFeatures, descriptors: FeatureVectors, by_level: bool
) -> FeatureVectors:
    """Features may ignore gain, to carry between rigs. A profile has one rig, so adds the load."""
    load = np.abs(windows.mean) if by_level else windows.rms
    levels = np.log(np.array([windows.rms + FIRST.finest_ripple * load, load]) + 1e-30)
    return np.column_stack([descriptors, *levels]).astype(np.float32)


def feature_vectors_of(
    windows: WindowFeatures, analysis: Analysis, by_level: bool
) -> FeatureVectors:
    return feature_vectors(
        windows, analysis.features.descriptors(present(windows.values)), by_level
    )


def thinning(count: int) -> slice:
    """Neighbouring windows overlap, so a long enrolment loses little by skipping some."""
    return slice(None, None, -(-count // FIRST.most_compared))


class Distance:
    """A Mahalanobis distance: features that move together in the declared work must go on doing so.

    The covariance is shrunk as far as the windows are too few to estimate it.
    """

    def __init__(self, known: FeatureVectors) -> None:
        values = known.astype(np.float64)
        count, width = values.shape
        self._centre, self._gain = robust_scaling(values)
        self._load_range = values[:, -1].min(), values[:, -1].max()
        scaled = self._scaled(values)
        variances, axes = np.linalg.eigh(np.cov(scaled.T, bias=True))
        shrinkage = max(width / count, FIRST.least_shrinkage)
        variances = (np.maximum(variances, 0) + shrinkage) / (1 + shrinkage)
        self._whitening = axes / np.sqrt(variances * width)
        self._known = scaled @ self._whitening

    def _scaled(self, values: Doubles) -> Doubles:
        scaled = (values - self._centre) * self._gain
        beyond = FIRST.compressed_beyond
        return np.asarray(beyond * np.arcsinh(scaled / beyond))

    def nearest(self, found: FeatureVectors) -> Doubles:
        values = found.astype(np.float64)
        placed = self._scaled(values) @ self._whitening
        # Compression would let three times the power pass for one odd feature among many.
        outside = (values[:, -1] - values[:, -1].clip(*self._load_range)) / FIRST.level_step
        return np.asarray(np.hypot(nearest_distances(placed, self._known, 1.0), outside))
