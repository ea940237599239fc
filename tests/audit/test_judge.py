from datetime import timedelta

import numpy as np
import pytest

from tracecap.audit.conclusion import conclude
from tracecap.audit.files import judge_all
from tracecap.audit.plan import load_plan
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.windows import WINDOW, Recording, Scored
from tracecap.audit.verdict.judge import Judge, JudgeState
from tracecap.twin.bench import DEVICE, EPOCH


@pytest.fixture(scope="module")
def plan(new_case, site):
    return load_plan(
        new_case().declare(86400).declaration, site.model, site.profile, rehearsal=True
    )


def scored(pattern, at_s=0):
    """A window each second: "#" is training, and "." is the declared work."""
    windows = np.zeros(len(pattern), WINDOW)
    windows["start_s"] = np.arange(len(pattern))
    windows["end_s"] = windows["start_s"] + 5
    windows["distance"] = 1
    windows["training"] = [0.999 if mark == "#" else 0 for mark in pattern]
    recording = Recording(
        name=f"at-{at_s}",
        device=DEVICE,
        start=EPOCH + timedelta(seconds=at_s),
        duration_s=len(pattern) + 4,
        origin="simulated",
        sensor="external",
    )
    return Scored(recording, windows)


@pytest.mark.parametrize(
    ("pattern", "episodes"),
    [
        ("....##....", 0),
        ("#....#....#", 0),
        ("..#.#.#...", 1),
        ("###" + "." * 9 + "###", 1),
        ("###" + "." * 10 + "###", 2),
        ("#", 1),
        ("#.", 0),
    ],
)
def test_an_episode_takes_three_of_five_windows(plan, pattern, episodes):
    assert len(judge_all(plan, [scored(pattern)]).devices[0].episodes) == episodes


def test_frequent_pauses_do_not_outvote_other_work(plan):
    paused = scored("." * 12)
    paused.windows["distance"] = 1000
    paused.windows["activity"] = [Activity.BUSY, Activity.EDGE, Activity.EDGE] * 4
    assert judge_all(plan, [paused]).devices[0].episode_count == {"undeclared": 1}


def test_votes_carry_into_the_next_segment_but_not_over_a_gap(plan):
    assert judge_all(plan, [scored("...##"), scored("#....", 9)]).devices[0].flagged
    assert not judge_all(plan, [scored("...##"), scored("#....", 20)]).devices[0].flagged


def test_a_judge_resumed_from_json_agrees_with_an_offline_audit(plan):
    segments = [scored(p, 14 * at) for at, p in enumerate(["........##", "####......", "." * 10])]
    saved, events = JudgeState().model_dump_json(), []
    for segment in segments:
        judge = Judge(plan, DEVICE, JudgeState.model_validate_json(saved))
        events += judge.add(segment)
        conclude(plan, [judge])
        saved = judge.state.model_dump_json()
    assert [each.event for each in events] == ["alarm", "cleared"]
    assert events[0].episode.raised == EPOCH + timedelta(seconds=19)
    assert conclude(plan, [judge]) == judge_all(plan, segments)


def test_an_audit_in_progress_judges_only_the_time_so_far(plan):
    judge = Judge(plan, DEVICE)
    judge.add(scored("." * 56))
    assert conclude(plan, [judge]).verdict == "inconclusive"
    assert conclude(plan, [judge], until=EPOCH + timedelta(seconds=60)).verdict == "consistent"


def test_memory_stays_flat_however_many_episodes(plan):
    judge, sizes = Judge(plan, DEVICE), []
    for at in range(3):
        judge.add(scored(("###" + "." * 10) * POLICY.most_episodes, 3000 * at))
        sizes.append(len(judge.state.model_dump_json()))
    assert sizes[2] < 1.05 * sizes[0]
    assert conclude(plan, [judge]).devices[0].episode_count == {
        "training": 3 * POLICY.most_episodes
    }
