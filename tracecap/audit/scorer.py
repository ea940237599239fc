"""Step one of an audit: a trace becomes a few numbers for each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from tracecap.audit.declaration import Period, start_of
from tracecap.audit.policy import POLICY, CommonPolicy
from tracecap.audit.profile.distance import sustained
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scoring.activity import Activity, IdleRule
from tracecap.audit.scoring.idle import idle_of, with_gpu_model
from tracecap.audit.scoring.windows import DECIMALS, WINDOW, Recording, Scored, Shapes, Windows
from tracecap.audit.scoring.work import Work, is_long_enough, overlapping, sensor_faults, work_in
from tracecap.checks.challenge.pattern import Challenge, find_challenge
from tracecap.classifiers.examples import logger_of
from tracecap.classifiers.model import Model, level_unit
from tracecap.errors import InputError
from tracecap.features.analysis import Analysis
from tracecap.features.extract import extract
from tracecap.features.levels import Levels
from tracecap.features.windows import SHORTEST_SHARE
from tracecap.trace import LABELS, Trace, TraceMeta
from tracecap.types import Doubles, Floats, Mask

_SCORES = [*LABELS, "unfamiliar", "distance", "excused", "copied"]


@dataclass(frozen=True, eq=False)
class RecordingReader:
    """What scoring does under any policy: refuse what can't be trusted, and find challenges."""

    policy: ClassVar[CommonPolicy]
    model: Model | None
    profile: Profile | None

    @property
    def read_as(self) -> Analysis:
        if self.profile:
            return self.profile.info.analysis
        assert self.model
        return self.model.analysis

    def score(
        self,
        trace: Trace,
        name: str | None = None,
        periods: Sequence[Period] | None = None,
        challenges: Sequence[Challenge] = (),
    ) -> Scored:
        """A trace that can't be trusted or read has no windows, and its `faults` say why."""
        meta, start = trace.meta, start_of(trace.meta, trace.source)
        windows, shapes, faults, answered = np.empty(0, WINDOW), None, [], {}
        try:
            mismatch, doubt = self._rig_check(trace)
            if mismatch:
                raise InputError(f"is from an unfamiliar rig: {mismatch}")
            self.read_as.check(trace)
            findings = sensor_faults(trace)
            faults = [finding.message for finding in findings]
            faults += [doubt] if doubt else []
            # A dead stretch spoils only its own windows. Clipping bends them all.
            usable = all(finding.check == "flat" for finding in findings)
            if usable and trace.duration_s >= SHORTEST_SHARE * self.read_as.window_s:
                answered = self._answered(trace, challenges)
                windows, shapes = self._windows(trace, periods, np.array([*answered.values()]))
        except InputError as error:
            faults.append(str(error).removeprefix(f"{trace.source}: "))
        recording = Recording(
            name=name or trace.source,
            device=meta.device,
            start=start,
            duration_s=round(trace.duration_s, DECIMALS),
            origin=meta.origin,
            sensor=meta.sensor,
            gpu_count=meta.gpu_count,
            faults=tuple(faults),
            challenges=tuple(answered),
        )
        return Scored(recording, windows, shapes)

    def _windows(
        self, trace: Trace, periods: Sequence[Period] | None, challenges_s: Doubles
    ) -> tuple[Windows, Shapes | None]:
        raise NotImplementedError

    def _answered(self, trace: Trace, challenges: Sequence[Challenge]) -> dict[str, list[float]]:
        """By nonce, the start and end of the auditor's own load, which is excused."""
        found = {}
        for each in (each for each in challenges if each.duration_s <= trace.duration_s):
            result = find_challenge(trace, each, rules=self.policy.challenge)
            if result.found and result.start_s is not None:
                found[each.nonce] = [result.start_s, result.start_s + each.duration_s]
        return found

    def _rig_check(self, trace: Trace) -> tuple[str | None, str | None]:
        """Why the trace can't be scored; and why, though it is scored, it can't be cleared."""
        raise NotImplementedError

    def _mismatch(self, meta: TraceMeta) -> str | None:
        found = self.model.mismatch(meta) if self.model else None
        if self.profile:
            return found or self.profile.mismatch(meta)
        assert self.model
        if level_unit(meta.unit) not in self.model.info.units:  # as the idle rule is
            return found or f"its unit is {meta.unit or 'W'}, not {self.model.info.units[0]}"
        return found


@dataclass(frozen=True, eq=False)
class Scorer(RecordingReader):
    policy = POLICY
    idle_w: float | None = None
    """Of the declared GPU model."""

    def __post_init__(self) -> None:
        if self.model:
            self.model.check_auditable()
        if self.model and "training" not in self.model.info.classes:
            raise InputError("the model has never seen training; fit one on a corpus that has some")
        if self.model and overlapping(self.model.analysis) != self.analysis:
            raise InputError(
                f"the profile reads {_describe(self.analysis)}, and the model "
                f"{_describe(self.model.analysis)}; run `tracecap enroll` again with this model"
            )

    @cached_property
    def analysis(self) -> Analysis:
        return overlapping(self.read_as)

    @cached_property
    def idle(self) -> IdleRule:
        rule = self.profile.info.idle if self.profile else None
        if self.model and not (rule and (rule.learnt_from or not rule.by_level)):
            rule = idle_of(self.model)
        assert rule
        return with_gpu_model(rule, self.idle_w)

    def _rig_check(self, trace: Trace) -> tuple[str | None, str | None]:
        """Other work may draw more than any that is known, so a level alone refuses only a sum."""
        meta, model = trace.meta, self.model
        if mismatch := self._mismatch(meta):
            return mismatch, None
        logger = logger_of(trace, self.read_as)
        if self.profile:  # it is of this very rig, and its distances weigh the level
            return self.profile.other_rig(trace, logger), None
        assert model
        levels = Levels.of(trace, self.read_as)
        if found := model.other_rig(meta, logger, levels):
            return found, None
        if not is_long_enough(trace.duration_s, self.read_as):
            return None, None
        if not model.rigs.is_named(meta) and model.is_faint(meta, levels):
            return model.other_gain(extract(trace, model.analysis), meta), None
        above = model.rigs.above(meta, logger, levels)
        return None, above and f"{above}, so it may be from another rig, or from several GPUs"

    def _windows(
        self, trace: Trace, periods: Sequence[Period] | None, challenges_s: Doubles
    ) -> tuple[Windows, Shapes | None]:
        analyses = self.profile.analyses if self.profile else [self.analysis]
        analyses[-1].check(trace)
        return self.scores(
            list(work_in(trace, analyses, self.idle, periods, challenges_s, with_rest=True))
        )

    def scores(
        self, spans: Sequence[Work], among: Mask | None = None
    ) -> tuple[Windows, Shapes | None]:
        """The rows of these spans, scored against the runs `among` (default: the kept)."""
        rows, of_row = [np.empty(0, WINDOW)], [np.empty(0, np.intp)]
        vectors: list[Floats] = []
        for work in spans:
            rows.append(work.rows.copy())
            of_row.append(np.where(work.of_row < 0, -1, work.of_row + sum(map(len, vectors))))
            if work.windows:
                scored = work.of_row >= 0
                scores = self._by_model(work)
                if self.profile:
                    vectors.append(self.profile.vectors_of(work.windows))
                    self._by_profile(scores, work, vectors[-1], among)
                    is_work = self.profile.holds_steady(work.windows[0])[work.of_row]
                    rows[-1]["activity"][scored & is_work] = Activity.BUSY  # not a stuck sensor
                for name in _SCORES:
                    rows[-1][name][scored] = scores[name][work.of_row[scored]]
        shapes = Shapes(np.concatenate(vectors), np.concatenate(of_row), among) if vectors else None
        return np.concatenate(rows), shapes

    def _by_model(self, work: Work) -> Windows:
        windows = work.windows[0]
        scores = np.zeros(len(windows), WINDOW)
        if self.model:
            probabilities = sustained(self.model.window_probabilities(windows)).round(DECIMALS)
            for label, column in zip(LABELS, probabilities.T, strict=True):
                scores[label] = column
            if limit := self.model.info.calibration.novelty_limit:
                scores["unfamiliar"] = sustained(self.model.novelty(windows)) > limit
        return scores

    def _by_profile(self, scores: Windows, work: Work, vectors: Floats, among: Mask | None) -> None:
        profile, windows = self.profile, work.windows[0]
        assert profile
        distances = profile.distances(vectors, among)
        lasting, load = sustained(distances), windows.mean if self.idle.by_level else windows.rms
        # What lies at an end shows in one window only. Unless it is a ramp, that counts for less.
        for end in (at for at in (0, -1) if load[at] > np.median(load)):
            lasting[end] = max(lasting[end], distances[end] / POLICY.far)
        scores["distance"] = lasting.round(DECIMALS)
        scores["copied"] = (distances < POLICY.copy_distance) & (windows.rms > 0)
        if not profile.kept.all():
            from_aside = sustained(profile.distances(vectors, ~profile.kept))
            usual = max(run.peak for run in profile.info.runs if not run.set_aside)
            scores["excused"] = from_aside < np.minimum(scores["distance"] / POLICY.far, usual)
        if self.idle.by_level:  # it may be an idle state that enrolment never saw
            is_flat = windows.rms <= POLICY.idle_flatness * windows.mean
            scores["excused"] |= is_flat & (
                windows.mean < POLICY.idle_share_of_level * profile.busy_level
            )


def _describe(analysis: Analysis) -> str:
    return (
        f"{analysis.feature_set} features of {analysis.window_s:g} s windows at "
        f"{analysis.rate_hz:,.7g} Hz"
    )
