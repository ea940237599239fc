"""Step one of an audit: a trace becomes a few numbers for each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime

from tracecap.audit.declaration import start_of
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scoring.activity import Activity, IdleRule, is_working, loads, shows_level
from tracecap.audit.scoring.reading import (
    Measured,
    is_long_enough,
    overlapping,
    read,
    sensor_faults,
)
from tracecap.checks.challenge.pattern import Challenge, find_challenge
from tracecap.classifiers.model import Model, level_unit
from tracecap.errors import InputError
from tracecap.features.analysis import Analysis
from tracecap.trace import LABELS, Origin, Record, Sensor, Trace, TraceMeta

WINDOW = np.dtype(
    [
        ("start_s", "f8"),
        ("end_s", "f8"),
        ("activity", "u1"),
        ("load", "f4"),
        *((label, "f4") for label in LABELS),
        ("unfamiliar", "?"),
        ("distance", "f4"),
    ]
)
"""Times are from the trace's start. A score that was not computed is 0."""
DECIMALS = 4
"""Scores are rounded, so that text holds them exactly and other machines get the same."""

Windows = NDArray[np.void]


class Recording(Record):
    """What the verdict needs to know of one trace, besides its windows."""

    name: str
    device: str | None
    start: AwareDatetime
    duration_s: float
    origin: Origin
    sensor: Sensor
    faults: tuple[str, ...] = ()
    challenges: tuple[str, ...] = ()
    """The nonces whose load it shows."""


@dataclass(frozen=True, eq=False)
class Scored:
    recording: Recording
    windows: Windows


def idle_rule_of(model: Model) -> IdleRule:
    """From the model's own traces of AI work."""
    references = model.info.references
    by_level = all(shows_level(each.meta, model.analysis) for each in references)
    is_ai = np.array([each.meta.label != "non_ai" for each in references])[model.owners]
    unit = references[0].meta.unit
    working = loads(model.windows.mean[is_ai], model.windows.rms[is_ai], by_level, unit)
    return IdleRule.learn(working, by_level, unit)


@dataclass(frozen=True, eq=False)
class Scorer:
    model: Model | None
    profile: Profile | None

    def __post_init__(self) -> None:
        if self.model and "training" not in self.model.info.classes:
            raise InputError("the model has never seen training; fit one on a corpus that has some")
        if self.model and self.profile and overlapping(self.model.analysis) != self.analysis:
            raise InputError(
                f"the profile reads {_describe(self.analysis)}, and the model "
                f"{_describe(self.model.analysis)}; run `tracecap enroll` again with this --model"
            )

    @cached_property
    def analysis(self) -> Analysis:
        if self.profile:
            return self.profile.info.analysis
        assert self.model
        return overlapping(self.model.analysis)

    @cached_property
    def idle(self) -> IdleRule:
        if self.profile:
            return self.profile.info.idle
        assert self.model
        return idle_rule_of(self.model)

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
                windows = self._windows(read(trace, self.analysis, self.idle.by_level))
                answered = [each.nonce for each in challenges if _mark(each, trace, windows)]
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
        rows["activity"] = self.idle.activity(reading.slices, not self.analysis.is_telemetry)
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
            rows["distance"][working] = self.profile.distances(windows).round(DECIMALS)
        return rows


def _mark(challenge: Challenge, trace: Trace, windows: Windows) -> bool:
    """Excuse the windows that hold the auditor's own load, if any do."""
    if trace.duration_s < challenge.duration_s:
        return False
    result = find_challenge(trace, challenge)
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
