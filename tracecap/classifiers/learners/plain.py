"""The scikit-learn classifiers that a few arrays describe in full."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from tracecap.classifiers.learners.dense import Dense, Layer
from tracecap.classifiers.learners.trees import Forest
from tracecap.classifiers.registry import Predictor

_AFFINE = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler, PCA)


def as_plain(fitted: Any, features: int) -> Predictor | None:
    """Types must match exactly: a subclass is the user's code, and may answer differently."""
    steps = [step for _, step in fitted.steps] if type(fitted) is Pipeline else [fitted]
    *before, last = (step for step in steps if step not in (None, "passthrough"))
    if type(last) in (RandomForestClassifier, ExtraTreesClassifier) and not before:
        return Forest.of(last.estimators_)
    if type(last) in (DecisionTreeClassifier, ExtraTreeClassifier) and not before:
        return Forest.of([last])
    if not all(type(step) in _AFFINE and not getattr(step, "clip", False) for step in before):
        return None
    layers: list[Layer]
    if type(last) in (LogisticRegression, LogisticRegressionCV, LinearDiscriminantAnalysis):
        layers, activation = [(last.coef_.T, last.intercept_)], "identity"
    elif type(last) is MLPClassifier:
        layers, activation = list(zip(last.coefs_, last.intercepts_, strict=True)), last.activation
    else:
        return None
    if before:  # an affine map is known by what it does to the origin and to each axis
        points = np.vstack([np.zeros(features), np.eye(features)])
        moved = np.asarray(fitted[:-1].transform(points))
        weights, bias = layers[0]
        layers[0] = ((moved[1:] - moved[0]) @ weights, moved[0] @ weights + bias)
    weights, bias = layers[-1]
    if len(bias) == 1:  # of two classes, only the second has a logit
        layers[-1] = (np.hstack([0 * weights, weights]), np.append(0, bias))
    return Dense(layers, activation)
