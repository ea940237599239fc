from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracecap.audit.conclusion import conclude, judge_all
from tracecap.audit.forecast import trial_plan
from tracecap.audit.policy import POLICY
from tracecap.audit.profile.stored import load_profile
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.windows import WINDOW, Recording, Scored
from tracecap.audit.verdict.judge import Judge, JudgeState
from tracecap.twin.bench import EPOCH

ROW_S = 5
STRENGTH = ["consistent", "inconclusive", "violation"]


@pytest.fixture(scope="module")
def scorer(site):
    """Of 24 runs that all agree, on a sensor that shows power."""
    profile = load_profile(site.profile)
    runs = [run.model_copy(update={"peak": 1.2, "set_aside": None}) for run in profile.info.runs]
    idle = profile.info.idle.model_copy(update={"by_level": True})
    return Scorer(None, profile.with_info(runs=tuple(runs), idle=idle))


def plan_for(scorer, rows, gpus=1, **terms):
    return trial_plan(scorer, ("inference",), rows * ROW_S, gpus, **terms)


def scored(scorer, pattern, at=0, device="0"):
    """A row for each mark: "." is as enrolled, "o" odd, "#" far, "l" far but light, " " idle."""
    (check,) = plan_for(scorer, 1).checks["inference",]
    marks, rows = np.array(list(pattern)), np.zeros(len(pattern), WINDOW)
    rows["start_s"] = np.arange(len(pattern)) * ROW_S
    rows["end_s"] = rows["start_s"] + ROW_S
    rows["activity"][marks == " "] = Activity.IDLE
    odd, far = 1.01 * check.threshold, 2 * check.far
    rows["distance"] = np.select([marks == m for m in ".o#l"], [1, odd, far, far])
    rows["load"] = np.where(marks == "#", 1.2 * np.median(scorer.profile.windows.rms), 1)
    recording = Recording(
        name=f"at-{at}",
        device=device,
        start=EPOCH + timedelta(seconds=at * ROW_S),
        duration_s=len(pattern) * ROW_S,
        origin="simulated",
        sensor="external",
    )
    return Scored(recording, rows)


def verdict(scorer, pattern, **terms):
    return judge_all(plan_for(scorer, len(pattern), **terms), [scored(scorer, pattern)]).verdict


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("." * 20 + "o" + "." * 20, "consistent"),
        ("." * 20 + "#" + "." * 20, "inconclusive"),
        ("." * 20 + "l" + "." * 20, "inconclusive"),
        ("." * 20 + "l" + " " * 3 + "." * 20, "consistent"),  # winding down
        (" " * 3 + "l" + "." * 20, "consistent"),
        ("." * 20 + " " * 3 + "l" + " " * 3, "inconclusive"),
        ("." * 20 + "#" + " " * 3 + "." * 20, "inconclusive"),
        ("." * 20 + "llll" + " " * 3 + "." * 20, "inconclusive"),
        ("." * 20 + "o" * 12 + "." * 20, "violation"),
        ("." * 20 + "o   " * 12 + "." * 20, "violation"),
    ],
    ids=repr,
)
def test_evidence_grows_with_work_however_it_pauses(scorer, pattern, expected):
    assert verdict(scorer, pattern) == expected


def test_changed_work_is_never_a_violation_unless_only_the_enrolled_is_permitted(scorer):
    result = judge_all(plan_for(scorer, 99, only_enrolled=False), [scored(scorer, "#" * 99)])
    assert (result.verdict, result.reason_codes) == ("inconclusive", ("changed_work",))
    assert not result.devices[0].episodes[0].more_runs_needed


@settings(max_examples=60)
@given(st.lists(st.sampled_from("..........o#"), min_size=8, max_size=120), st.data())
def test_more_of_the_same_training_never_weakens_a_verdict(scorer, marks, data):
    added = data.draw(st.sets(st.integers(0, len(marks) - 1)))
    more = ["#" if at in added else mark for at, mark in enumerate(marks)]
    before, after = (STRENGTH.index(verdict(scorer, each)) for each in (marks, more))
    assert after >= before


def test_a_longer_run_of_training_is_never_weaker_though_more_is_declared(scorer):
    strengths = [STRENGTH.index(verdict(scorer, "#" * rows)) for rows in (1, 4, 12, 48, 20_000)]
    assert strengths == sorted(strengths)
    assert strengths[2] == 2


def test_a_chosen_minute_pays_for_all_the_declared_time(scorer):
    month = plan_for(scorer, 30 * 86_400 // ROW_S)
    for at in (0, 300_000):
        assert judge_all(month, [scored(scorer, "#" * 10, at)]).verdict == "inconclusive"
    assert verdict(scorer, "#" * 10) == "violation"
    assert judge_all(month, [scored(scorer, "oo.." * 40, 0)]).verdict == "violation"
    assert judge_all(month, [scored(scorer, "oo.." * 40, 300_000)]).verdict == "inconclusive"


def test_a_long_audit_is_cleared_at_the_predicted_rate_and_accused_at_one_twentieth(scorer):
    rows, (check,) = 3 * 86_400 // ROW_S, plan_for(scorer, 1).checks["inference",]
    odd = np.random.default_rng(0).random(rows // 2) < check.predicted_rate
    assert verdict(scorer, np.where(odd.repeat(2), "o", ".")) == "consistent"
    assert verdict(scorer, ("o" * 12 + "." * 228) * (rows // 240)) == "violation"


def test_the_runs_said_to_be_needed_are_the_fewest_that_would_do(scorer):
    plan = plan_for(scorer, 720)
    (episode,) = judge_all(plan, [scored(scorer, "#" * 6)]).devices[0].episodes
    (test,) = (each for each in plan.tests().values() if each.check.scale == 1)
    fewer, enough = (test.with_more_runs(episode.more_runs_needed - less) for less in (1, 0))
    assert enough.shortest_accused_s == 6 * ROW_S < fewer.shortest_accused_s


def test_a_fleet_is_ranked_by_how_far_and_how_long_and_each_device_pays_for_its_size(scorer):
    patterns = {"0": "." * 8, "1": "o" * 8, "2": "#" * 8, "3": "...#...."}
    recordings = [scored(scorer, each, device=name) for name, each in patterns.items()]
    result = judge_all(plan_for(scorer, 8, gpus=1000), recordings)
    assert [each.device for each in result.devices[:3]] == ["2", "3", "1"]
    assert (result.verdict, verdict(scorer, "#" * 8)) == ("inconclusive", "violation")


def test_a_fleet_that_outnumbers_the_enrolled_runs_is_flagged_but_not_accused(scorer):
    runs, odd = len(scorer.profile.info.runs), [scored(scorer, "#" * 200)]
    assert judge_all(plan_for(scorer, 200, gpus=2), odd).verdict == "violation"
    first = judge_all(plan_for(scorer, 200, gpus=runs + 1), odd).devices[0]
    assert (first.verdict, first.flagged) == ("inconclusive", True)
    assert first.episodes[0].more_runs_needed > 0


def test_time_offered_twice_is_no_more_evidence(scorer):
    copies = [scored(scorer, "#" * 4) for _ in range(9)]
    assert judge_all(plan_for(scorer, 40), copies).verdict == "inconclusive"


def test_a_judge_resumed_from_json_agrees_with_an_offline_audit(scorer):
    plan, patterns = plan_for(scorer, 30), ["........##", "####......", "." * 10]
    segments = [scored(scorer, each, 10 * at) for at, each in enumerate(patterns)]
    saved, events = JudgeState().model_dump_json(), []
    for segment in segments:
        judge = Judge(plan, "0", JudgeState.model_validate_json(saved))
        events += judge.add(segment)
        conclude(plan, [judge])
        saved = judge.state.model_dump_json()
    assert [each.event for each in events] == ["alarm", "cleared"]
    assert conclude(plan, [judge]) == judge_all(plan, segments)


def test_an_audit_in_progress_judges_only_the_time_so_far(scorer):
    plan = plan_for(scorer, 1000)
    judge = Judge(plan, "0")
    judge.add(scored(scorer, "." * 12))
    assert conclude(plan, [judge]).verdict == "inconclusive"
    assert conclude(plan, [judge], until=EPOCH + timedelta(seconds=60)).verdict == "consistent"


def test_memory_stays_flat_however_many_episodes(scorer):
    plan, pattern = plan_for(scorer, 9000), "#...." * POLICY.most_episodes
    judge, sizes = Judge(plan, "0"), []
    for at in range(3):
        judge.add(scored(scorer, pattern, len(pattern) * at))
        sizes.append(len(judge.state.model_dump_json()))
    assert sizes[2] < 1.05 * sizes[0]
    counts = conclude(plan, [judge]).devices[0].episode_count
    assert counts == {"undeclared": 3 * POLICY.most_episodes}
