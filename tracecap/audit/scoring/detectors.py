"""A check that work must pass, and what its held-out runs say about honest work."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import betaincinv

from tracecap.audit.declaration import Classes
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.windows import DECIMALS, DISTANCES, Windows
from tracecap.classifiers.model import Model
from tracecap.types import Doubles

EpisodeKind = Literal["training", "undeclared"]


@dataclass(frozen=True, eq=False)
class Check:
    """A score is -log(1 - p) of `classes`, or with none, the profile's distance at `scale`."""

    finding: EpisodeKind
    permitted: Classes
    classes: Classes
    threshold: float
    far: float
    """Beyond this, a score raises an alarm at once."""
    peaks: Doubles
    """The highest score of each held-out run."""
    held_out_from: Literal["profile", "model"]
    held_out_s: float
    accuses: bool
    """Whether what it finds is forbidden, and its runs are separate ones."""
    scale: int = 1

    @property
    def key(self) -> str:
        parts = ("+".join(self.permitted), "+".join(self.classes), self.scale, self.accuses)
        return ":".join(map(str, (self.finding, *parts)))

    @property
    def lag_windows(self) -> float:
        """A stretch's score is of the work at its middle, so many windows before."""
        first = POLICY.scales[1]
        return (first - 1) * (self.scale >= first) + (self.scale - 1) / 2 * (self.scale > first)

    def scores(self, windows: Windows) -> Doubles:
        if not self.classes:
            return windows[DISTANCES[self.scale]].astype(np.float64)
        return class_scores(np.sum([windows[label] for label in self.classes], axis=0, dtype=float))

    def shown(self, score: float) -> float:
        """As a probability, or in typical distances."""
        return round(1 - math.exp(-score) if self.classes else score, DECIMALS)

    @property
    def _crossed(self) -> int:
        return int(np.count_nonzero(self.peaks > self.threshold))

    @property
    def predicted_rate(self) -> float:
        """The share of honest work that is expected over the threshold, at most."""
        return (self._crossed + 1) / (len(self.peaks) + 1)

    def rate_bound(self, alpha: float, devices: int, more_runs: int = 0) -> float:
        """Clopper and Pearson's upper bound on that share, which fails with probability `alpha`.

        A profile bounds nothing among so many `devices` that one should have a load it missed.
        """
        runs = len(self.peaks) + more_runs
        below = runs - self._crossed
        if self.held_out_from == "profile" and devices * (self._crossed + 1) > runs:
            return 1.0
        return float(betaincinv(self._crossed + 1, below, 1 - alpha)) if below else 1.0


def class_scores(probabilities: Doubles) -> Doubles:
    """Like log odds near 1. Unlike them, it makes little of 0.001 against 0.01."""
    return np.asarray(-np.log1p(-np.minimum(probabilities, 1 - 10.0**-DECIMALS)))


def typical_of_training(model: Model) -> float:
    """The probability that most of the model's held-out training reached, and at least a half."""
    is_training = np.array([each.meta.label == "training" for each in model.info.references])
    known = [0.0] if model.held_out is None else model.held_out[is_training[model.owners], 0]
    return float(
        np.clip(np.quantile(known, POLICY.most_known_missed), 0.5, POLICY.clearly_training)
    )
