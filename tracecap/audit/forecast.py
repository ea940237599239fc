"""What a model and a profile could ever support, worked out before anything is recorded."""

from datetime import UTC, datetime, timedelta
from typing import Any

from tracecap.audit.declaration import Classes, Declaration
from tracecap.audit.plan import AuditPlan, SequentialTest
from tracecap.audit.scorer import Scorer

ENROLMENT_FACTORS = (1, 2, 5, 10)
_START = datetime(2026, 1, 1, tzinfo=UTC)


def trial_plan(
    scorer: Scorer,
    permitted: Classes,
    seconds: float,
    gpus: int = 1,
    budget: float = 0.05,
    **terms: Any,
) -> AuditPlan:
    """For devices named "0", "1" and so on, which declare `seconds` from the start of 2026."""
    span = {"start": _START, "end": _START + timedelta(seconds=seconds), "permitted": permitted}
    declared = {"operator": "trial", "devices": [str(gpu) for gpu in range(gpus)], "span": [span]}
    return AuditPlan(Declaration.model_validate(declared | terms), scorer, budget, rehearsal=True)


def forecast(plan: AuditPlan) -> dict[str, Any]:
    """For the enrolment as it is, and for more of it: the least that would be a violation."""
    tests, profile = (
        [each for each in plan.tests().values() if each.check.accuses],
        plan.scorer.profile,
    )
    runs = len(profile.info.runs) if profile else 0
    helps = any(each.check.held_out_from == "profile" for each in tests)
    rows = []
    for factor in ENROLMENT_FACTORS if helps else ENROLMENT_FACTORS[:1]:
        more = [
            each.with_more_runs((factor - 1) * runs * (each.check.held_out_from == "profile"))
            for each in tests
        ]
        rows.append({"runs": factor * runs, **_least(more)})
    sensitivity = plan.sensitivity
    return {
        "gpus": len(plan.declaration.devices),
        "false_alarm_budget": plan.budget,
        "only_enrolled": plan.declaration.only_enrolled,
        "least_share_caught": sensitivity.least_share if sensitivity else None,
        "known_training_caught": plan.known_training_caught,
        "more_runs_help": helps,
        "enrolment": rows,
    }


def _least(tests: list[SequentialTest]) -> dict[str, float | None]:
    shares = (each.accusation.share_needed() for each in tests)
    return {
        "shortest_accused_s": min(
            filter(None, (t.shortest_accused_s for t in tests)), default=None
        ),
        "least_accused_share": min(filter(None, shares), default=None),
    }
