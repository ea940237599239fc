"""Classifiers compared under the same folds, with no calibration, by their top class."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tracecap.classifiers import metrics
from tracecap.classifiers.examples import classes_of, pooled, stack
from tracecap.classifiers.fitting import fit_predictor
from tracecap.classifiers.model import in_label_order


@dataclass
class Scores:
    """Confusion matrices by group, in the groups' alphabetical order."""

    matrices: np.ndarray

    @classmethod
    def of(cls, examples, groups, predicted):
        true, groups = metrics.codes_of([each.label for each in examples]), np.array(groups)
        parts = (groups == name for name in np.unique(groups))
        return cls(np.array([metrics.confusion(true[part], predicted[part]) for part in parts]))

    def draws(self):
        return metrics.macro_f1(metrics.resampled(self.matrices, seed=0))

    def row(self, baseline):
        """The headline figures, and the gain in macro-F1 over `baseline` on the same draws."""
        figures = metrics.headlines(self.matrices.sum(axis=0))
        gain = figures["macro_f1"] - metrics.macro_f1(baseline.matrices.sum(axis=0))
        spans = (self.draws(), self.draws() - baseline.draws())
        own, paired = ("{:.2f} to {:.2f}".format(*metrics.interval(each)) for each in spans)
        return [*figures.values(), own, f"{gain:+.3f} ({paired})"]


HEADER = [
    "accuracy",
    "macro-F1",
    "training recall",
    "false positives",
    "F1 interval",
    "paired gain",
]


def cross_validate(examples, recipe, folds, groups, fit_predict):
    """`fit_predict(train, test)` gives one row of class scores per test window."""
    predicted = np.empty(len(examples), int)
    for fold in folds:
        train, test = ([examples[at] for at in side] for side in (fold.train, fold.test))
        scores = pooled(fit_predict(train, test), test, recipe.analysis)
        predicted[fold.test] = in_label_order(scores + 1e3, classes_of(train)).argmax(axis=1)
    return Scores.of(examples, groups, predicted)


def _labelled(examples):
    values, owners = stack(examples)
    return values, np.array([each.label for each in examples])[owners], owners


def plain_forest(train, test):
    """The baseline: 200 class-balanced trees."""
    forest = RandomForestClassifier(200, class_weight="balanced", random_state=0)
    return forest.fit(*_labelled(train)[:2]).predict_proba(stack(test)[0])


def bare(recipe):
    return lambda train, test: fit_predictor(train, recipe, {}).probabilities(stack(test)[0])


def minirocket(train, test):
    """On examples whose values are plain series. The penalty is chosen on folds by family."""
    from sktime.transformations.panel.rocket import MiniRocket

    series, labels, owners = _labelled(train)
    kernels = MiniRocket(num_kernels=1008, random_state=0).fit(series[:, None])
    known, unseen = (np.asarray(kernels.transform(x[:, None])) for x in (series, stack(test)[0]))
    search = GridSearchCV(
        make_pipeline(StandardScaler(), RidgeClassifier(class_weight="balanced")),
        {"ridgeclassifier__alpha": [1e1, 1e3, 1e5]},
        scoring="f1_macro",
        cv=GroupKFold(3),
    )
    families = np.array([each.meta.family for each in train])[owners]
    return search.fit(known, labels, groups=families).decision_function(unseen)
