"""Which checks a span gets, and their thresholds."""

import math
from dataclasses import replace

import numpy as np

from tracecap.audit.declaration import Classes
from tracecap.audit.policy import POLICY
from tracecap.audit.profile.distance import sustained
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.activity import load_of
from tracecap.audit.scoring.detectors import Check, EpisodeKind, class_scores, typical_of_training
from tracecap.classifiers.model import Model
from tracecap.trace import LABELS
from tracecap.types import Doubles, Mask

_EVEN_ODDS = math.log(2)
_TRAINING: Classes = ("training",)


def checks_for(permitted: Classes, scorer: Scorer, only_enrolled: bool) -> list[Check]:
    """The profile speaks only for spans that permit just what it was enrolled as."""
    model, profile = scorer.model, scorer.profile
    if profile and profile.info.classes != permitted:
        profile = None
    checks = _distance_checks(profile, only_enrolled) if profile else []
    if not model:
        return checks
    if "training" not in permitted:
        checks += _training_checks(permitted, scorer, profile, only_enrolled)
    others = tuple(c for c in LABELS[1:] if c not in permitted and c in model.info.classes)
    if others and permitted and not (profile and only_enrolled):
        check = _model_check("undeclared", permitted, others, scorer)
        if profile:  # what was enrolled as permitted is not of a forbidden class
            threshold, far = _above_enrolled(_enrolled_peaks(model, profile, others), profile.kept)
            threshold, far = max(threshold, check.threshold), max(far, check.far)
            check = replace(check, threshold=threshold, far=far)
        checks.append(check)
    return checks


def _distance_checks(profile: Profile, only_enrolled: bool) -> list[Check]:
    """Runs that were set aside may be honest, so they count as false alarms but lift nothing."""
    info = profile.info
    peaks = np.array([(run.peak, *run.longer_peaks) for run in info.runs]).T
    accuses = only_enrolled and info.independent_runs
    runs = len(info.runs) if info.independent_runs else len({run.run for run in info.runs})
    checks = []
    for scale, own in zip(POLICY.scales, peaks, strict=False):
        # Parts of one run say little of how the long averages of other runs will differ.
        kept, margin = (
            own[profile.kept],
            POLICY.margin(max(runs, POLICY.fewest_runs * (scale == 1))),
        )
        # An odd run stays among the references, so more work like it will not score as it did.
        usual = kept[kept <= POLICY.far * np.quantile(kept, POLICY.usual_share, method="nearest")]
        threshold = margin * float(usual.max())
        limits = threshold, max(POLICY.far * threshold, margin * float(kept.max()))
        checks.append(
            Check(
                "undeclared",
                info.classes,
                (),
                *limits,
                own,
                "profile",
                profile.working_s,
                accuses,
                scale,
            )
        )
    return checks


def _training_checks(
    permitted: Classes, scorer: Scorer, profile: Profile | None, only_enrolled: bool
) -> list[Check]:
    """Work is called training only beyond all permitted work, and where training typically lies.

    That can be high, so a second check looks lower: beyond the enrolled runs, if there are any.
    """
    model, tested = scorer.model, _model_check("training", permitted, _TRAINING, scorer)
    assert model
    typical = float(class_scores(np.array(typical_of_training(model))))
    fitted_on = {each.meta.run for each in model.info.references} - {None}
    unseen = [run.run not in fitted_on for run in profile.info.runs] if profile else []
    if profile and sum(unseen) >= POLICY.fewest_runs:
        peaks = _enrolled_peaks(model, profile, _TRAINING)
        accuses = only_enrolled and profile.info.independent_runs
        limits, held_out_s = _above_enrolled(peaks[unseen], profile.kept[unseen]), profile.working_s
        lower = Check(
            "undeclared",
            permitted,
            _TRAINING,
            *limits,
            peaks[unseen],
            "profile",
            held_out_s,
            accuses,
        )
    else:
        least = min(tested.threshold, typical)
        lower = replace(tested, threshold=least, far=POLICY.far * least, accuses=False)
    threshold = max(tested.threshold, typical, lower.threshold)
    named = replace(tested, threshold=threshold, far=max(tested.far, threshold, lower.far))
    return [named, lower] if lower.threshold < threshold else [named]


def _model_check(
    finding: EpisodeKind, permitted: Classes, classes: Classes, scorer: Scorer
) -> Check:
    """Captures of one workload are alike, so each workload counts as one held-out run."""
    model = scorer.model
    assert model
    rows = _working_as(permitted or LABELS[1:], scorer) & (model.held_out is not None)
    names = [
        r.meta.workload or r.meta.family or r.meta.run or r.name for r in model.info.references
    ]
    runs, owners = np.unique(np.array(names)[model.owners[rows]], return_inverse=True)
    peaks = np.zeros(len(runs))
    np.maximum.at(peaks, owners, _held_out_scores(model, classes)[rows])
    held_out_s = float(rows.sum() * model.analysis.hop_s)
    accuses = len(runs) >= POLICY.fewest_runs
    return Check(finding, permitted, classes, *_above(peaks), peaks, "model", held_out_s, accuses)


def _above(peaks: Doubles) -> tuple[float, float]:
    """A threshold that is never below even odds, and the score that is far beyond it."""
    threshold = max(POLICY.margin(len(peaks)) * float(peaks.max(initial=0)), _EVEN_ODDS)
    return threshold, POLICY.far * threshold


def _above_enrolled(peaks: Doubles, kept: Mask) -> tuple[float, float]:
    """Runs that were set aside lift no threshold, but a moment like theirs is no alarm alone."""
    threshold, far = _above(peaks[kept])
    return threshold, max(far, _above(peaks)[0])


def _enrolled_peaks(model: Model, profile: Profile, classes: Classes) -> Doubles:
    columns = [LABELS.index(label) for label in classes]
    found = model.window_probabilities(profile.windows)[:, columns].sum(axis=1)
    peaks = (sustained(found[profile.owners == run]).max() for run in range(len(profile.kept)))
    return class_scores(np.fromiter(peaks, float))


def _held_out_scores(model: Model, classes: Classes) -> Doubles:
    known = model.held_out if model.held_out is not None else np.zeros((len(model.windows), 3))
    return class_scores(known[:, [LABELS.index(label) for label in classes]].sum(axis=1))


def _working_as(classes: Classes, scorer: Scorer) -> Mask:
    """Which of the model's own windows are of these classes, and would not pass for idle."""
    model, idle = scorer.model, scorer.idle
    assert model
    references, windows = model.info.references, model.windows
    loads = load_of(windows.mean, windows.rms, idle.by_level, references[0].meta.unit)
    is_of = np.array([each.meta.label in classes for each in references])[model.owners]
    return np.asarray((loads >= idle.ceiling) & is_of)


def known_training_caught(checks: list[Check], scorer: Scorer) -> float | None:
    """The share of the model's held-out training windows that its own checks would flag."""
    model = scorer.model
    thresholds = [each.threshold for each in checks if each.classes == _TRAINING]
    if not model or model.held_out is None or not thresholds:
        return None
    caught = (_held_out_scores(model, _TRAINING) > min(thresholds)) & _working_as(_TRAINING, scorer)
    return float(
        caught.sum() / sum(r.windows for r in model.info.references if r.meta.label == "training")
    )
