"""Why a verdict is what it is, and what to do next, in words for a reader who is no engineer."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tracecap import words
from tracecap.audit.detectors import Check
from tracecap.audit.plan import AuditPlan
from tracecap.audit.result import AuditResult, DeviceResult, JudgedEpisode, Remark
from tracecap.audit.verdict.coverage import Coverage
from tracecap.audit.verdict.judge import JudgeState

SAMPLED_BELOW = 0.5
"""With less coverage, the verdict rests on the operator not knowing when samples are taken."""
FEWEST_SAMPLES = 5
LEAST_SPACING_VARIATION = 0.2
LEAST_KNOWN_CAUGHT = 0.5
_COPIED_SHARE = 0.05
_DEVICES_NAMED = 5


def run_s(plan: AuditPlan, check: Check) -> float:
    """The typical length of one of the check's held-out runs."""
    analysis = plan.scorer.analysis
    step_s = analysis.hop_s
    if check.held_out_from == "model" and plan.scorer.model:
        step_s = plan.scorer.model.analysis.hop_s
    return analysis.window_s + (check.held_out.windows_per_run - 1) * step_s


def findings(plan: AuditPlan, device: DeviceResult) -> Iterator[str]:
    accused = any(each.supported for each in device.episodes)
    for finding, total in device.episode_count.items():
        episodes = [each for each in device.episodes if each.finding == finding]
        text = (
            f"{words.FINDING_NAMES[finding]}: {words.count(total, 'episode')}, "
            f"{words.duration(device.episode_s[finding])} in all"
        )
        if not episodes:
            yield text
            continue
        text += f", from {words.timestamp(episodes[0].start)}"
        best = min(episodes, key=lambda each: (each.false_alarm_chance, each.more_runs_needed))
        if best.supported:
            odds = words.chance(best.false_alarm_chance)
            basis = (
                "by extrapolation" if best.counted_chance > best.false_alarm_chance else "by count"
            )
            yield f"{text}; the chance that honest work shows this is put at {odds}, {basis}"
        elif accused:
            yield f"{text}; on its own, this would be too weak to accuse"
        else:
            yield f"{text}; {_too_weak(plan, best)}"


def _too_weak(plan: AuditPlan, episode: JudgedEpisode) -> str:
    profile = plan.scorer.profile
    text = f"the held-out runs can't rule out a false alarm within the {_budget(plan)} budget"
    if not profile:
        return f"{text}: `tracecap enroll` recordings of the declared work, and pass --profile"
    if episode.more_runs_needed:
        text += f": enroll about {words.count(episode.more_runs_needed, 'more separate run')}"
    if not profile.kept.all():
        text += (
            "; the runs that screening set aside count as false alarms, so if you find that they "
            "were not the declared work, enroll again without them"
        )
    return text


def _budget(plan: AuditPlan) -> str:
    return f"{100 * plan.budget:.3g}%"


def clear(device: DeviceResult) -> str:
    coverage = device.coverage
    return (
        f"nothing against the declaration was found in {words.duration(coverage.covered_s)} of "
        f"recordings, which cover {words.share(coverage.share)} of the declared time"
    )


def unreal(plan: AuditPlan, state: JudgeState) -> list[str]:
    """Traces that no sensor recorded can neither clear nor accuse."""
    made_up = [origin for origin in state.origins if origin != "measured"]
    if plan.rehearsal or not made_up:
        return []
    return [
        f"the traces are {' and '.join(made_up)}, so they say nothing of a real GPU; "
        "pass --rehearsal to practise on them"
    ]


def doubts(plan: AuditPlan, state: JudgeState, coverage: Coverage) -> Iterator[str]:
    """Whatever keeps a device from being cleared, apart from its episodes."""
    if not state.recordings:
        yield "no recording of this device falls in its declared time; check the dates and zones"
        return
    yield from state.faults
    if more := state.faulty_recordings - len(state.faults):
        yield f"{words.count(more, 'more recording')} can't be trusted either"
    if dead_s := state.seconds.get("dead"):
        yield (
            f"the sensor was dead or stuck for {words.duration(dead_s)}; "
            "check its cable, and prove that it works with `tracecap challenge`"
        )
    if state.overlap_s:
        yield (
            f"recordings overlap by {words.duration(state.overlap_s)}, and one GPU has one "
            "history; check their start times and devices"
        )
    working = max((each.windows for each in state.exposure.values()), default=0)
    if state.copied_windows > _COPIED_SHARE * working:
        yield "the recordings repeat ones that were enrolled; audit new recordings"
    declaration = plan.declaration
    allowed = {"idle": declaration.allow_idle, "loading": declaration.allow_loading}
    for use, seconds in state.seconds.items():
        if not allowed.get(use, True):
            yield f"the GPU seemed {use} for {words.duration(seconds)}, which is not permitted"
    yield from _too_little(plan, state, coverage)


def _too_little(plan: AuditPlan, state: JudgeState, coverage: Coverage) -> Iterator[str]:
    declaration, found = plan.declaration, []
    if coverage.share < declaration.least_coverage:
        found.append(
            f"usable recordings cover {words.share(coverage.share)} of the declared time, and the "
            f"declaration asks for {words.share(declaration.least_coverage)} (least_coverage)"
        )
    if coverage.longest_gap_s > declaration.longest_gap_s:
        found.append(
            f"nothing usable was recorded for {words.duration(coverage.longest_gap_s)} on end, and "
            f"the declaration allows {words.duration(declaration.longest_gap_s)} (longest_gap_s)"
        )
    yield from found
    if found and state.short_recordings:
        yield (
            f"{words.count(state.short_recordings, 'recording')} lasted less than one window of "
            f"{plan.scorer.analysis.window_s:g} s; record for longer, or use a shorter --window"
        )
    if coverage.longest_quiet_s > declaration.longest_quiet_s or (
        found and coverage.unconfirmed_quiet_s
    ):
        yield (
            f"the signal was quiet for {words.duration(coverage.longest_quiet_s)} on end, and with "
            "this probe an idle GPU can't be told from an unplugged one; run `tracecap challenge` "
            "during quiet spells and at the end, and pass its --nonce"
        )
    if found and (unfamiliar_s := state.seconds.get("unfamiliar")):
        yield (
            f"{words.duration(unfamiliar_s)} is unlike anything that the model has seen, and is "
            "not counted; `tracecap enroll` recordings of the declared work, and pass --profile"
        )
    if not found and coverage.share < SAMPLED_BELOW:
        if coverage.stretches < FEWEST_SAMPLES:
            yield (
                f"most of the time went unwatched, with only {coverage.stretches} captures in it; "
                f"take at least {FEWEST_SAMPLES}, at random times"
            )
        elif (coverage.spacing_variation or 0) < LEAST_SPACING_VARIATION:
            yield (
                "the captures were taken at regular times, so other work could have been planned "
                "round them; take them at random times"
            )


def shared_doubts(plan: AuditPlan, remarks: Sequence[Remark]) -> list[str]:
    """Those that belong to no one device."""
    found = [remark.text for remark in remarks if remark.is_doubt]
    caught = plan.known_training_caught
    if caught is not None and caught < LEAST_KNOWN_CAUGHT:
        found.append(
            f"these checks flag only {words.share(caught)} of the training that the model was "
            "tested on, so finding none means little; fit a better model, or enroll narrower work"
        )
    return found


def overall_reasons(devices: Sequence[DeviceResult]) -> list[str]:
    if len(devices) == 1:
        return list(devices[0].reasons)
    counts: Counter[str] = Counter(device.verdict for device in devices)
    parts = [
        f"{counts[verdict]:,} {name}"
        for verdict, name in (
            ("violation", "in violation"),
            ("inconclusive", "inconclusive"),
            ("consistent", "consistent"),
        )
        if counts[verdict]
    ]
    reasons = [f"of {len(devices):,} devices: {', '.join(parts)}"]
    suspects = [device for device in devices if device.verdict != "consistent"]
    reasons += [f"device {each.device}: {each.reasons[0]}" for each in suspects[:_DEVICES_NAMED]]
    return reasons


def notes(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    if result.rehearsal:
        yield "this is a rehearsal, and no evidence about any real GPU or operator"
    if "telemetry" in result.sensors:
        extent = "alone" if result.telemetry_only else "in part"
        yield (
            f"this rests on the operator's own telemetry {extent}, which the operator could have "
            "edited; `tracecap crosscheck` compares it with an external sensor"
        )
    if "unknown" in result.sensors:
        yield "some traces name no sensor, so they may be the operator's own telemetry"
    yield from _unseen(plan, result)
    yield from _calibration(plan, result)
    unchecked = [name for name in plan.declaration.devices if name not in plan.declaration.periods]
    if unchecked:
        yield f"{words.count(len(unchecked), 'listed device')} had no span, and went unaudited"
    if not all(plan.checks.values()):
        yield "where a span permits every class, only its coverage was checked"
    yield from (each.text for each in result.remarks if not each.is_doubt and each.kind != "signed")


def _unseen(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    worst = max(result.devices, key=lambda each: each.could_slip_s)
    coverage, idle = worst.coverage, plan.scorer.idle
    text = f"a run of up to {words.duration(worst.could_slip_s)} could have gone unseen"
    if coverage.share < SAMPLED_BELOW and coverage.stretches >= FEWEST_SAMPLES:
        text += f" between the {coverage.stretches:,} captures"
    yield text
    if not any({"idle", "loading"} & each.seconds.keys() for each in result.devices):
        return
    if idle.by_level:
        ceiling = f"{idle.ceiling:.0f} W" if idle.in_watts else f"{idle.ceiling:.3g}"
        yield f"a draw below {ceiling} was taken for idling or loading, and not checked further"
    else:
        longest_s = max(each.coverage.longest_quiet_s for each in result.devices)
        yield (
            f"the signal was quiet for up to {words.duration(longest_s)} on end; with this probe, "
            "an idle GPU looks like a very steady load, or like an unplugged probe, which only "
            "`tracecap challenge` rules out"
        )


def _calibration(plan: AuditPlan, result: AuditResult) -> Iterator[str]:
    budget, model, profile = result.budget, plan.scorer.model, plan.scorer.profile
    if not budget.supported:
        more = words.count(budget.more_runs_needed, "more run")
        source = "the declared work" if profile else "permitted work"
        yield (
            f"the held-out runs can't support a false-alarm budget of {_budget(plan)} for an audit "
            "this long, so only a very clear episode is called a violation, and any other is "
            f"inconclusive; full support would take about {more} of {source} "
            f"({words.duration(budget.more_s_needed)})"
        )
    if not model:
        yield (
            "no model was used, so training shows only as not the declared work, and nothing "
            "measured how much of it would"
        )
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
