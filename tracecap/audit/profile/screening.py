"""Scoring enrolled runs against each other, and finding training that was planted among them.

A few planted windows would make training look like the declared work, or lift the threshold
above it. So a suspect run is kept out of the profile and of its thresholds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.policy import POLICY
from tracecap.audit.profile.distance import Distance, FeatureVectors, thinning
from tracecap.classifiers.model import Model
from tracecap.classifiers.novelty import ROWS_AT_ONCE
from tracecap.errors import InputError
from tracecap.features.extract import WindowFeatures
from tracecap.trace import LABELS
from tracecap.types import Doubles

FOLDS = 10
LIKELY_TRAINING = 0.5
MOST_SET_ASIDE = 1 / 3
_FEWEST_TO_COMPARE = 5
_WITNESS_SHARE = 0.2
"""A window is ordinary only if this share of the runs has one like it."""
_OUTLIER_RATIO = 2.0


@dataclass(frozen=True)
class Runs:
    """Windows, sorted by the run that owns them. Only `judged` ones count towards its peak."""

    vectors: FeatureVectors
    owners: NDArray[np.intp]
    judged: NDArray[np.bool_]

    def __len__(self) -> int:
        return int(self.owners[-1]) + 1

    def peaks(self, scores: Doubles) -> Doubles:
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        return np.maximum.reduceat(np.where(self.judged, scores, -np.inf), firsts)


def _folds(
    runs: Runs, kept: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.intp], Distance, NDArray[np.intp]]]:
    """Held-out rows, the windows of the other kept runs (with their own scaling), and whose."""
    folds = np.where(kept, (kept.cumsum() - 1) % FOLDS, FOLDS)[runs.owners]
    for fold in np.unique(folds):
        known = np.flatnonzero((folds != fold) & kept[runs.owners])
        known = known[thinning(len(known), POLICY)]
        yield (
            np.flatnonzero(folds == fold),
            Distance(runs.vectors[known], POLICY),
            runs.owners[known],
        )


def held_out_distances(runs: Runs, kept: NDArray[np.bool_]) -> Doubles:
    distances = np.empty(len(runs.owners))
    for rows, known, _ in _folds(runs, kept):
        distances[rows] = known.nearest(runs.vectors[rows])
    return distances


def _isolation(runs: Runs) -> Doubles:
    """The distance within which several runs have a window, so no plant vouches for another."""
    distances = np.empty(len(runs.owners))
    for rows, known, owners in _folds(runs, np.ones(len(runs), bool)):
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        rank = int(_WITNESS_SHARE * len(firsts))
        for some in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1):
            squares = known.squared_distances(runs.vectors[some])
            by_run = np.sqrt(np.maximum(np.minimum.reduceat(squares, firsts, axis=1), 0))
            distances[some] = np.partition(by_run, rank, axis=1)[:, rank]
    return distances


def _sustained(flags: NDArray[np.bool_]) -> bool:
    """Whether the audit's own rule would raise an alarm on these."""
    return bool(np.convolve(flags, np.ones(POLICY.voters)).max() >= min(POLICY.votes, len(flags)))


def screen(runs: Runs, windows: WindowFeatures, model: Model | None) -> list[str | None]:
    """For each run, why it must be set aside, if it must."""
    reasons: list[str | None] = [None] * len(runs)
    if len(runs) >= _FEWEST_TO_COMPARE:
        isolation = _isolation(runs)
        peaks = runs.peaks(isolation)
        for run in np.flatnonzero(peaks > _OUTLIER_RATIO * np.quantile(peaks, 2 / 3)):
            at = np.argmax(np.where((runs.owners == run) & runs.judged, isolation, -1))
            reasons[run] = f"is unlike the other runs at {windows.start_s[at]:.0f} s"
    if model:
        training = model.window_probabilities(windows)[:, LABELS.index("training")]
        for run in np.unique(runs.owners[training >= LIKELY_TRAINING]):
            own = runs.owners == run
            if _sustained(training[own] >= LIKELY_TRAINING):
                at = np.argmax(np.where(own, training, -1))
                reasons[run] = f"looks like training at {windows.start_s[at]:.0f} s"
    suspects = [reason for reason in reasons if reason]
    if len(suspects) > MOST_SET_ASIDE * len(runs):
        raise InputError(
            f"{len(suspects)} of the {len(runs)} runs look like training, or unlike the rest (one "
            f"{suspects[0]}); expected the declared work alone. Look at them with `tracecap "
            "classify`; if they are honest, fit the model with such work in its corpus"
        )
    return reasons
