"""Step three of an audit: from what the judges remember, to a verdict on each device and on all."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from scipy.stats import false_discovery_control

from tracecap.audit import messages
from tracecap.audit.plan import AuditPlan
from tracecap.audit.scoring.detectors import Check
from tracecap.audit.verdict import rules
from tracecap.audit.verdict.episodes import Alarm
from tracecap.audit.verdict.judge import Judge
from tracecap.audit.verdict.result import (
    AuditResult,
    Budget,
    CheckResult,
    DeviceResult,
    JudgedEpisode,
    Remark,
)
from tracecap.types import Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("violation", "inconclusive", "consistent")
_SLACK = 1 + 1e-9


def conclude(
    plan: AuditPlan,
    judges: Sequence[Judge],
    until: datetime | None = None,
    remarks: Sequence[Remark] = (),
) -> AuditResult:
    """A declared device with no judge has no recordings. `until` cuts the declared time short."""
    given = {judge.device: judge for judge in judges}
    judges = [given.get(device) or Judge(plan, device) for device in plan.declaration.periods]
    until_s = until.timestamp() if until else math.inf
    remarks_of = defaultdict(list)
    for remark in remarks:
        remarks_of[remark.device].append(remark)

    p_values = np.array([_device_p_value(judge) for judge in judges])
    rates = false_discovery_control(p_values)
    # The p-value that an episode must beat, given how many devices are accused.
    alpha = plan.budget * max(int(np.sum(rates <= plan.budget * _SLACK)), 1) / len(judges)
    devices = [
        _device(judge, rate, alpha, until_s, remarks_of[judge.device])
        for judge, rate in zip(judges, rates.tolist(), strict=True)
    ]
    devices.sort(key=_rank)
    shared = list(rules.against_all(plan, remarks_of[None]))
    verdict = devices[0].verdict
    if shared and verdict == "consistent":
        verdict = "inconclusive"

    periods = [period for judge in judges for period in judge.periods]
    sensors = sorted({sensor for judge in judges for sensor in judge.state.sensors})
    declared_s = sum(each.coverage.declared_s for each in devices)
    result = AuditResult(
        verdict=verdict,
        policy=plan.policy.version,
        **messages.worded(plan, [*rules.summary(devices), *shared]),
        notes=(),
        operator=plan.declaration.operator,
        rehearsal=plan.rehearsal,
        telemetry_only=sensors == ["telemetry"],
        origins=tuple(sorted({origin for judge in judges for origin in judge.state.origins})),
        sensors=tuple(sensors),
        start=datetime.fromtimestamp(min(each.start_s for each in periods), UTC),
        end=datetime.fromtimestamp(min(max(each.end_s for each in periods), until_s), UTC),
        covered_share=round(sum(d.coverage.covered_s for d in devices) / (declared_s or 1), 5),
        budget=_budget(plan, judges),
        checks=tuple(_check(plan, check) for check in plan.checks_by_key.values()),
        known_training_caught=plan.known_training_caught and round(plan.known_training_caught, 3),
        remarks=tuple(remarks),
        devices=tuple(devices),
    )
    return result.model_copy(update={"notes": tuple(messages.notes(plan, result))})


def _rank(device: DeviceResult) -> tuple[int, float, float, float]:
    p_value = min((each.false_alarm_chance for each in device.episodes), default=2.0)
    flagged_s = sum(device.episode_s.values())
    return _WORST_FIRST.index(device.verdict), p_value, -flagged_s, device.coverage.share


def _runs_taken(judge: Judge) -> dict[str, float]:
    """For each check, how many held-out runs' worth of trials it has had on this device."""
    checks = judge.plan.checks_by_key
    return {
        key: checks[key].held_out.runs_in(exposure.windows, exposure.stretches)
        for key, exposure in judge.state.exposure.items()
    }


def _alarms(judge: Judge) -> list[Alarm]:
    return sorted([*judge.state.alarms, *judge.open_alarms], key=lambda each: each.start_s)


def _p_values(judge: Judge, alarm: Alarm) -> tuple[float, float]:
    """With and without the tail. A model's view of work that it has never seen supports nothing."""
    if alarm.unfamiliar_windows > judge.plan.policy.most_unfamiliar_share * alarm.windows:
        return 1.0, 1.0
    held_out = judge.plan.checks_by_key[alarm.check].held_out
    runs = sum(_runs_taken(judge).values())
    tail, counted = held_out.p_value(alarm.peak), held_out.counted_p_value(alarm.peak)
    return min(tail * runs, 1.0), min(counted * runs, 1.0)


def _device_p_value(judge: Judge) -> float:
    return min((_p_values(judge, alarm)[0] for alarm in _alarms(judge)), default=1.0)


def _device(
    judge: Judge, rate: float, alpha: float, until_s: float, remarks: Sequence[Remark]
) -> DeviceResult:
    plan, state = judge.plan, judge.state
    profile, analysis = plan.scorer.profile, plan.scorer.analysis
    coverage = state.watched.summary(
        judge.periods,
        until_s,
        plan.declaration.longest_quiet_s,
        profile.info.longest_quiet_s if profile else 0.0,
        plan.policy,
    )
    episodes = [_episode(judge, alarm, alpha, coverage.declared_s) for alarm in _alarms(judge)]
    counts, seconds = dict(state.episode_count), dict(state.episode_s)
    for episode in judge.open_episodes:
        counts[episode.finding] = counts.get(episode.finding, 0) + 1
        seconds[episode.finding] = seconds.get(episode.finding, 0.0) + episode.duration_s
    challenge_s = state.seconds.get("challenge", 0.0) / max(len(state.challenges), 1)
    unseen_s = max(coverage.longest_gap_s, coverage.longest_quiet_s + challenge_s)
    device = DeviceResult(
        device=judge.device,
        verdict="consistent",
        reasons=(),
        flagged=bool(episodes),
        false_discovery_rate=_rounded(rate),
        coverage=coverage,
        could_slip_s=round(min(unseen_s + 2 * analysis.window_s, coverage.declared_s), 3),
        recordings=state.recordings,
        seconds={use: round(each, 3) for use, each in sorted(state.seconds.items())},
        episode_count=dict(sorted(counts.items())),
        episode_s={finding: round(each, 3) for finding, each in sorted(seconds.items())},
        episodes=tuple(episodes),
    )
    verdict, reasons = rules.decide(plan, state, device, remarks)
    return device.model_copy(update={"verdict": verdict, **messages.worded(plan, reasons)})


def _episode(judge: Judge, alarm: Alarm, alpha: float, declared_s: float) -> JudgedEpisode:
    episode, (p_value, counted) = judge.episode(alarm), _p_values(judge, alarm)
    held_out = judge.plan.checks_by_key[alarm.check].held_out
    wanted = alpha * _SLACK / sum(_runs_taken(judge).values())
    return JudgedEpisode(
        **dict(episode),
        share=round(min(episode.duration_s / (declared_s or 1), 1), 6),
        false_alarm_chance=_rounded(p_value),
        counted_chance=_rounded(counted),
        supported=p_value <= alpha * _SLACK,
        more_runs_needed=held_out.more_runs_needed(alarm.peak, wanted),
    )


def _budget(plan: AuditPlan, judges: Sequence[Judge]) -> Budget:
    runs: dict[str, float] = defaultdict(float)
    for judge in judges:
        for key, taken in _runs_taken(judge).items():
            runs[key] += taken
    checks = [plan.checks_by_key[key] for key in runs]
    p_value = sum(runs[check.key] * check.held_out.p_value(check.threshold) for check in checks)
    supported = p_value <= plan.budget * _SLACK
    more, more_s = 0, 0.0
    for check in [] if supported else checks:
        needed = max(
            check.held_out.more_runs_needed(check.threshold, plan.budget / sum(runs.values())), 1
        )
        more, more_s = max((more, more_s), (needed, needed * plan.run_s(check)))
    return Budget(
        asked=plan.budget,
        supported=supported,
        chance_of_any_alarm=_rounded(min(p_value, 1.0)),
        more_runs_needed=more,
        more_s_needed=round(more_s),
    )


def _check(plan: AuditPlan, check: Check) -> CheckResult:
    held_out = check.held_out
    return CheckResult(
        finding=check.finding,
        permitted=check.permitted,
        measure="probability" if check.classes else "distance",
        line=check.shown(check.threshold),
        held_out_from=check.held_out_from,
        held_out_runs=len(held_out),
        held_out_s=round(len(held_out) * plan.run_s(check)),
        highest_held_out=check.shown(held_out.peaks.max()) if len(held_out) else None,
        extrapolated=held_out.p_value(check.threshold) < held_out.counted_p_value(check.threshold),
    )


def _rounded(p_value: float) -> float:
    return float(f"{p_value:.3g}")
