"""Whether something other than the workload gives the label away."""

import math
from collections.abc import Sequence

import numpy as np

from tracecap.classifiers import metrics
from tracecap.classifiers.examples import Example
from tracecap.datasets.splits import Fold
from tracecap.trace import LABELS
from tracecap.types import Indices

ABOVE_CHANCE = 0.1
_INTERVAL_STEP = math.log(1.1)


def confounds(examples: Sequence[Example], folds: Sequence[Fold]) -> dict[str, float]:
    """The macro-F1, on the same folds, of each giveaway that does clearly better than chance."""
    true = metrics.codes_of([example.label for example in examples])
    giveaways: dict[str, Sequence[object]] = {
        "rig": [str(example.meta.rig) for example in examples],
        "logging interval": [round(math.log(each.rate_hz) / _INTERVAL_STEP) for each in examples],
    }
    scores = {name: _score(keys, true, folds) for name, keys in giveaways.items()}
    chance = 1 / len(set(true))
    return {name: score for name, score in scores.items() if score > chance + ABOVE_CHANCE}


def _score(keys: Sequence[object], true: Indices, folds: Sequence[Fold]) -> float:
    """Guess the class in whose training traces the key is most common."""
    codes = np.unique(np.array(keys), return_inverse=True)[1]
    matrix = np.zeros((len(LABELS), len(LABELS)))
    for fold in folds:
        counts = np.zeros((codes.max() + 1, len(LABELS)))
        np.add.at(counts, (codes[fold.train], true[fold.train]), 1)
        guesses = (counts / np.maximum(counts.sum(axis=0), 1)).argmax(axis=1)
        matrix += metrics.confusion(true[fold.test], guesses[codes[fold.test]])
    return float(metrics.macro_f1(matrix))
