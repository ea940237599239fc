"""The classifiers that a user can name, and the forms in which fitted ones are stored."""

import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.arrayfile import Arrays
from tracecap.errors import InputError, unknown_name
from tracecap.features.analysis import Analysis, Described, analysis_of, is_telemetry_rate
from tracecap.features.sets import dips
from tracecap.features.sets.registry import FEATURE_SETS, WITH_DIPS
from tracecap.plugins import UserCode, find, name_of, running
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
        arguments = {"random_state": seed, **self.fixed, **settings}
        return pkgutil.resolve_name(self.estimator)(**arguments)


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

NEEDS_CODE = "own"
"""The kind of predictor that works only with a user's code."""

_ADAPTED = "tracecap.classifiers.learners.own:Adapted"
_PREDICTORS = {
    NEEDS_CODE: "tracecap.classifiers.learners.own:Own",
    "dense": "tracecap.classifiers.learners.dense:Dense",
    "forest": "tracecap.classifiers.learners.trees:Forest",
    "network": "tracecap.classifiers.learners.network:Network",
    "two_stage": "tracecap.classifiers.learners.trees:TwoStage",
    "rescued": "tracecap.classifiers.learners.rescue:Rescued",
}


def choose(given: object) -> tuple[str, UserCode | None]:
    """The name of the classifier that a user gave, and its code unless it is built in."""
    if not isinstance(given, str):
        code = UserCode.of("classifiers", given)
        return code.name, code
    base = given.removesuffix(WITH_RESCUE)
    is_built_in = find("classifiers", base, CLASSIFIERS) is None
    return given, None if is_built_in else UserCode("classifiers", base)


def classifier(name: str, own: UserCode | None = None) -> Classifier:
    """Files give these names, so a plug-in is never looked up here. It comes as `own`."""
    base = name.removesuffix(WITH_RESCUE)
    if own is None and base not in CLASSIFIERS:
        raise unknown_name("classifier", name, CLASSIFIERS)
    chosen = _users(own) if own else CLASSIFIERS[base]
    if base == name:
        return chosen
    estimator = "tracecap.classifiers.learners.rescue:WithRescue"
    return replace(chosen, estimator=estimator, fixed={"base": chosen})


def _users(code: UserCode) -> Classifier:
    """One of our estimators is fitted as under its built-in name, and any other as the default."""
    estimator = new_estimator(code)
    for ours in CLASSIFIERS.values():
        if ours.estimator == f"{type(estimator).__module__}:{type(estimator).__name__}":
            if estimator.get_params() == type(estimator)().get_params():
                return ours
            return replace(ours, candidates=({},), quick=None, fixed=estimator.get_params())
    usual = CLASSIFIERS[DEFAULT]
    return replace(usual, estimator=_ADAPTED, candidates=({},), quick=None, fixed={"code": code})


def new_estimator(code: UserCode) -> Any:
    """An unfitted copy of a user's estimator, or what their class or function makes."""
    from sklearn.base import clone

    found = code.load()
    is_class = isinstance(found, type)
    # A PyTorch module can be called too, but makes no estimator.
    makes = callable(found) and not (hasattr(found, "fit") or hasattr(found, "state_dict"))
    with running(str(code)):
        estimator = found() if makes or (is_class and hasattr(found, "fit")) else found
        if hasattr(estimator, "fit"):
            estimator = clone(estimator, safe=False)
    if not hasattr(estimator, "fit"):
        raise InputError(
            f"{code} gives {name_of(estimator)}, which has no fit method; expected a "
            "scikit-learn classifier, or a PyTorch module in tracecap.TorchClassifier(module)"
        )
    if not hasattr(type(estimator), "predict_proba"):  # an instance may have it only once fitted
        require_probabilities(code, estimator)
    return estimator


def require_probabilities(code: UserCode, estimator: object) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{code} gives no probabilities (it has no predict_proba), which calibration and "
            "abstention need; wrap it in sklearn.calibration.CalibratedClassifierCV"
        )


def describe(code: UserCode) -> str:
    """The estimator and its settings, for people to read."""
    estimator = new_estimator(code)
    with running(str(code)):
        return re.sub(r" at 0x\w+", "", " ".join(repr(estimator).split()))[:1000]


def predictor_type(kind: str) -> type[Predictor]:
    if kind not in _PREDICTORS:
        raise ValueError(f"it holds a {kind!r} classifier, which this release does not know")
    return pkgutil.resolve_name(_PREDICTORS[kind])  # type: ignore[no-any-return]


def analysis_for(
    traces: Sequence[Described],
    name: str,
    rate_hz: float | None = None,
    window_s: float | None = None,
    own: UserCode | None = None,
    features: object = None,
) -> Analysis:
    """How a classifier analyses these traces: by `features`, or else by its usual set."""
    chosen = classifier(name, own)
    if features is None:
        slow = is_telemetry_rate(traces, rate_hz)
        features = chosen.telemetry_set if slow else chosen.waveform_set
    analysis = analysis_of(traces, features, rate_hz, window_s)
    check_reads(name.removesuffix(WITH_RESCUE), own, analysis)
    return with_rescue(analysis) if name.endswith(WITH_RESCUE) else analysis


def with_rescue(analysis: Analysis) -> Analysis:
    if analysis.is_telemetry:
        raise InputError(
            "these traces are slow logs of power, and the rescue rule needs a probe's or a "
            "meter's waveform to see dips of a few milliseconds; fit without the rule"
        )
    name = analysis.feature_set.removesuffix(WITH_DIPS) + WITH_DIPS
    return analysis.changed(feature_set=name, version=dips.VERSION)


def check_reads(name: str, own: UserCode | None, analysis: Analysis) -> None:
    """A user's estimator takes any row of numbers."""
    chosen = classifier(name, own)
    reads_frames = FEATURE_SETS[chosen.telemetry_set].frames > 1
    if chosen.estimator != _ADAPTED and reads_frames != (analysis.features.frames > 1):
        raise InputError(
            f"the {name} classifier can't read the {analysis.feature_set} features; "
            "spectrograms go with `classifier='network'`, and no other features do"
        )
