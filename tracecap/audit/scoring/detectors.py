"""A check that a window must pass, and the held-out runs from which it takes its threshold."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import Classes
from tracecap.audit.scoring.activity import Activity, is_working
from tracecap.audit.scoring.calibration import HeldOut
from tracecap.audit.scoring.windows import DECIMALS, Windows
from tracecap.types import Doubles

EpisodeKind = Literal["training", "undeclared"]

_SMALLEST = 10.0**-DECIMALS


@dataclass(frozen=True, eq=False)
class Check:
    """A score is -log(1 - p) of `classes`, or with none, the log of the profile's distance."""

    finding: EpisodeKind
    permitted: Classes
    classes: Classes
    held_out: HeldOut
    held_out_from: Literal["profile", "model"]
    lowest: float
    highest: float
    threshold: float = math.inf

    @property
    def key(self) -> str:
        return f"{self.finding}:{'+'.join(self.permitted)}"

    def with_p_value(self, p_value: float) -> "Check":
        """With its threshold where one honest run in 1 / `p_value` would cross, if in range."""
        return replace(self, threshold=self.held_out.threshold(p_value, self.lowest, self.highest))

    def scores(self, windows: Windows) -> Doubles:
        if not self.classes:
            return np.asarray(np.log(np.maximum(windows["distance"].astype(float), _SMALLEST)))
        return class_scores(np.sum([windows[label] for label in self.classes], axis=0, dtype=float))

    def judges(self, windows: Windows) -> NDArray[np.bool_]:
        """Starting and stopping is unlike steady work, but is no excuse for training."""
        activity = windows["activity"]
        return is_working(activity) if self.finding == "training" else activity == Activity.BUSY

    def shown(self, score: float) -> float:
        """As a probability, or in typical distances."""
        return round(1 - math.exp(-score) if self.classes else math.exp(score), DECIMALS)


def class_scores(probabilities: Doubles) -> Doubles:
    """Like log odds near 1. Unlike them, it makes little of 0.001 against 0.01."""
    return np.asarray(-np.log1p(-np.minimum(probabilities, 1 - _SMALLEST)))
