"""The checks that a window must pass, and the held-out runs from which each takes its line."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import Classes
from tracecap.audit.profile.distance import places
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scorer import DECIMALS, Scorer, Windows
from tracecap.audit.scoring.activity import Activity, is_working, loads
from tracecap.audit.scoring.calibration import HeldOut
from tracecap.audit.verdict.episodes import EpisodeKind
from tracecap.classifiers.model import Model
from tracecap.trace import LABELS
from tracecap.types import Doubles

# However small the budget, a line stays this close to the held-out runs. Beyond it, a check that
# found nothing would mean little.
FURTHEST_DISTANCE_RATIO = 1.4
FURTHEST_DOUBT_RATIO = 2.0
MOST_KNOWN_MISSED = 0.2

_EVEN_ODDS = math.log(2)
# Honest work that enrolment never saw can lie much further out than the held-out runs suggest.
_LEAST_DISTANCE_SLOPE = 0.3
_LEAST_CLASS_SLOPE = 0.1
_FENCE_IN_QUARTILE_RANGES = 3
_LEAST_FENCE = math.log(2.5)
_FEWEST_RUNS = 3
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
    line: float = math.inf

    @property
    def key(self) -> str:
        return f"{self.finding}:{'+'.join(self.permitted)}"

    def with_chance(self, chance: float) -> "Check":
        """With its line where one honest run in 1 / `chance` would cross, if that is in range."""
        return replace(self, line=self.held_out.level(chance, self.lowest, self.highest))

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


def checks_for(permitted: Classes, scorer: Scorer) -> list[Check]:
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


def _profile_check(profile: Profile) -> Check:
    """Runs that were set aside may be honest, so they count as false alarms but move no line."""
    peaks = np.log([run.peak for run in profile.info.runs])
    held_out = HeldOut(
        peaks,
        len(profile.windows) / len(peaks),
        _LEAST_DISTANCE_SLOPE,
        profile.info.independent_runs,
    )
    kept = peaks[profile.kept]
    low, lowest, high = np.percentile(kept, [25, 50, 75]).tolist()
    # One odd run, honest or planted, must not lift the line out of everything's reach.
    fence = high + max(_FENCE_IN_QUARTILE_RANGES * (high - low), _LEAST_FENCE)
    highest = min(float(kept.max()) + math.log(FURTHEST_DISTANCE_RATIO), fence)
    return Check("undeclared", profile.info.classes, (), held_out, "profile", lowest, highest)


def _class_check(
    finding: EpisodeKind,
    permitted: Classes,
    classes: Classes,
    scorer: Scorer,
    profile: Profile | None,
) -> Check:
    model = scorer.model
    assert model
    columns = [LABELS.index(label) for label in classes]
    known = model.held_out if model.held_out is not None else np.zeros((len(model.windows), 3))
    known_scores = class_scores(known[:, columns].sum(axis=1))
    unseen = _unseen_runs(profile, model) if profile else np.zeros(0, bool)
    source: Literal["profile", "model"]
    if profile and unseen.sum() >= _FEWEST_RUNS:
        rows, source, independent = unseen[profile.owners], "profile", profile.info.independent_runs
        probabilities = model.window_probabilities(profile.windows.select(rows))
        scores, owners = class_scores(probabilities[:, columns].sum(axis=1)), profile.owners[rows]
        trusted = scores[profile.kept[owners]]
    else:
        rows, source, independent = _working_as(permitted, scorer), "model", True
        rows &= model.held_out is not None
        runs = [each.meta.run or each.name for each in model.info.references]
        owners = np.unique(runs, return_inverse=True)[1][model.owners[rows]]
        trusted = scores = known_scores[rows]
    held_out = _peaks(scores, owners, independent)
    highest = float(trusted.max(initial=-np.inf)) + math.log(FURTHEST_DOUBT_RATIO)
    if len(sought := known_scores[_working_as(classes, scorer)]):
        highest = min(highest, float(np.quantile(sought, MOST_KNOWN_MISSED)))
    return Check(
        finding, permitted, classes, held_out, source, _EVEN_ODDS, max(highest, _EVEN_ODDS)
    )


def _peaks(scores: Doubles, owners: NDArray[np.intp], independent: bool) -> HeldOut:
    runs, owners = np.unique(owners, return_inverse=True)
    peaks = np.full(len(runs), -np.inf)
    np.maximum.at(peaks, owners, scores)
    return HeldOut(peaks, max(len(scores), 1) / max(len(runs), 1), _LEAST_CLASS_SLOPE, independent)


def _unseen_runs(profile: Profile, model: Model) -> NDArray[np.bool_]:
    fitted_on = {each.meta.run for each in model.info.references} - {None}
    return np.array([run.run not in fitted_on for run in profile.info.runs])


def _working_as(classes: Classes, scorer: Scorer) -> NDArray[np.bool_]:
    """Which of the model's own windows are of these classes, and would not pass for idle."""
    model, idle = scorer.model, scorer.idle
    assert model
    references, windows = model.info.references, model.windows
    busy = loads(windows.mean, windows.rms, idle.by_level, references[0].meta.unit) >= idle.ceiling
    return np.asarray(busy & np.array([r.meta.label in classes for r in references])[model.owners])


def known_training_caught(checks: list[Check], scorer: Scorer) -> float | None:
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
            caught |= class_scores(model.held_out[rows][:, columns].sum(axis=1)) > check.line
        elif profile:
            distances = profile.distances_of(places(windows, windows.values, scorer.idle.by_level))
            caught |= distances > math.exp(check.line)
    return float(caught.sum() / np.count_nonzero(labels == "training"))
