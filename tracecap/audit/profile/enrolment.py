"""Learning a profile from recordings of the declared work alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import Classes, Declaration, start_of
from tracecap.audit.policy import POLICY
from tracecap.audit.profile.distance import feature_vectors_of
from tracecap.audit.profile.screening import Runs, held_out_distances, screen
from tracecap.audit.profile.stored import EnrolledRun, Profile, ProfileInfo, Setup
from tracecap.audit.scoring.activity import (
    Activity,
    Codes,
    IdleRule,
    Slices,
    is_working,
    shows_level,
)
from tracecap.audit.scoring.reading import (
    Measured,
    idle_rule_of,
    is_long_enough,
    overlapping,
    read,
    sensor_faults,
)
from tracecap.classifiers.examples import present
from tracecap.classifiers.model import Model
from tracecap.datasets.sources import TraceRef
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Trace, TraceMeta

LONGEST_RUN_S = 600.0
"""A longer recording counts as a new run after each stretch of this length."""
FEWEST_RUNS = 3
_SMALLEST_DISTANCE = 1e-3


@dataclass(frozen=True)
class Enrolled:
    """One recording, reduced to its windows."""

    name: str
    meta: TraceMeta
    reading: Measured


def enrolled(trace: Trace, analysis: Analysis) -> Enrolled | None:
    """None, with a warning, for a trace that would teach the wrong thing."""
    faults = [fault.message for fault in sensor_faults(trace)]
    if not is_long_enough(trace, analysis):
        faults.append(f"it is shorter than one window of {analysis.window_s:g} s")
    if faults:
        warn(f"{trace.source}: left out: {faults[0]}")
        return None
    reading = read(trace, overlapping(analysis, POLICY), shows_level(trace.meta, analysis), POLICY)
    return Enrolled(Path(trace.source).name, trace.meta.updated(phases=()), reading)


def _load(analysis: Analysis, ref: TraceRef) -> Enrolled | None:
    found = enrolled(ref.open(), analysis)
    run = ref.meta.run or ref.digest or (ref.path.name if ref.held is None else f"#{ref.index}")
    return found and replace(found, meta=found.meta.updated(run=run))


def load_enrolled(
    refs: Sequence[TraceRef], analysis: Analysis, workers: Workers = IN_PROCESS
) -> list[Enrolled]:
    unique = {(ref.digest or ref.path.resolve(), ref.index): ref for ref in refs}
    found = workers.map(partial(_load, analysis), list(unique.values()), "Features")
    return [each for each in found if each]


def within(recordings: Sequence[Enrolled], declaration: Declaration) -> list[Enrolled]:
    """Only the devices and the times that a declaration covers."""
    kept = []
    for each in recordings:
        device = each.meta.device or declaration.device_of(None, each.name)
        windows, slices = each.reading.windows, each.reading.slices
        zero_s = start_of(each.meta, each.name).timestamp()
        keep = np.zeros(len(windows), bool)
        for start_s, end_s, _ in declaration.periods.get(device, ()):
            keep |= (zero_s + windows.start_s >= start_s) & (zero_s + windows.end_s <= end_s + 1e-3)
        if keep.any():
            reading = Measured(windows.select(keep), Slices(slices.loads[keep], slices.flat[keep]))
            kept.append(replace(each, reading=reading))
    return kept


def fit_profile(
    recordings: Sequence[Enrolled], analysis: Analysis, classes: Classes, model: Model | None = None
) -> Profile:
    """Each run is scored by a profile that lacks it, and `model` screens them for training."""
    analysis = overlapping(analysis, POLICY)
    _check_alike(recordings, classes, model)
    idle, codes = _idle_rule(recordings, analysis, model)
    windows = WindowFeatures.join([each.reading.windows for each in recordings])
    sources = np.repeat(np.arange(len(recordings)), [len(each) for each in codes])
    activity = np.concatenate(codes)
    working = is_working(activity)
    windows, sources, activity = windows.select(working), sources[working], activity[working]
    owners, independent = _runs(recordings, sources, windows, activity == Activity.BUSY, analysis)
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    times_s, levels = (windows.start_s, windows.end_s), (windows.mean, windows.rms)
    start_s, end_s, mean, rms = (column[order] for column in (*times_s, *levels))
    windows = WindowFeatures(start_s, end_s, mean, rms, present(windows.values[order]))
    sources, owners = sources[order], owners[order]
    runs = Runs(
        feature_vectors_of(windows, analysis, idle.by_level, POLICY),
        owners,
        activity[order] == Activity.BUSY,
    )

    screening_model = None if "training" in classes else model
    reasons = screen(runs, windows, screening_model)
    kept = np.array([reason is None for reason in reasons])
    distances = held_out_distances(runs, kept)
    typical = float(np.median(distances[runs.judged & kept[owners]]))
    if typical < _SMALLEST_DISTANCE:
        raise InputError(
            "the runs repeat each other, so none is really held out; enroll each recording once"
        )
    peaks = np.maximum(runs.peaks(distances), _SMALLEST_DISTANCE) / typical
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    described = [
        EnrolledRun(
            name=_run_name(recordings[sources[first]], windows.start_s[first]),
            run=recordings[sources[first]].meta.run,
            windows=count,
            peak=peak,
            set_aside=reason,
        )
        for first, count, peak, reason in zip(
            firsts, np.bincount(owners).tolist(), peaks.tolist(), reasons, strict=True
        )
    ]
    info = ProfileInfo(
        classes=classes,
        analysis=analysis,
        setup=Setup.of(recordings[0].meta),
        origins=tuple(sorted({each.meta.origin for each in recordings})),
        idle=idle,
        longest_quiet_s=max(_longest_quiet_s(each, analysis) for each in codes),
        typical_distance=typical,
        independent_runs=independent,
        screened_by_model=screening_model is not None,
        corpus_digest=hashlib.sha256(windows.values.tobytes()).hexdigest(),
        runs=tuple(described),
    )
    return Profile(info, windows)


def _check_alike(recordings: Sequence[Enrolled], classes: Classes, model: Model | None) -> None:
    if not recordings:
        raise InputError(
            "no usable recording is left to enroll; expected some of the declared work"
        )
    setup = Setup.of(recordings[0].meta)
    for each in recordings:
        if difference := setup.difference(Setup.of(each.meta)):
            raise InputError(
                f"{each.name}: {difference} as in {recordings[0].name}; "
                "a profile holds one rig, so enroll them apart"
            )
        if (
            each.meta.label
            and each.meta.label not in classes
            and each.meta.workload != "other_idle"
        ):
            raise InputError(
                f"{each.name}: is labelled {each.meta.label}, and the declared work is "
                f"{' or '.join(classes)}; leave it out, or say so with `permitted=`"
            )
        if model and (mismatch := model.mismatch(each.meta)):
            raise InputError(f"{each.name}: {mismatch}; use a model fitted on this rig")


def _idle_rule(
    recordings: Sequence[Enrolled], analysis: Analysis, model: Model | None
) -> tuple[IdleRule, list[Codes]]:
    meta, slices = recordings[0].meta, [each.reading.slices for each in recordings]
    loads = np.concatenate([each.loads for each in slices])
    rule = IdleRule.learn(loads, shows_level(meta, analysis), meta.unit, POLICY)
    if model and not rule.by_level:
        # Ripple has no natural scale, and recordings of a dead probe must not set one.
        rule = max(
            rule, idle_rule_of(model, POLICY), key=lambda each: each.ceiling * (not each.by_level)
        )
    codes = [rule.activity(each, not analysis.is_telemetry, POLICY) for each in slices]
    idle_loads = loads[np.concatenate(codes) == Activity.IDLE]
    if len(idle_loads) and not rule.by_level:
        rule = rule.model_copy(update={"floor": float(np.percentile(idle_loads, 5))})
    return rule, codes


def _runs(
    recordings: Sequence[Enrolled],
    sources: NDArray[np.intp],
    windows: WindowFeatures,
    judged: NDArray[np.bool_],
    analysis: Analysis,
) -> tuple[NDArray[np.intp], bool]:
    """Each window's run, or -1; and whether those are true runs, and not parts of fewer."""
    if not judged.any():
        raise InputError(
            "the recordings show only an idle GPU or a dead probe; expected the declared work"
        )
    metas = [each.meta for each in recordings]
    runs = np.unique([meta.run or f"#{at}" for at, meta in enumerate(metas)], return_inverse=True)[
        1
    ]
    runs = runs[sources]
    zeros_s = np.array([meta.start.timestamp() if meta.start else 0.0 for meta in metas])
    times_s = zeros_s[sources] + windows.start_s
    begun_s = np.full(runs.max() + 1, np.inf)
    np.minimum.at(begun_s, runs, times_s)
    elapsed_s = times_s - begun_s[runs]
    part_s = (elapsed_s.max() + analysis.hop_s) / FEWEST_RUNS
    # A window that reaches into the next part would be found there again.
    overlaps = elapsed_s % part_s > part_s - analysis.window_s + analysis.hop_s / 2
    splits = [
        ((runs, elapsed_s // LONGEST_RUN_S), judged),
        ((sources, elapsed_s // LONGEST_RUN_S), judged),
        ((sources, elapsed_s // part_s), judged & ~overlaps),
    ]
    for attempt, (keys, usable) in enumerate(splits):
        owners = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
        has_work = np.bincount(owners, usable) > 0
        if has_work.sum() >= FEWEST_RUNS:
            keep = has_work[owners] & (usable | ~judged)
            return np.where(keep, (has_work.cumsum() - 1)[owners], -1), attempt == 0
    raise InputError(
        f"the recordings hold too little work to set any of it aside; expected {FEWEST_RUNS} runs "
        f"or more, or at least {2 * FEWEST_RUNS * analysis.window_s:g} s of work: record more"
    )


def _run_name(recording: Enrolled, start_s: float) -> str:
    return recording.name if start_s < LONGEST_RUN_S else f"{recording.name} from {start_s:.0f} s"


def _longest_quiet_s(codes: Codes, analysis: Analysis) -> float:
    working = np.flatnonzero(np.concatenate([[True], is_working(codes), [True]]))
    windows = int(np.diff(working).max()) - 1
    return windows and analysis.window_s + (windows - 1) * analysis.hop_s
