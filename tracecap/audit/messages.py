"""Why a verdict is what it is, and what to do next, in words for a reader who is no engineer.

A hint for the terminal goes in brackets and backticks, as in "(`--profile`)". A sentence must be
whole without it, since a report leaves it out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tracecap import words
from tracecap.audit.plan import AuditPlan
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.detectors import EpisodeKind
from tracecap.audit.verdict.books import LineName
from tracecap.audit.verdict.ledger import LINE_NAMES
from tracecap.audit.verdict.result import AuditResult, DeviceResult, JudgedEpisode, Remark
from tracecap.audit.verdict.rules import Alike, Reason
from tracecap.trace import LABELS

_HINT = re.compile(r" \(`(tracecap [a-z]+( --[a-z-]+)?|--[a-z-]+|[a-z]+(_[a-z]+)+)`\)")
_ADVICE = re.compile(r"; [^;:`]*`(tracecap [^`]*|\w+=[^`]*)`[^;:]*$")
"""An error that became a reason ends in advice, which may name an argument or a command."""
_MOST_LISTED = 3
_IDLE_SOURCES = {
    "recordings": "enrolment showed",
    "model": "the model's idle traces showed",
    "gpu_model": "the declared GPU model allows",
}
_REMEDIES: dict[LineName, str] = {
    "checked": "enroll more runs and known training, so that a smaller share could be missed",
    "idle": "measure it in watts, and unload idle GPUs",
    "flagged": "have the episodes explained, and enroll any that are honest",
    "not_scored": "mend the sensor, enroll the work, or record for longer at a time",
    "not_recorded": "record more of the declared time",
    "outside": "declare it",
}
_ENROLL = (
    "enroll recordings of the declared work (`tracecap enroll`), and audit against them "
    "(`--profile`)"
)
_SENTENCES: dict[str, str] = {
    "nothing_found": "nothing against the declaration was found in {covered_s} of recordings, "
    "which cover {covered_share} of the declared time",
    "not_measured": "the traces are {origins}, so they say nothing of a real GPU; "
    "they serve only for a rehearsal (`--rehearsal`)",
    "no_recordings": "no recording of this device falls in its declared time; "
    "check the dates and zones",
    "more_faulty_recordings": "{count} more of its recordings can't be trusted either",
    "dead_sensor": "the sensor was dead or stuck for {dead_s}; "
    "check its cable, and prove that it works with a test load (`tracecap challenge`)",
    "overlap": "recordings overlap by {overlap_s}, and one GPU has one history; "
    "check their start times and devices",
    "enrolled_again": "the recordings repeat ones that were enrolled; audit new recordings",
    "idle_not_permitted": "the GPU seemed {use} for {idle_s}, which is not permitted",
    "low_coverage": "usable recordings cover {covered_share} of the declared time, and the "
    "declaration asks for {least_share} (`least_coverage`)",
    "long_gap": "nothing usable was recorded for {gap_s} on end, and the declaration allows "
    "{allowed_s} (`longest_gap_s`)",
    "short_recordings": "{count} of its recordings lasted less than one window of {window_s}; "
    "record for longer, or enroll with a shorter window",
    "unconfirmed_quiet": "the signal was quiet for {quiet_s} on end, and with this probe an idle "
    "GPU can't be told from an unplugged one; run a test load (`tracecap challenge`) during quiet "
    "spells and at the end, and give the audit its code (`--nonce`)",
    "unfamiliar_work": "{unfamiliar_s} is unlike anything that the model has seen, and is not "
    f"counted; {_ENROLL}",
    "few_captures": "most of the time went unwatched, with only {count} captures in it; "
    "take at least {fewest}, at random times",
    "regular_captures": "the captures were taken at regular times, so other work could have been "
    "planned round them; take them at random times",
    "insensitive": "these checks flag only {caught_share} of the known training that they were "
    "tested on, so finding none means little; fit a better model, or enroll narrower work",
    "unscored_work": "{unscored_s} of work came in spells briefer than a window of {window_s}, "
    "and is not counted; record for longer at a time",
    "sensitivity": "known training ({count} controls) is caught once it takes {least_share} of "
    "{audited_s} of unbroken recording; less, or in less, could be missed",
    "sensitivity_undiluted": "{caught_share} of known training is caught when nothing else runs; "
    "training mixed with other work could be missed",
    "sensitivity_unmeasured": "nothing measured how much training these checks would miss; "
    "test them on known training from this rig (`tracecap enroll --training`)",
    "job_too_large": "{count} GPUs ran as one job for {lasted_s} from {start}, and the declaration "
    "allows {most} (`most_gpus_per_job`); the chance that separate jobs look so is at most "
    "{chance}",
    "in_flagged_job": "it ran as one job with {count} flagged GPUs, from {start}",
    "jobs_unchecked": "the declaration limits the size of a job, which only an audit of the stored "
    "recordings checks",
    "bound_exceeded": "up to {found_operations} could have been undeclared, and the declaration "
    "allows {most_operations}; the largest part, {line_operations}, is {line}",
    "beyond_gpu_model": "it drew {highest_w}, and the declared {gpu} draws at most {most_w}, so "
    "the bound can't be trusted; check the GPU model, and what the sensor covers",
    "fleet": "of {count} devices: {counts}",
}


def without_hints(text: str) -> str:
    """A reason or a note, for a reader who runs no commands."""
    return _ADVICE.sub("", _HINT.sub("", text))


def worded(plan: AuditPlan, reasons: Sequence[Reason]) -> dict[str, Any]:
    """The fields `reasons` and `reason_codes` of a result."""
    return {
        "reasons": tuple(_sentence(plan, each) for each in reasons),
        "reason_codes": tuple(each.code for each in reasons),
    }


def _sentence(plan: AuditPlan, reason: Reason) -> str:
    facts = reason.facts
    if "of" in facts:
        return finding_of(facts["of"])
    if "text" in facts:
        return str(facts["text"])
    if "finding" in facts:
        return _found(plan, reason.code, **facts)
    return _SENTENCES[reason.code].format(**{name: _said(name, facts[name]) for name in facts})


def finding_of(alike: Alike) -> str:
    """One sentence for them all: that of the most suspect."""
    first, *rest = alike.devices
    if not rest:
        return f"device {first.device}: {first.reasons[0]}"
    text = f"devices {alike.names}"
    if alike.job and first.reason_codes[0] != "job_too_large":
        text += f" ({'one' if alike.job.gpus == len(alike.devices) else 'part of one'} job)"
    is_shared = all(each.reasons[0] == first.reasons[0] for each in rest)
    return text + f", such as {first.device}" * (not is_shared) + f": {first.reasons[0]}"


def _said(name: str, value: Any) -> str:
    """A fact's name gives its unit."""
    if name.endswith("_s"):
        return words.duration(value)
    if name.endswith("_share"):
        return words.share(value)
    if name.endswith("_operations"):
        return words.operations(value)
    if name.endswith("_w"):
        return f"{value:,.0f} W"
    if name == "line":
        return f'the ledger\'s line "{LINE_NAMES[value]}": {_REMEDIES[value]}'
    if name in ("start", "chance"):
        return words.timestamp(value) if name == "start" else words.chance(value)
    if isinstance(value, dict):
        parts = (f"{count:,} {'in ' * (key == 'violation')}{key}" for key, count in value.items())
        return ", ".join(parts)
    return (
        " and ".join(value)
        if isinstance(value, list)
        else f"{value:,}"
        if isinstance(value, int)
        else value
    )


def _found(plan: AuditPlan, code: str, device: DeviceResult, finding: EpisodeKind) -> str:
    episodes = [each for each in device.episodes if each.finding == finding]
    text = (
        f"{words.FINDING_NAMES[finding]}: {words.count(device.episode_count[finding], 'episode')}, "
        f"{words.duration(device.episode_s[finding])} in all"
    )
    if not episodes:
        return text
    text += f", from {words.timestamp(episodes[0].start)}"
    if supported := [each.false_alarm_chance for each in episodes if each.supported]:
        odds = words.chance(min(supported))
        return f"{text}; the chance that honest work shows this in such an audit is at most {odds}"
    if any(each.supported for each in device.episodes):
        return f"{text}; on its own, this would be too weak to accuse"
    if code == "work_not_permitted":
        return f"{text}; no work at all is permitted then, so have it explained"
    if code == "changed_work":
        return f"{text}; other work of its class is permitted, so explain it, or enroll it"
    return f"{text}; {_too_weak(plan, episodes)}"


def _too_weak(plan: AuditPlan, episodes: Sequence[JudgedEpisode]) -> str:
    """More runs are advised only where they could change the verdict."""
    profile = plan.scorer.profile
    text = f"the evidence can't rule out a false alarm within the {_budget(plan)} budget"
    if not profile:
        return f"{text}: {_ENROLL}"
    if more := min(filter(None, (each.more_runs_needed for each in episodes)), default=0):
        text += f": enroll about {words.count(more, 'more separate run')}"
    if not profile.kept.all():
        text += (
            "; work like the runs screening set aside accuses nobody, so if you find that they "
            "were not the declared work, enroll again without them"
        )
    return text


def _budget(plan: AuditPlan) -> str:
    return f"{100 * plan.budget:.3g}%"


def notes(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    if result.rehearsal:
        yield "this is a rehearsal, and no evidence about any real GPU or operator"
    if "telemetry" in result.sensors:
        extent = "alone" if result.telemetry_only else "in part"
        yield (
            f"this rests on the operator's own telemetry {extent}, which the operator could have "
            "edited; an external sensor can check it (`tracecap crosscheck`)"
        )
    if "unknown" in result.sensors:
        yield "some traces name no sensor, so they may be the operator's own telemetry"
    yield from _unseen(plan, result)
    yield from _ledger(plan, result)
    if plan.declaration.most_gpus_per_job:
        yield "a job is missed if it is brief or very steady, or if its logs' clocks differ much"
    yield from _calibration(plan, result)
    unchecked = [name for name in plan.declaration.devices if name not in plan.declaration.periods]
    if unchecked:
        yield f"{words.count(len(unchecked), 'listed device')} had no span, and went unaudited"
    if LABELS in plan.checks and not plan.checks[LABELS]:
        yield "where a span permits every class, only its coverage was checked"
    yield from _remarks(result.remarks)


def _remarks(remarks: Sequence[Remark]) -> Iterator[str]:
    """Many of one kind make one note. The result's `remarks` has them all."""
    kinds = defaultdict(list)
    for each in remarks:
        if not each.prevents_clearing and each.kind != "signed":
            kinds[each.kind].append(each.text)
    for kind, every in kinds.items():
        texts = list(dict.fromkeys(every))  # the GPUs of one log share its remarks
        if kind == "fitted_on" and len(texts) > 1:
            yield (
                f"{len(texts):,} of the recordings are among the traces that the model was fitted "
                "on, so their verdicts are no test of the model"
            )
        elif len(texts) > _MOST_LISTED:
            yield f"{texts[0]}; there are {len(texts) - 1:,} more remarks of this kind"
        else:
            yield from texts


def _unseen(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    worst = max(result.devices, key=lambda each: each.could_slip_s)
    coverage, idle = worst.coverage, plan.scorer.idle
    text = f"each burst of up to {words.duration(worst.could_slip_s)} could have gone unseen"
    if coverage.share < POLICY.sampled_below and coverage.stretches >= POLICY.fewest_captures:
        text += f" between the {coverage.stretches:,} captures"
    yield f"{text}; the ledger bounds their total"
    if unscored_s := sum(each.seconds.get("unscored", 0) for each in result.devices):
        yield f"{words.duration(unscored_s)} of work was too brief to score, and is not counted"
    if idle.by_level and not idle.learnt_from:
        yield (
            "this rig's idle level is not known, so idling was scored as work; enroll an idle "
            "recording (`tracecap enroll --idle`), or declare the GPU model (`gpu_model`)"
        )
    if not any(d.seconds.get(use) for d in result.devices for use in ("idle", "loading")):
        return
    if idle.by_level:
        ceiling = f"{idle.ceiling:.0f} W" if idle.in_watts else f"{idle.ceiling:.3g}"
        source = _IDLE_SOURCES[str(idle.learnt_from)]
        yield f"a draw below {ceiling} was taken for idling or loading, as {source}"
    else:
        longest_s = max(each.coverage.longest_quiet_s for each in result.devices)
        yield (
            f"the signal was quiet for up to {words.duration(longest_s)} on end; with this probe, "
            "an idle GPU looks like a very steady load, or like an unplugged probe, which only "
            "a test load rules out (`tracecap challenge`)"
        )


def _ledger(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    assert result.ledger
    lines, gpu = result.ledger.lines, plan.declaration.gpu
    if outside_s := lines["outside"].seconds:
        yield (
            f"{words.duration(outside_s)} of work was recorded outside the declared time; it was "
            "not checked, and the bound counts it"
        )
    if result.sensors and lines["checked"].energy_j is None:
        yield (
            "a sensor that gives no watts, such as an AC probe, gives time but no energy, so the "
            "bound counts its quiet time in full"
        )
    if result.ledger.missed_share == 1:
        yield "with no positive controls that were caught, the bound counts checked time in full"
    if not gpu:
        yield "no GPU model is declared (`gpu_model`), so the bound is not given in operations"
    elif gpu is plan.declaration.gpu_model:
        yield "the GPU model's figures are the declaration's own, and they scale the bound"
    else:
        yield from gpu.caveats


def _calibration(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    budget, model, profile = result.budget, plan.scorer.model, plan.scorer.profile
    if accused_s := [each.shortest_accused_s for each in result.checks if each.shortest_accused_s]:
        yield (
            f"an unbroken departure must last {words.duration(min(accused_s))} or more to be a "
            "violation; a shorter one is inconclusive, unless it recurs"
        )
    elif any(each.accuses for checks in plan.checks.values() for each in checks):
        text = f"the held-out runs can't support any violation within a budget of {_budget(plan)}"
        more = (
            f"; about {words.count(budget.more_runs_needed, 'more run')} of the declared work would"
        )
        yield text + more * bool(budget.more_runs_needed)
    if profile and not plan.declaration.only_enrolled:
        yield "work unlike the profile is permitted (`only_enrolled`), so only a model can accuse"
    if not model:
        yield "no model was used, so training shows only as not the declared work"
    if not profile:
        yield "no profile was used, so work of a permitted class passes, whatever it is"
        return
    if not profile.info.independent_runs:
        yield "the profile has fewer than three separate runs, and supports no false-alarm claim"
    if not profile.info.screened_by_model and "training" not in profile.info.classes:
        yield "no model screened the enrolled runs, so training planted among them could pass"
    if set_aside := [run for run in profile.info.runs if run.set_aside]:
        yield (
            f"screening set aside {words.count(len(set_aside), 'enrolled run')}; "
            f"{set_aside[0].name} {set_aside[0].set_aside}"
        )
