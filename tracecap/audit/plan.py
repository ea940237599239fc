"""Everything about an audit that is fixed before its first window is seen."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from tracecap.audit.declaration import Classes, Declaration, load_declaration
from tracecap.audit.policy import POLICY, Policy
from tracecap.audit.profile.stored import load_profile
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.detectors import Check
from tracecap.audit.thresholds import checks_for, known_training_caught
from tracecap.classifiers.model_file import load_model
from tracecap.errors import InputError
from tracecap.trace import LABELS

BUDGET = 0.05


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
        if profile and profile.info.classes not in self.checks:
            raise InputError(
                f"the profile is of {' and '.join(profile.info.classes)}, and no span permits "
                "just that; change `permitted`, or enroll again with that class"
            )
        for permitted, checks in self.checks.items():
            if not checks and not self.scorer.model and permitted != LABELS:
                raise InputError(
                    f"the profile doesn't speak for spans that permit [{', '.join(permitted)}], "
                    "and nothing else would check them; pass `model=`"
                )

    @property
    def policy(self) -> Policy:
        return self.scorer.policy

    @cached_property
    def declared_s(self) -> dict[Classes, float]:
        """Summed over devices, for each set of permitted classes."""
        totals: dict[Classes, float] = {}
        for periods in self.declaration.periods.values():
            for start_s, end_s, permitted in periods:
                totals[permitted] = totals.get(permitted, 0.0) + end_s - start_s
        return totals

    @cached_property
    def checks(self) -> dict[Classes, list[Check]]:
        """The budget is shared evenly among all the trials of all the checks."""
        found = {permitted: checks_for(permitted, self.scorer) for permitted in self.declared_s}
        trials = sum(
            check.held_out.runs_in(
                self.declared_s[permitted] / self.scorer.analysis.hop_s,
                len(self.declaration.periods),
            )
            for permitted, checks in found.items()
            for check in checks
        )
        return {
            permitted: [check.with_p_value(self.budget / trials) for check in checks]
            for permitted, checks in found.items()
        }

    @cached_property
    def checks_by_key(self) -> dict[str, Check]:
        return {check.key: check for checks in self.checks.values() for check in checks}

    def run_s(self, check: Check) -> float:
        """The typical length of one of the check's held-out runs."""
        analysis = self.scorer.analysis
        step_s = analysis.hop_s
        if check.held_out_from == "model" and self.scorer.model:
            step_s = self.scorer.model.analysis.hop_s
        return analysis.window_s + (check.held_out.windows_per_run - 1) * step_s

    @cached_property
    def known_training_caught(self) -> float | None:
        shares = [known_training_caught(checks, self.scorer) for checks in self.checks.values()]
        return min((share for share in shares if share is not None), default=None)


def load_plan(
    declaration_path: Path,
    model_path: Path | None = None,
    profile_path: Path | None = None,
    budget: float = BUDGET,
    rehearsal: bool = False,
    *,
    follow_profile: bool = True,
    policy: Policy = POLICY,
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
    scorer = load_scorer(sources.get("model"), sources.get("profile"), policy)
    return AuditPlan(declaration, scorer, budget, rehearsal, sources)


@lru_cache(maxsize=1)
def load_scorer(model: PinnedFile | None, profile: PinnedFile | None, policy: Policy) -> Scorer:
    """Workers load it once for themselves, so that it does not travel with every task."""
    scorer = Scorer(
        load_model(model.path) if model else None,
        load_profile(profile.path) if profile else None,
        policy,
    )
    for source in filter(None, (model, profile)):
        source.read()
    return scorer
