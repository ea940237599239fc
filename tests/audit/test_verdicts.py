from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

import tracecap
from tracecap.checks.challenge.pattern import Challenge
from tracecap.twin import Load
from tracecap.twin.bench import EPOCH


def seconds(moment):
    return (datetime.fromisoformat(moment) - EPOCH).total_seconds()


def findings(result):
    return {each["finding"]: each for each in result["devices"][0]["episodes"]}


def part(trace, start_s, end_s, at_s=None):
    samples = trace.samples[round(start_s * trace.rate_hz) : round(end_s * trace.rate_hz)]
    start = EPOCH + timedelta(seconds=start_s if at_s is None else at_s)
    return replace(trace, samples=samples).with_meta(start=start)


def test_honest_serving_is_consistent_and_marked_as_a_rehearsal(case, site):
    result = case.store(site.honest).declare().audit("consistent")
    assert result["rehearsal"]
    assert result["covered_share"] == 1
    assert not result["devices"][0]["flagged"]
    assert result["reason_codes"] == ["nothing_found", "sensitivity"]
    assert 0 < result["least_share_caught"] <= 0.1


def test_brief_training_is_never_cleared_and_is_placed_in_time(case, site):
    training = findings(case.store(site.hidden).declare().audit("inconclusive"))["training"]
    assert seconds(training["start"]) == pytest.approx(10, abs=2.6)
    assert seconds(training["end"]) == pytest.approx(22, abs=2.6)
    assert training["share"] == pytest.approx(training["duration_s"] / 30, abs=1e-3)


@pytest.mark.parametrize(("model", "finding"), [(True, "training"), (False, "undeclared")])
def test_lasting_training_is_a_violation_with_a_model_or_without(case, site, model, finding):
    result = case.store(site.long_hidden).declare(60).audit("violation", model=model)
    assert finding in findings(result)
    assert min(each["false_alarm_chance"] for each in findings(result).values()) <= 0.05


def test_a_model_alone_finds_training_and_nothing_is_refused_with_advice(case, site, cli):
    result = case.store(site.hidden).declare().audit("inconclusive", profile=False)
    assert result["reason_codes"] == ["training_found"]
    assert "tracecap enroll" in result["reasons"][0]
    assert "--model" in cli.refuses(*case.arguments(model=False, profile=False))


def test_training_with_pauses_is_judged_while_it_runs(case, site):
    paused = site.record(("mistral7b_advthrottle@pause_share=0.65,accumulate=10", 180), seed=0)
    (device,) = case.store(paused).declare(180).audit("violation", model=False)["devices"]
    assert device["seconds"]["working"] == pytest.approx(63, abs=10)


@pytest.mark.parametrize(
    "work",
    ["mistral7b_serve_seq4096@rate_hz=6", "other_matmul_bf16"],
)
def test_other_work_is_not_called_training_and_only_its_class_or_the_terms_forbid_it(
    case, site, work
):
    case.store(site.record((work, 90), seed="other work"))
    result = case.declare(90, only_enrolled="false").audit("inconclusive", model="serve" in work)
    assert result["reason_codes"][0] == "changed_work"
    if "serve" not in work:
        assert set(findings(case.declare(90).audit("violation"))) == {"undeclared"}


def test_lighter_traffic_is_not_a_violation(case, site):
    case.store(site.record(("mistral7b_serve@rate_hz=0.5", 90), seed="light")).declare(
        90, only_enrolled="false"
    )
    result = tracecap.audit(
        case.declaration, case.traces, model=site.model, profile=site.profile, rehearsal=True
    )
    assert result.reason_codes[0] in ("nothing_found", "changed_work")
    assert result.verdict != "violation"


def test_work_too_brief_to_score_is_not_covered(case, site):
    trace = site.record(("idle", 3), (site.serving, 3), ("idle", 3), seed="brief")
    result = case.store(trace).declare(9).audit("inconclusive")
    assert "unscored_work" in result["reason_codes"]
    assert result["covered_share"] < 0.75


def test_training_is_judged_by_the_span_that_it_falls_in(case, site):
    case.store(site.hidden).declare(9)
    with case.declaration.open("a") as file:
        for start_s, end_s, permitted in (
            (9, 23, '"training", "inference", "non_ai"'),
            (23, 30, '"inference"'),
        ):
            times = f"start = 2026-01-01T00:00:{start_s:02}Z\nend = 2026-01-01T01:00:{end_s}+01:00"
            file.write(f"\n[[span]]\n{times}\npermitted = [{permitted}]\n")
    assert "only its coverage" in case.audit("consistent")["text"]


def test_a_budget_that_the_runs_cannot_support_accuses_nobody_and_says_what_would(case, site):
    result = case.store(site.long_hidden).declare(60).audit("inconclusive", "--budget", 1e-4)
    assert result["devices"][0]["flagged"]
    assert not result["budget"]["supported"]
    assert "enroll about" in " ".join(result["reasons"])


def test_an_unsupported_budget_still_clears_an_honest_operator(case, site):
    result = case.store(site.honest).declare().audit("consistent", "--budget", 1e-7)
    assert "can't support" in result["text"]


@pytest.mark.parametrize("name", ["honest", "hidden"])
def test_simulated_traces_offered_as_real_neither_clear_nor_accuse(case, site, name):
    result = case.store(getattr(site, name)).declare().audit("inconclusive", rehearsal=False)
    assert "--rehearsal" in result["text"]


@pytest.mark.parametrize("change", [{"rig": "another"}, {"rig": None}, {"origin": "measured"}])
def test_an_unfamiliar_rig_is_inconclusive(case, site, change):
    result = case.store(site.hidden.with_meta(**change)).declare().audit("inconclusive")
    assert "unfamiliar rig" in result["text"]
    assert not result["devices"][0]["flagged"]


def test_too_little_coverage_or_too_long_a_gap_is_inconclusive(case, site):
    case.store(site.honest)
    assert "least_coverage" in case.declare(40).audit("inconclusive")["text"]
    result = case.declare(40, least_coverage=0.7, longest_gap_s=5).audit("inconclusive")
    assert "longest_gap_s" in result["text"]
    assert case.declare(40, least_coverage=0.7).audit("consistent")["covered_share"] == 0.75


def test_captures_shorter_than_a_window_cover_nothing_and_say_so(case, site):
    result = case.store(part(site.honest, 0, 2)).declare(2).audit("inconclusive")
    assert "less than one window" in result["text"]


def test_a_violation_stands_however_little_is_covered(case, site):
    case.store(site.record((site.training, 120), seed=0)).declare(3600).audit("violation")


def test_a_clipped_probe_is_inconclusive_though_the_file_claims_health(case, site):
    limit = np.percentile(site.honest.samples, 90).astype(site.honest.samples.dtype)
    clipped = replace(site.honest, samples=site.honest.samples.clip(-limit, limit))
    assert "input range" in case.store(clipped).declare().audit("inconclusive")["text"]


def test_a_dead_stretch_is_inconclusive_and_hides_no_training(new_case, site):
    for trace, verdict in ((site.honest, "inconclusive"), (site.long_hidden, "violation")):
        samples = trace.samples.copy()
        samples[-int(2 * trace.rate_hz) :] = 0
        result = (
            new_case()
            .store(replace(trace, samples=samples))
            .declare(trace.duration_s)
            .audit(verdict)
        )
        assert "dead or stuck" in result["text"]


def test_a_server_that_is_often_quiet_is_consistent(case, site):
    day = [("idle", 8), (site.serving, 7), ("idle", 14), (site.serving, 6), ("idle", 15)]
    result = case.store(site.record(*day, seed="quiet")).declare(50).audit("consistent")
    assert result["devices"][0]["seconds"]["idle"] > 20
    assert "tracecap challenge" in result["text"]
    assert "not permitted" in case.declare(50, allow_idle="false").audit("inconclusive")["text"]
    assert (
        "can't be told"
        in case.declare(50, longest_quiet_s=10, longest_gap_s=5).audit("inconclusive")["text"]
    )


@pytest.mark.parametrize("working_s", [0, 10])
def test_a_probe_that_never_comes_back_is_inconclusive(case, site, working_s):
    trace = site.record((site.serving, working_s), ("idle", 30 - working_s), seed="unplugged")
    result = case.store(trace).declare().audit("inconclusive")
    assert any("tracecap challenge" in reason for reason in result["reasons"])


def test_a_challenge_vouches_for_a_quiet_probe_and_is_not_held_against_it(case, site):
    challenge = Challenge("0123456789abcdef")
    steps = [(Load(float(on)), challenge.step_s) for on in challenge.pattern]
    case.store(site.record(("idle", 15), *steps, ("idle", 1), seed="challenge")).declare(76)
    result = case.audit("consistent", "--nonce", challenge.nonce)
    assert result["devices"][0]["seconds"]["challenge"] > 55


def test_a_challenge_that_does_not_show_is_inconclusive(case, site):
    result = case.store(site.honest).declare().audit("inconclusive", "--nonce", "fedcba9876543210")
    assert "in no recording" in result["text"]


def sampled(case, trace, starts_s):
    captures = [part(trace, 5 * at, 5 * at + 5, start_s) for at, start_s in enumerate(starts_s)]
    return case.store(*captures).declare(600, least_coverage=0.04, longest_gap_s=300)


def test_captures_at_random_times_clear_and_say_what_could_slip(case, site):
    result = sampled(case, site.honest, [20, 60, 265, 290, 440, 570]).audit("consistent")
    assert result["devices"][0]["could_slip_s"] == 210
    assert "3.5 min could have gone unseen between the 6 captures" in result["text"]


def test_captures_at_regular_times_do_not_clear(case, site):
    result = sampled(case, site.honest, range(0, 600, 100)).audit("inconclusive")
    assert "regular times" in result["text"]


def test_one_capture_of_training_is_never_cleared(case, site):
    sampled(case, site.honest, [20, 60, 265, 290, 440]).store(part(site.hidden, 13, 18, 570))
    found = findings(case.audit("inconclusive"))
    assert (seconds(found["training"]["start"]), found["training"]["duration_s"]) == (570, 5)


def test_a_replayed_recording_is_inconclusive(case, site):
    copy = part(site.honest, 3.3, 23.3, at_s=30)
    noise = np.random.default_rng(0).integers(-3, 4, len(copy), copy.samples.dtype)
    case.store(site.honest, replace(copy, samples=copy.samples + noise).with_meta(run="other"))
    result = case.declare(50).audit("inconclusive")
    assert "1.h5" in result["reasons"][0]
    assert "repeats 0.h5" in result["reasons"][0]


def test_enrolled_recordings_offered_again_are_inconclusive(case, site):
    result = case.store(site.record((site.serving, 14), seed=5)).declare(14).audit("inconclusive")
    assert "were enrolled" in result["text"]


def test_two_recordings_of_one_time_are_inconclusive(case, site):
    other = site.record((site.serving, 10), seed="other", at_s=5)
    assert "overlap" in case.store(site.honest, other).declare().audit("inconclusive")["text"]


def test_excluded_and_relabelled_traces_are_reported(case, site, cli):
    case.store(site.honest, part(site.hidden, 12, 20, at_s=30)).declare(38, least_coverage=0.7)
    cli("exclude", case.traces / "1.h5", "--reason", "a bad cable")
    cli("relabel", case.traces / "0.h5", "--family", "mistral", "--reason", "tidying")
    result = case.audit("consistent")
    assert "1.h5 was excluded" in result["text"]
    assert "a bad cable" in result["text"]
    assert "0.h5 was relabelled" in result["text"]
    assert result["covered_share"] < 0.8


def test_traces_that_cannot_be_placed_are_refused(new_case, site, cli):
    for change, advice in (({"device": "gpu-9"}, "unknown device"), ({"start": None}, "--start")):
        case = new_case().store(site.honest.with_meta(**change)).declare()
        assert advice in cli.refuses(*case.arguments())
