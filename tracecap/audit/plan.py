"""Everything about an audit that is fixed before its first window is seen."""

import hashlib
import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from tracecap.audit.declaration import Classes, Declaration, load_declaration
from tracecap.audit.policy import POLICY
from tracecap.audit.profile.stored import Sensitivity, load_profile
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.activity import load_of
from tracecap.audit.scoring.betting import Terms
from tracecap.audit.scoring.detectors import Check
from tracecap.audit.thresholds import checks_for, known_training_caught
from tracecap.classifiers.model_file import load_model
from tracecap.errors import InputError
from tracecap.trace import LABELS
from tracecap.types import Doubles, Mask

BUDGET = 0.05
MOST_ADVISED_RUNS = 1000
_MOST_TRIALS = 5000

Standing = Literal["permitted", "controlled", "open"]
"""Training is permitted then; or positive controls speak for the checks; or neither."""


@dataclass(frozen=True)
class PinnedFile:
    """A file, and what it held when the audit began."""

    path: Path
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "PinnedFile":
        return cls(path.resolve(), hashlib.sha256(path.read_bytes()).hexdigest())

    def read(self) -> bytes:
        content = self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError(f"{self.path}: changed during the audit; run it again")
        return content


@dataclass(frozen=True, eq=False)
class SequentialTest:
    """A check in one audit. Its evidence may first withhold a clearance, and then accuse."""

    check: Check
    key: str
    trial_s: float
    trials: int
    """That all the declared time could hold."""
    longest_s: float
    """The most that any one device declares."""
    devices: int
    alpha: float
    """The chance that the bound on the honest rate fails."""
    suspicion: Terms
    accusation: Terms

    @cached_property
    def shortest_accused_s(self) -> float | None:
        """The least unbroken time over the threshold that is a violation, if any is."""
        most = min(int(self.longest_s / self.trial_s + 1e-6), _MOST_TRIALS)
        trials = self.accusation.trials_needed(most)
        return trials and trials * self.trial_s

    def with_more_runs(self, count: int) -> "SequentialTest":
        """If that many more were enrolled, and none of them crossed the threshold."""
        rate = self.check.rate_bound(self.alpha, self.devices, count)
        return replace(self, accusation=replace(self.accusation, rate=rate))

    def more_runs_needed(self, over_s: float) -> int:
        """For so long a time over the threshold to be a violation; 0 if enrolment can't do that."""
        trials = min(int(over_s / self.trial_s + 1e-6), 100)
        if not self.check.accuses or self.check.held_out_from != "profile":
            return 0
        more = bisect_left(
            range(MOST_ADVISED_RUNS + 1),
            True,
            key=lambda count: bool(self.with_more_runs(count).accusation.trials_needed(trials)),
        )
        return more if more <= MOST_ADVISED_RUNS else 0


@dataclass(frozen=True, eq=False)
class AuditPlan:
    """`budget` is the chance of accusing anyone, if every device is honest."""

    declaration: Declaration
    scorer: Scorer
    budget: float = BUDGET
    rehearsal: bool = False
    sources: dict[str, PinnedFile] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < self.budget <= 0.5:
            raise InputError(f"a false-alarm budget of {self.budget} is not over 0 and up to 0.5")
        profile = self.scorer.profile
        if profile and profile.info.classes not in self.checks and () not in self.checks:
            raise InputError(
                f"the profile is of {' and '.join(profile.info.classes)}, and no span permits "
                "just that; change `permitted`, or enroll again with that class"
            )
        for permitted, checks in self.checks.items():
            if not checks and not self.scorer.model and permitted not in (LABELS, ()):
                raise InputError(
                    f"the profile doesn't speak for spans that permit [{', '.join(permitted)}], "
                    "and nothing else would check them; pass `model=`"
                )

    @cached_property
    def checks(self) -> dict[Classes, list[Check]]:
        """Less those whose stretches are too long to give a trial in the declared time."""
        declaration, window_s = self.declaration, self.scorer.analysis.window_s
        longest_s = max(p.end_s - p.start_s for own in declaration.periods.values() for p in own)
        return {
            permitted: [
                check
                for check in checks_for(permitted, self.scorer, declaration.only_enrolled)
                if check.scale == 1 or 2 * check.scale * window_s < longest_s
            ]
            for permitted in declaration.declared_s
        }

    def tests(self, device: str | None = None) -> dict[str, SequentialTest]:
        """By key, for one device. By default, the first."""
        periods = self.declaration.periods[device or next(iter(self.declaration.periods))]
        tests = {}
        for test in self._tests:
            own_s = sum(p.end_s - p.start_s for p in periods if p.permitted == test.check.permitted)
            trials = max(math.ceil(own_s / test.trial_s), 1)
            suspicion = replace(test.suspicion, trials=trials)
            accusation = replace(test.accusation, trials=trials)
            accusation = replace(
                accusation, stake=accusation.stake * trials / test.accusation.trials
            )
            same = trials == test.accusation.trials
            tests[test.key] = (
                test if same else replace(test, suspicion=suspicion, accusation=accusation)
            )
        return tests

    @cached_property
    def _tests(self) -> list[SequentialTest]:
        """The checks that may accuse share the stakes equally, each over all its trials."""
        checks = [check for each in self.checks.values() for check in each]
        accusers, tests = max(sum(check.accuses for check in checks), 1), []
        for check in checks:
            trial_s = max(check.scale, POLICY.trial_windows) * self.scorer.analysis.window_s
            declared_s = [
                sum(each.end_s - each.start_s for each in own if each.permitted == check.permitted)
                for own in self.declaration.periods.values()
            ]
            trials, alpha = (
                [math.ceil(each / trial_s) for each in declared_s],
                self.budget / 2 / accusers,
            )
            suspicion = Terms(check.predicted_rate, 1 / len(checks), max(trials), 1 / self.budget)
            devices = sum(map(bool, trials))
            rate = check.rate_bound(alpha, devices) if check.accuses else 1.0
            accusation = Terms(
                rate, max(trials) / sum(trials) / accusers, max(trials), 2 / self.budget
            )
            tests.append(
                SequentialTest(
                    check,
                    check.key,
                    trial_s,
                    sum(trials),
                    max(declared_s),
                    devices,
                    alpha,
                    suspicion,
                    accusation,
                )
            )
        return tests

    def most_load(self, permitted: Classes, lasted_s: Doubles, *, is_scored: Mask) -> Doubles:
        """Work above this raises an alarm by its load alone, even if it is too brief to score."""
        profile, idle = self.scorer.profile, self.scorer.idle
        if not permitted:
            return idle.ceiling * np.where(is_scored, 1.0, POLICY.far)
        if not profile or profile.info.classes != permitted:
            return np.full(len(lasted_s), math.inf)
        lasts = idle.by_level & (lasted_s >= self.scorer.analysis.window_s / POLICY.slices)
        times = np.where(lasts, POLICY.steady_ratio, np.where(is_scored, math.inf, POLICY.far))
        return times * self._highest_load

    @cached_property
    def _highest_load(self) -> float:
        return float(self._enrolled_loads.max())

    @cached_property
    def _enrolled_loads(self) -> Doubles:
        assert self.scorer.profile
        windows = self.scorer.profile.windows
        return load_of(windows.mean, windows.rms, self.scorer.idle.by_level, "W")

    @cached_property
    def _usual_load(self) -> float:
        return POLICY.idle_level_margin * float(np.median(self._enrolled_loads))

    def is_light(self, load: float) -> bool:
        """Whether it is no more than the enrolled work's usual power. Ripple can't show that."""
        return self.scorer.idle.by_level and load <= self._usual_load

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        """As `enroll` measured it: with this audit's model if it had that, and else with none."""
        model, profile = self.scorer.model, self.scorer.profile
        if not profile or profile.info.classes not in self.checks:
            return None
        measured = {each.model: each for each in profile.info.sensitivity}
        return measured.get(model.info.corpus_digest if model else None) or measured.get(None)

    def standing(self, permitted: Classes) -> Standing:
        if "training" in permitted:
            return "permitted"
        profile = self.scorer.profile
        return "controlled" if profile and profile.info.classes == permitted else "open"

    @cached_property
    def known_training_caught(self) -> float | None:
        if self.sensitivity:
            return self.sensitivity.caught
        shares = [known_training_caught(checks, self.scorer) for checks in self.checks.values()]
        least = min((share for share in shares if share is not None), default=None)
        # What the model misses, a profile may catch, and nothing has measured that.
        is_partial = self.scorer.profile and (least or 0) < POLICY.least_known_caught
        return None if is_partial else least


def load_plan(
    declaration_path: Path,
    model_path: Path | None = None,
    profile_path: Path | None = None,
    budget: float = BUDGET,
    rehearsal: bool = False,
    *,
    follow_profile: bool = True,
) -> AuditPlan:
    """`profile_path` overrides the profile that the declaration names."""
    declaration = load_declaration(declaration_path)
    if declaration.profile and follow_profile and not profile_path:
        profile_path = declaration_path.parent / declaration.profile
        if "\0" in declaration.profile or not profile_path.is_file():
            raise InputError(
                f"{declaration_path}: names the profile {declaration.profile!r}, which is not a "
                "file beside it; correct the name, or pass `profile=`"
            )
    if not model_path and not profile_path:
        raise InputError(
            "nothing to check the traces with; pass `model=` (from `tracecap train`) to find "
            "training, `profile=` (from `tracecap enroll`) to find other work, or both"
        )
    paths = {"declaration": declaration_path, "model": model_path, "profile": profile_path}
    sources = {name: PinnedFile.of(path) for name, path in paths.items() if path}
    scorer = load_scorer(sources.get("model"), sources.get("profile"), declaration.idle_w)
    return AuditPlan(declaration, scorer, budget, rehearsal, sources)


@lru_cache(maxsize=1)
def load_scorer(
    model: PinnedFile | None, profile: PinnedFile | None, idle_w: float | None
) -> Scorer:
    """Workers load it once for themselves, so that it does not travel with every task."""
    scorer = Scorer(
        load_model(model.path) if model else None,
        load_profile(profile.path).current() if profile else None,
        idle_w,
    )
    for source in filter(None, (model, profile)):
        source.read()
    return scorer
