"""Step one of an audit: a trace becomes a few numbers for each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracecap.audit.declaration import start_of
from tracecap.audit.policy import POLICY, Policy
from tracecap.audit.profile.distance import Distance, FeatureVectors, feature_vectors_of
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scoring.activity import Activity, IdleRule, is_working
from tracecap.audit.scoring.reading import (
    Measured,
    idle_rule_of,
    is_long_enough,
    overlapping,
    read,
    sensor_faults,
)
from tracecap.audit.scoring.windows import DECIMALS, WINDOW, Recording, Scored, Windows
from tracecap.checks.challenge.pattern import Challenge, find_challenge
from tracecap.classifiers.model import Model, level_unit
from tracecap.errors import InputError
from tracecap.features.analysis import Analysis
from tracecap.trace import LABELS, Trace, TraceMeta
from tracecap.types import Doubles


@dataclass(frozen=True, eq=False)
class Scorer:
    model: Model | None
    profile: Profile | None
    policy: Policy = POLICY

    def __post_init__(self) -> None:
        if self.model and "training" not in self.model.info.classes:
            raise InputError("the model has never seen training; fit one on a corpus that has some")
        if (
            self.model
            and self.profile
            and overlapping(self.model.analysis, self.policy) != self.analysis
        ):
            raise InputError(
                f"the profile reads {_describe(self.analysis)}, and the model "
                f"{_describe(self.model.analysis)}; run `tracecap enroll` again with this model"
            )

    @cached_property
    def analysis(self) -> Analysis:
        if self.profile:
            return self.profile.info.analysis
        assert self.model
        return overlapping(self.model.analysis, self.policy)

    @cached_property
    def idle(self) -> IdleRule:
        if self.profile:
            return self.profile.info.idle
        assert self.model
        return idle_rule_of(self.model, self.policy)

    @cached_property
    def _distance(self) -> Distance:
        assert self.profile
        return self.profile.distance(self.policy)

    def distances(self, vectors: FeatureVectors) -> Doubles:
        """From the nearest enrolled window, where 1 is typical of held-out runs."""
        assert self.profile
        return self._distance.nearest(vectors) / self.profile.info.typical_distance

    def score(
        self, trace: Trace, name: str | None = None, challenges: Sequence[Challenge] = ()
    ) -> Scored:
        """A trace that can't be trusted or read has no windows, and its `faults` say why."""
        meta = trace.meta
        start = start_of(meta, trace.source)
        windows, faults, answered = np.empty(0, WINDOW), [], []
        try:
            if mismatch := self._mismatch(meta):
                raise InputError(f"is from an unfamiliar rig: {mismatch}")
            self.analysis.check(trace)
            findings = sensor_faults(trace)
            faults = [finding.message for finding in findings]
            # A dead stretch spoils only its own windows. Clipping bends them all.
            usable = all(finding.check == "flat" for finding in findings)
            if usable and is_long_enough(trace, self.analysis):
                windows = self._windows(read(trace, self.analysis, self.idle.by_level, self.policy))
                answered = [
                    each.nonce for each in challenges if _mark(each, trace, windows, self.policy)
                ]
        except InputError as error:
            faults.append(str(error).removeprefix(f"{trace.source}: "))
        recording = Recording(
            name=name or trace.source,
            device=meta.device,
            start=start,
            duration_s=round(trace.duration_s, DECIMALS),
            origin=meta.origin,
            sensor=meta.sensor,
            faults=tuple(faults),
            challenges=tuple(answered),
        )
        return Scored(recording, windows)

    def _mismatch(self, meta: TraceMeta) -> str | None:
        found = self.model.mismatch(meta) if self.model else None
        if self.profile:
            return found or self.profile.mismatch(meta)
        assert self.model
        # The idle rule is in the model's unit, and an unnamed rig may be any rig.
        if level_unit(meta.unit) not in self.model.info.units:
            return found or f"its unit is {meta.unit or 'W'}, not {self.model.info.units[0]}"
        if meta.rig is None and self.model.info.rigs:
            return found or f"its rig is unnamed, not {' or '.join(self.model.info.rigs)}"
        return found

    def _windows(self, reading: Measured) -> Windows:
        rows = np.zeros(len(reading.windows), WINDOW)
        rows["start_s"] = reading.windows.start_s.round(DECIMALS)
        rows["end_s"] = reading.windows.end_s.round(DECIMALS)
        rows["activity"] = self.idle.activity(
            reading.slices, not self.analysis.is_telemetry, self.policy
        )
        rows["load"] = reading.slices.loads.mean(axis=1)
        working = is_working(rows["activity"])
        windows = reading.windows.select(working)
        if self.model and len(windows):
            probabilities = self.model.window_probabilities(windows).round(DECIMALS)
            for label, column in zip(LABELS, probabilities.T, strict=True):
                rows[label][working] = column
            if limit := self.model.info.calibration.novelty_limit:
                rows["unfamiliar"][working] = self.model.novelty(windows) > limit
        if self.profile and len(windows):
            vectors = feature_vectors_of(windows, self.analysis, self.idle.by_level, self.policy)
            rows["distance"][working] = self.distances(vectors).round(DECIMALS)
        return rows


def _mark(challenge: Challenge, trace: Trace, windows: Windows, policy: Policy) -> bool:
    """Excuse the windows that hold the auditor's own load, if any do."""
    if trace.duration_s < challenge.duration_s:
        return False
    result = find_challenge(trace, challenge, rules=policy.challenge)
    if not result.found or result.start_s is None:
        return False
    end_s = result.start_s + challenge.duration_s
    during = (windows["end_s"] > result.start_s) & (windows["start_s"] < end_s)
    windows["activity"][during] = Activity.CHALLENGE
    return True


def _describe(analysis: Analysis) -> str:
    return (
        f"{analysis.feature_set} features of {analysis.window_s:g} s windows at "
        f"{analysis.rate_hz:,.7g} Hz"
    )
