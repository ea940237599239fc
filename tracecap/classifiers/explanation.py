"""Why a model answered as it did, and which class ran when."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracecap.classifiers.examples import present
from tracecap.classifiers.model import Answer, Decision, Model
from tracecap.features.extract import WindowFeatures
from tracecap.trace import LABELS, Label

_FEATURES, _NEIGHBOURS = 5, 3
_WINDOWS = 8
_STAND_INS = 8


@dataclass(frozen=True)
class FeatureEffect:
    feature: str
    value: float
    typical_of_rival: float
    effect: float
    """How far the lead over the rival class falls when this feature is the rival's."""


@dataclass(frozen=True)
class Neighbour:
    name: str
    label: Label | None
    family: str | None
    distance: float


@dataclass(frozen=True)
class Explanation:
    rival: Label
    features: list[FeatureEffect]
    nearest: list[Neighbour]


@dataclass(frozen=True)
class AnswerSpan:
    start_s: float
    end_s: float
    label: Answer


def explain(model: Model, windows: WindowFeatures, decision: Decision) -> Explanation:
    """Swap in each feature from windows of the second most probable class, and see what changes."""
    classes, features = model.info.classes, model.analysis.features
    rival = max(sorted(set(classes) - {decision.top}), key=decision.probabilities.__getitem__)
    sureness = model.window_probabilities(windows)[:, LABELS.index(decision.top)]
    rows = present(windows.values[np.argsort(-sureness, kind="stable")[:_WINDOWS]])
    labels = np.array([reference.meta.label for reference in model.info.references])
    rivals = model.windows.values[labels[model.owners] == rival]
    stand_ins = rivals[np.linspace(0, len(rivals) - 1, _STAND_INS).astype(int)]

    def lead(values: NDArray[np.float32]) -> float:
        shares = model.predictor.probabilities(values).mean(axis=0)
        return float(shares[classes.index(decision.top)] - shares[classes.index(rival)])

    base, effects = lead(rows), []
    for column, name in enumerate(features.names[:: features.frames]):
        span = slice(column * features.frames, (column + 1) * features.frames)
        swapped = np.repeat(rows, _STAND_INS, axis=0)
        swapped[:, span] = np.tile(stand_ins[:, column], len(rows))[:, None]
        value, typical = float(rows[:, span].mean()), float(np.median(rivals[:, column]))
        effects.append(FeatureEffect(name.split("@")[0], value, typical, base - lead(swapped)))
    effects.sort(key=lambda each: -each.effect)
    return Explanation(
        rival, [each for each in effects[:_FEATURES] if each.effect > 0], _nearest(model, rows)
    )


def _nearest(model: Model, rows: NDArray[np.float32]) -> list[Neighbour]:
    vectors = model.analysis.features.descriptors(rows)
    distances = np.sqrt(model.neighbours.squared_distances(vectors))
    firsts = np.flatnonzero(np.diff(model.owners, prepend=-1))
    by_reference = np.minimum.reduceat(distances, firsts, axis=1).mean(axis=0)
    nearest = np.argsort(by_reference, kind="stable")[:_NEIGHBOURS]
    references = [model.info.references[at] for at in nearest]
    return [
        Neighbour(each.name, each.meta.label, each.meta.family, float(distance))
        for each, distance in zip(references, by_reference[nearest], strict=True)
    ]


def timeline(windows: WindowFeatures, decisions: Sequence[Decision]) -> list[AnswerSpan]:
    """Runs of windows with one answer. Overlapping windows meet half way; gaps stay empty."""
    starts_s, ends_s = windows.start_s.copy(), windows.end_s.copy()
    touching = starts_s[1:] <= ends_s[:-1] + 1e-6
    middles_s = ((starts_s[1:] + ends_s[:-1]) / 2)[touching]
    starts_s[1:][touching] = ends_s[:-1][touching] = middles_s
    spans: list[AnswerSpan] = []
    for start_s, end_s, decision in zip(starts_s, ends_s, decisions, strict=True):
        if spans and (spans[-1].label, spans[-1].end_s) == (decision.label, start_s):
            start_s = spans.pop().start_s
        spans.append(AnswerSpan(float(start_s), float(end_s), decision.label))
    return spans
