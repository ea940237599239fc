"""How far a stretch of work lies from the nearest stretch of any enrolled run.

Each run is its own reference, with its own spread, so enrolling other work blurs none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracecap.audit.policy import POLICY
from tracecap.classifiers.examples import present
from tracecap.classifiers.novelty import nearest_distances, robust_scaling
from tracecap.features.extract import WindowFeatures
from tracecap.features.sets import series
from tracecap.types import Doubles, Floats, Indices, Mask


def with_load(descriptors: Floats, windows: WindowFeatures, by_level: bool) -> Floats:
    """A model's features may ignore gain, to carry between rigs. A profile has one rig."""
    load = np.abs(windows.mean) if by_level else windows.rms
    levels = np.log(np.array([windows.rms + POLICY.finest_ripple * load, load]) + 1e-30)
    return np.column_stack([present(descriptors.astype(np.float32)), *levels]).astype(np.float32)


def sustained(scores: Floats) -> Doubles:
    """The median of each window and its neighbours, so that no lone window decides."""
    if len(scores) < 3:
        return np.broadcast_to(scores.min(axis=0), scores.shape).astype(np.float64)
    low, high = np.minimum(scores[:-2], scores[2:]), np.maximum(scores[:-2], scores[2:])
    medians = scores[1:-1].clip(low, high)
    return np.concatenate([medians[:1], medians, medians[-1:]], dtype=np.float64)


def windows_in(scale: int) -> int:
    """How many overlapping windows make a stretch that is `scale` windows long."""
    return (scale - 1) * POLICY.hops_per_window + 1


@dataclass
class Recent:
    """What stretches carry from one recording into the next."""

    vectors: list[list[float]] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


class References:
    """`vectors` is (windows, features), sorted by `owners`, the run of each.

    `comparable` features are logarithms, and the first is the level. Otherwise they are first
    scaled, their tails are compressed, and they are whitened, so that those which move together
    must go on doing so.
    Distances are the RMS over features, each in the spread of the reference's run. Only the runs
    `fitted` shape the scaling.
    """

    def __init__(self, vectors: Floats, owners: Indices, comparable: bool, fitted: Mask) -> None:
        known = vectors[fitted[owners]]
        self._scaling = None if comparable else robust_scaling(known)
        self._whitening = np.eye(vectors.shape[1])
        if not comparable:
            variances, axes = np.linalg.eigh(np.cov(self.scaled(known).T, bias=True))
            # Shrunk as far as the windows are too few to estimate it.
            shrinkage = known.shape[1] / len(known)
            self._whitening = (axes / np.sqrt(np.maximum(variances, 0) + shrinkage)) @ axes.T
        self._runs = np.split(self.scaled(vectors), np.flatnonzero(np.diff(owners)) + 1)
        counts = np.array([len(run) for run in self._runs])[:, None]
        own = np.array([run.var(axis=0) for run in self._runs])
        # A short run says little about its spread, and borrows that of the rest.
        pooled, borrowed = (
            (counts * own)[fitted].sum(axis=0) / counts[fitted].sum(),
            POLICY.borrowed_windows,
        )
        variances = (counts * own + borrowed * pooled) / (counts + borrowed)
        self._weights = 1 / (variances + POLICY.least_spread**2) / vectors.shape[1]
        self._stretches: dict[int, tuple[Doubles, Indices]] = {}

    def __len__(self) -> int:
        return len(self._runs)

    @cached_property
    def scales(self) -> list[int]:
        """Those that most runs are long enough for."""
        typical = np.median([len(run) for run in self._runs])
        return [scale for scale in POLICY.scales if windows_in(scale) <= typical]

    def scaled(self, vectors: Floats) -> Doubles:
        if self._scaling is None:
            return vectors.astype(np.float64)
        (centre, gain), beyond = self._scaling, POLICY.compressed_beyond
        return np.asarray(beyond * np.arcsinh((vectors - centre) * gain / beyond) @ self._whitening)

    def nearest(self, scaled: Floats, scale: int, among: Mask) -> Doubles:
        """From each of `scaled` to the nearest stretch of the runs `among`."""
        if not len(scaled):
            return np.empty(0)
        if scale not in self._stretches:
            self._stretches[scale] = self._known(windows_in(scale))
        known, owners = self._stretches[scale]
        known, owners = known[among[owners]], owners[among[owners]]
        distances = nearest_distances(scaled, known, self._weights[owners])
        if self._scaling is not None:
            return distances
        # More power than any enrolled work must not pass for one odd feature among many.
        above = np.maximum(scaled[:, 0] - known[:, 0].max(), 0)
        return np.asarray(np.hypot(distances, above / POLICY.level_step))

    def squares_from(self, vector: Floats) -> Doubles:
        """From one window's unscaled features to each enrolled window, the squared distance."""
        scaled, runs = self.scaled(vector[None]), zip(self._runs, self._weights, strict=True)
        return np.concatenate([(run - scaled) ** 2 @ weights for run, weights in runs])

    def _known(self, count: int) -> tuple[Doubles, Indices]:
        """A run that is too short gives stretches of half its length."""
        means = [
            _running(np.mean, r, count if len(r) >= count else -(-len(r) // 2)) for r in self._runs
        ]
        step = -(-sum(map(len, means)) // POLICY.most_compared)
        owners = np.repeat(np.arange(len(means)), [len(each[::step]) for each in means])
        return np.concatenate([each[::step] for each in means]), owners

    def over_stretches(self, scaled: Doubles, among: Mask, recent: Recent) -> list[Doubles]:
        """Each window's score at each longer scale; 0 until there has been enough work.

        At the first, features are averaged over a stretch. The score is the least distance among
        the stretches that hold one earlier window, so a change from one enrolled load to another
        is no departure. The scales beyond take its median. `recent` is brought up to date.
        """
        if not (counts := [windows_in(scale) for scale in self.scales[1:]]):
            return []
        vectors = np.concatenate([np.reshape(recent.vectors, (-1, scaled.shape[1])), scaled])
        means = _running(np.mean, vectors, counts[0])
        distances = np.r_[recent.distances, self.nearest(means, self.scales[1], among)]
        least = _running(np.min, distances, counts[0])
        scores = np.r_[recent.scores, least]
        found = [least, *(_running(_median, scores, count) for count in counts[1:])]
        recent.vectors = vectors[1 - counts[0] :].tolist()
        recent.distances = distances[1 - counts[0] :].tolist()
        recent.scores = scores[1 - counts[-1] :].tolist()
        return [np.r_[np.zeros(len(scaled)), each][-len(scaled) :] for each in found]

    def held_out(self, run: int, among: Mask) -> list[Doubles]:
        """One run's scores against the others, at each scale. A short one gives what it has."""
        scaled, others = self._runs[run], among & (np.arange(len(self)) != run)
        found = [sustained(self.nearest(scaled, 1, others))]
        for scores in self.over_stretches(scaled, others, Recent()):
            if scores.any():
                found.append(scores[scores > 0])
            elif len(found) > 1:
                found.append(np.median(found[1], keepdims=True))
            else:
                means = _running(np.mean, scaled, min(windows_in(self.scales[1]), len(scaled)))
                found.append(self.nearest(means, self.scales[1], others).min(keepdims=True))
        return found


def _median(values: Doubles, axis: int) -> Doubles:
    return series.median(np.moveaxis(values, axis, -1))


def _running(reduce: Callable[..., Doubles], values: Doubles, count: int) -> Doubles:
    if len(values) < count:
        return values[:0]
    return reduce(sliding_window_view(values, count, axis=0), axis=-1)
