"""The classifiers that a user can name, and the forms in which fitted ones are stored."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.arrayfile import Arrays
from tracecap.errors import InputError, unknown_name
from tracecap.features.analysis import Analysis, Described, choose_analysis, is_telemetry_rate
from tracecap.features.sets.registry import WITH_DIPS
from tracecap.types import Doubles

Settings = dict[str, Any]


class Predictor(Protocol):
    """A fitted classifier, as plain arrays. `load` raises ValueError if they make no sense."""

    kind: ClassVar[str]

    @classmethod
    def load(cls, arrays: Arrays, features: int, classes: int) -> Self: ...

    def arrays(self) -> Arrays: ...

    def probabilities(self, values: NDArray[np.float32]) -> Doubles: ...


@dataclass(frozen=True)
class Classifier:
    estimator: str
    """Its import path, so that scikit-learn and torch load only when they are needed."""
    waveform_set: str
    telemetry_set: str
    candidates: tuple[Settings, ...] = ({},)
    """Settings to choose among, on folds of the training data."""
    quick: Settings | None = None
    """Cheaper settings for the fits on those folds."""
    by_trace: bool = True
    """Whether each trace weighs the same, however many windows it has."""
    cautious: bool = True
    """Whether training is made harder to call if held-out false positives are too many."""
    fixed: Settings = field(default_factory=dict)
    """Arguments of the estimator that are not settings."""

    def build(self, seed: int, settings: Settings) -> Any:
        return pkgutil.resolve_name(self.estimator)(random_state=seed, **self.fixed, **settings)


CLASSIFIERS = {
    "paper": Classifier(
        "tracecap.classifiers.learners.estimators:PaperForest",
        "paper",
        "telemetry",
        quick={"trees": 25},
        by_trace=False,
        cautious=False,
    ),
    "ensemble": Classifier(
        "tracecap.classifiers.learners.estimators:TreeEnsemble",
        "mechanism",
        "telemetry-mechanism",
        candidates=({"features_per_split": 13}, {"features_per_split": 6}),
        quick={"trees": 40},
    ),
    "network": Classifier(
        "tracecap.classifiers.learners.network:SpectrogramNetwork",
        "spectrogram",
        "telemetry-spectrogram",
        quick={"epochs": 10},
    ),
}
DEFAULT = "ensemble"
WITH_RESCUE = "+rescue"
"""After a classifier's name, this adds the rescue rule."""

_PREDICTORS = {
    "forest": "tracecap.classifiers.learners.trees:Forest",
    "network": "tracecap.classifiers.learners.network:Network",
    "two_stage": "tracecap.classifiers.learners.trees:TwoStage",
    "rescued": "tracecap.classifiers.learners.rescue:Rescued",
}


def classifier(name: str) -> Classifier:
    if name.endswith(WITH_RESCUE) and (base := name.removesuffix(WITH_RESCUE)) in CLASSIFIERS:
        return replace(
            CLASSIFIERS[base],
            estimator="tracecap.classifiers.learners.rescue:WithRescue",
            waveform_set=CLASSIFIERS[base].waveform_set + WITH_DIPS,
            fixed={"base": base},
        )
    if name not in CLASSIFIERS:
        raise unknown_name("classifier", name, CLASSIFIERS)
    return CLASSIFIERS[name]


def predictor_type(kind: str) -> type[Predictor]:
    if kind not in _PREDICTORS:
        raise ValueError(f"it holds a {kind!r} classifier, which this release does not know")
    return pkgutil.resolve_name(_PREDICTORS[kind])  # type: ignore[no-any-return]


def analysis_for(
    traces: Sequence[Described],
    name: str,
    rate_hz: float | None = None,
    window_s: float | None = None,
) -> Analysis:
    """How classifier `name` analyses these traces."""
    chosen = classifier(name)
    slow = is_telemetry_rate(traces, rate_hz)
    if slow and name.endswith(WITH_RESCUE):
        raise InputError(
            "these traces are slow logs of power, and the rescue rule needs a probe's or a "
            "meter's waveform to see dips of a few milliseconds; fit without the rule"
        )
    features = chosen.telemetry_set if slow else chosen.waveform_set
    return choose_analysis(traces, features, rate_hz, window_s)
