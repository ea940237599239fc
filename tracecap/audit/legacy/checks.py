"""Which checks a span gets, and the range within which each one's threshold may lie."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import Classes
from tracecap.audit.legacy.activity import is_working, loads
from tracecap.audit.legacy.calibration import HeldOut
from tracecap.audit.legacy.distance import feature_vectors
from tracecap.audit.legacy.policy import FIRST
from tracecap.audit.legacy.scorer import FirstScorer
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.detectors import EpisodeKind, class_scores
from tracecap.audit.scoring.windows import DECIMALS, Windows
from tracecap.classifiers.model import Model
from tracecap.trace import LABELS
from tracecap.types import Doubles

_EVEN_ODDS = math.log(2)


@dataclass(frozen=True, eq=False)
class FirstCheck:
    """A score is -log(1 - p) of `classes`, or with none, the log of the profile's distance."""

    finding: EpisodeKind
    permitted: Classes
    classes: Classes
    held_out: HeldOut
    lowest: float
    highest: float
    threshold: float = math.inf

    @property
    def key(self) -> str:
        return f"{self.finding}:{'+'.join(self.permitted)}"

    def with_p_value(self, p_value: float) -> "FirstCheck":
        """With its threshold where one honest run in 1 / `p_value` would cross, if in range."""
        return replace(self, threshold=self.held_out.threshold(p_value, self.lowest, self.highest))

    def scores(self, windows: Windows) -> Doubles:
        if not self.classes:
            return np.asarray(
                np.log(np.maximum(windows["distance"].astype(float), 10.0**-DECIMALS))
            )
        return class_scores(np.sum([windows[label] for label in self.classes], axis=0, dtype=float))

    def judges(self, windows: Windows) -> NDArray[np.bool_]:
        """Starting and stopping is unlike steady work, but is no excuse for training."""
        activity = windows["activity"]
        return is_working(activity) if self.finding == "training" else activity == Activity.BUSY


def checks_for(permitted: Classes, scorer: FirstScorer) -> list[FirstCheck]:
    """The profile speaks only for spans that permit just what it was enrolled as."""
    model, profile = scorer.model, scorer.profile
    if profile and profile.info.classes != permitted:
        profile = None
    checks = []
    if model and "training" not in permitted:
        checks.append(_class_check("training", permitted, ("training",), scorer, profile))
    if profile:
        checks.append(_profile_check(profile))
    elif model:
        others = tuple(c for c in LABELS[1:] if c not in permitted and c in model.info.classes)
        if others:
            checks.append(_class_check("undeclared", permitted, others, scorer, None))
    return checks


def _profile_check(profile: Profile) -> FirstCheck:
    """Runs that were set aside may be honest, so they count as false alarms but lift nothing."""
    peaks = np.log([run.peak for run in profile.info.runs])
    held_out = HeldOut(
        peaks,
        len(profile.windows) / len(peaks),
        FIRST.least_distance_slope,
        profile.info.independent_runs,
    )
    kept = peaks[profile.kept]
    low, lowest, high = np.percentile(kept, [25, 50, 75]).tolist()
    # One odd run, honest or planted, must not lift the threshold out of everything's reach.
    fence = high + max(FIRST.fence_in_quartile_ranges * (high - low), FIRST.least_fence)
    highest = min(float(kept.max()) + math.log(FIRST.furthest_distance_ratio), fence)
    return FirstCheck("undeclared", profile.info.classes, (), held_out, lowest, highest)


def _class_check(
    finding: EpisodeKind,
    permitted: Classes,
    classes: Classes,
    scorer: FirstScorer,
    profile: Profile | None,
) -> FirstCheck:
    model = scorer.model
    assert model
    columns = [LABELS.index(label) for label in classes]
    known = model.held_out if model.held_out is not None else np.zeros((len(model.windows), 3))
    known_scores = class_scores(known[:, columns].sum(axis=1))
    unseen = _unseen_runs(profile, model) if profile else np.zeros(0, bool)
    if profile and unseen.sum() >= FIRST.fewest_runs:
        rows, independent = unseen[profile.owners], profile.info.independent_runs
        probabilities = model.window_probabilities(profile.windows.select(rows))
        scores, owners = class_scores(probabilities[:, columns].sum(axis=1)), profile.owners[rows]
        trusted = scores[profile.kept[owners]]
    else:
        rows, independent = _working_as(permitted, scorer), True
        rows &= model.held_out is not None
        runs = [each.meta.run or each.name for each in model.info.references]
        owners = np.unique(runs, return_inverse=True)[1][model.owners[rows]]
        trusted = scores = known_scores[rows]
    held_out = _peaks(scores, owners, independent)
    highest = float(trusted.max(initial=-np.inf)) + math.log(FIRST.furthest_odds_ratio)
    if len(sought := known_scores[_working_as(classes, scorer)]):
        highest = min(highest, float(np.quantile(sought, FIRST.most_known_missed)))
    return FirstCheck(finding, permitted, classes, held_out, _EVEN_ODDS, max(highest, _EVEN_ODDS))


def _peaks(scores: Doubles, owners: NDArray[np.intp], independent: bool) -> HeldOut:
    runs, owners = np.unique(owners, return_inverse=True)
    peaks = np.full(len(runs), -np.inf)
    np.maximum.at(peaks, owners, scores)
    return HeldOut(
        peaks, max(len(scores), 1) / max(len(runs), 1), FIRST.least_class_slope, independent
    )


def _unseen_runs(profile: Profile, model: Model) -> NDArray[np.bool_]:
    fitted_on = {each.meta.run for each in model.info.references} - {None}
    return np.array([run.run not in fitted_on for run in profile.info.runs])


def _working_as(classes: Classes, scorer: FirstScorer) -> NDArray[np.bool_]:
    """Which of the model's own windows are of these classes, and would not pass for idle."""
    model, idle = scorer.model, scorer.idle
    assert model
    references, windows = model.info.references, model.windows
    busy = loads(windows.mean, windows.rms, idle.by_level, references[0].meta.unit) >= idle.ceiling
    return np.asarray(busy & np.array([r.meta.label in classes for r in references])[model.owners])


def known_training_caught(checks: list[FirstCheck], scorer: FirstScorer) -> float | None:
    """The share of the model's held-out training windows that these checks would flag."""
    model, profile = scorer.model, scorer.profile
    if not model or model.held_out is None or not checks or "training" in checks[0].permitted:
        return None
    rows = _working_as(("training",), scorer)
    labels = np.array([each.meta.label for each in model.info.references])[model.owners]
    windows, caught = model.windows.select(rows), np.zeros(int(rows.sum()), bool)
    for check in checks if len(windows) else ():
        if check.classes:
            columns = [LABELS.index(label) for label in check.classes]
            caught |= class_scores(model.held_out[rows][:, columns].sum(axis=1)) > check.threshold
        elif profile:
            vectors = feature_vectors(windows, windows.values, scorer.idle.by_level)
            caught |= scorer.distances(vectors) > math.exp(check.threshold)
    return float(caught.sum() / np.count_nonzero(labels == "training"))
