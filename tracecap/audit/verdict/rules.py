"""The rules that decide a verdict. They give coded reasons; `messages` puts those into words."""

from collections.abc import Iterator, Sequence
from typing import Any

from tracecap.audit.plan import AuditPlan
from tracecap.audit.verdict.coverage import Coverage
from tracecap.audit.verdict.judge import JudgeState
from tracecap.audit.verdict.result import DeviceResult, Remark
from tracecap.types import Verdict

_DEVICES_NAMED = 5
_FINDING_CODES = {"training": "training_found", "undeclared": "undeclared_work"}


class Reason:
    """A stable code, and the facts that its sentence needs. A `text` is already a sentence."""

    def __init__(self, code: str, **facts: Any) -> None:
        self.code, self.facts = code, facts


def decide(
    plan: AuditPlan, state: JudgeState, device: DeviceResult, remarks: Sequence[Remark]
) -> tuple[Verdict, list[Reason]]:
    """One device's verdict. Traces that no sensor recorded can neither clear nor accuse."""
    made_up = [each for each in state.origins if each != "measured" and not plan.rehearsal]
    reasons = [Reason(_FINDING_CODES[f], device=device, finding=f) for f in device.episode_count]
    if made_up:
        reasons.append(Reason("not_measured", origins=made_up))
    reasons += [*_unsound(plan, state, device.coverage), *_remarked(remarks)]
    if not made_up and any(episode.supported for episode in device.episodes):
        return "violation", reasons
    if reasons:
        return "inconclusive", reasons
    covered = {"covered_s": device.coverage.covered_s, "covered_share": device.coverage.share}
    return "consistent", [Reason("nothing_found", **covered)]


def against_all(plan: AuditPlan, remarks: Sequence[Remark]) -> Iterator[Reason]:
    """What belongs to no one device, and keeps the whole audit from `consistent`."""
    yield from _remarked(remarks)
    caught = plan.known_training_caught
    if caught is not None and caught < plan.policy.least_known_caught:
        yield Reason("insensitive", caught_share=caught)


def summary(devices: Sequence[DeviceResult]) -> list[Reason]:
    """One device's reasons, or a fleet's counts and its worst devices. They come worst first."""
    if len(devices) == 1:
        pairs = zip(devices[0].reason_codes, devices[0].reasons, strict=True)
        return [Reason(code, text=text) for code, text in pairs]
    verdicts = [each.verdict for each in devices]
    counts = {verdict: verdicts.count(verdict) for verdict in dict.fromkeys(verdicts)}
    suspects = [each for each in devices if each.verdict != "consistent"][:_DEVICES_NAMED]
    named = (Reason(d.reason_codes[0], of=d.device, text=d.reasons[0]) for d in suspects)
    return [Reason("fleet", count=len(devices), counts=counts), *named]


def _remarked(remarks: Sequence[Remark]) -> Iterator[Reason]:
    return (Reason(each.kind, text=each.text) for each in remarks if each.prevents_clearing)


def _unsound(plan: AuditPlan, state: JudgeState, coverage: Coverage) -> Iterator[Reason]:
    """Whatever keeps a device's recordings from clearing it, apart from their episodes."""
    if not state.recordings:
        yield Reason("no_recordings")
        return
    yield from (Reason("faulty_recording", text=fault) for fault in state.faults)
    if more := state.faulty_recordings - len(state.faults):
        yield Reason("more_faulty_recordings", count=more)
    if dead_s := state.seconds.get("dead"):
        yield Reason("dead_sensor", dead_s=dead_s)
    if state.overlap_s:
        yield Reason("overlap", overlap_s=state.overlap_s)
    working = max((each.windows for each in state.exposure.values()), default=0)
    if state.copied_windows > plan.policy.most_copied_share * working:
        yield Reason("enrolled_again")
    allowed = {"idle": plan.declaration.allow_idle, "loading": plan.declaration.allow_loading}
    for use, seconds in state.seconds.items():
        if not allowed.get(use, True):
            yield Reason("idle_not_permitted", use=use, idle_s=seconds)
    yield from _too_little(plan, state, coverage)


def _too_little(plan: AuditPlan, state: JudgeState, coverage: Coverage) -> Iterator[Reason]:
    declared, policy = plan.declaration, plan.policy
    if is_low := coverage.share < declared.least_coverage:
        yield Reason(
            "low_coverage", covered_share=coverage.share, least_share=declared.least_coverage
        )
    if has_gap := coverage.longest_gap_s > declared.longest_gap_s:
        yield Reason("long_gap", gap_s=coverage.longest_gap_s, allowed_s=declared.longest_gap_s)
    falls_short = is_low or has_gap
    if falls_short and state.short_recordings:
        window_s = plan.scorer.analysis.window_s
        yield Reason("short_recordings", count=state.short_recordings, window_s=window_s)
    if coverage.longest_quiet_s > declared.longest_quiet_s or (
        falls_short and coverage.unconfirmed_quiet_s
    ):
        yield Reason("unconfirmed_quiet", quiet_s=coverage.longest_quiet_s)
    if falls_short and (unfamiliar_s := state.seconds.get("unfamiliar")):
        yield Reason("unfamiliar_work", unfamiliar_s=unfamiliar_s)
    if not falls_short and coverage.share < policy.sampled_below:
        if coverage.stretches < policy.fewest_captures:
            yield Reason("few_captures", count=coverage.stretches, fewest=policy.fewest_captures)
        elif (coverage.spacing_variation or 0) < policy.least_spacing_variation:
            yield Reason("regular_captures")
