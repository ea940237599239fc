from collections import Counter
from itertools import islice

import numpy as np
import pytest

import tracecap
from tracecap.adversarial.audits import AuditArena
from tracecap.adversarial.evasions import Evasion, Routine, cost
from tracecap.adversarial.space import AuditMoves
from tracecap.twin import load_twin_rig
from tracecap.workloads import parse_workload

COVER = "qwen4b_inference"
SMALL = ("--duration", 20, "--captures", 3, "--jobs", 1)
PLAIN = Evasion.of((), {})


def enrolled(cli, folder, workload):
    rig = ("--setup", "twin-h200-nvml", "--duration", 30, "--captures", 8, "--jobs", 1)
    cli("simulate", "--workload", workload, *rig, "-o", folder / "runs")
    cli("enroll", folder / "runs", "--window", 2, "--jobs", 1, "-o", folder / "own.profile")
    return folder / "own.profile"


@pytest.fixture(scope="module")
def profile(cli, tmp_path_factory):
    return enrolled(cli, tmp_path_factory.mktemp("profile"), COVER)


def trying(monkeypatch, *routines):
    known = [Evasion((), (), each) for each in routines]
    monkeypatch.setattr(AuditMoves, "known", lambda _: known)
    return "--trials", len(known)


def test_a_users_strategy_is_audited_and_listed_though_it_fails(profile):
    def openly(actions, context):
        yield from actions

    found = tracecap.search_evasions(
        profile=profile, cover=COVER, strategies=openly, duration_s=20, trials=1, captures=2, jobs=1
    )
    assert [(each["strategy"], each["passed"]) for each in found["winners"]] == [("openly", 0)]


def test_the_greatest_share_that_stays_consistent_wins(cli, profile, monkeypatch):
    trials = trying(monkeypatch, Routine(), Routine(0.05, 5.0), Routine(0.05, 2.0))
    search = ("--profile", profile, "--cover", COVER, *SMALL, *trials)
    found = cli.json("evade", "search", *search, "--only-enrolled", "--false-alarm-budget", 0.01)
    best = found["cheapest"]["full"]
    assert (best["strategy"], best["routine"]["cover_s"]) == ("plain", 2)
    assert best["share"] == pytest.approx(0.05 / 2.05)
    assert best["audits"] == 3
    assert best["passed"] >= 2
    assert found["control"] == {"audits": 3, "passed": 3}
    assert (found["origin"], found["families"]) == ("simulated", ["qwen4b"])
    assert found["only_enrolled"]
    assert found["false_alarm_budget"] == 0.01
    text = cli("evade", "--search", *search).stdout
    assert "cover 2 s, train 0.05 s" in text
    assert "2.4% of full speed gets past" in text


def test_training_between_pauses_does_not_pass(cli, profile, monkeypatch):
    trials = trying(monkeypatch, Routine(1.0, pause_after_s=2.0), Routine(power_share=0.4))
    found = cli.json("evade", "search", "--profile", profile, "--cover", COVER, *SMALL, *trials)
    assert (found["trials"], found["winners"], found["cheapest"]) == (2, [], {"full": None})


def test_a_routine_is_played_and_paid_for_as_it_is_stated():
    rig, training = load_twin_rig(), PLAIN.on("qwen4b")
    routine = Routine(2.0, 5.0, 0.5, 2.5)
    arena, seconds = AuditArena(None, rig, parse_workload(COVER)), Counter()
    for workload, spell_s in islice(arena._stretches(routine, training, 0), 1, 5):
        seconds[workload.label] += spell_s
    assert seconds == {"training": 2, "inference": 5, "non_ai": 3}
    assert cost(training, rig, routine) == pytest.approx(0.8)
    assert 0.2 < cost(training, rig, Routine(power_share=0.5)) < 0.7


def test_every_move_is_made_and_fits_the_audit():
    rng, moves, routines = np.random.default_rng(0), AuditMoves(5.0, 90.0), []
    for evasion in [*moves.known(), *(moves.random(rng) for _ in range(20))]:
        for _ in range(6):
            evasion = moves.mutated(rng, evasion)
            routines.append(evasion.routine)
    assert all(0 < each.burst_s <= each.period_s < 91 for each in routines)
    for move in ("cover_s", "pause_before_s", "pause_after_s"):
        assert {bool(getattr(each, move)) for each in routines} == {True, False}
    assert min(each.power_share for each in routines) < 0.5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "with --cover"),
        (["--cover", "other_sort"], "the cover alone is not consistent in 3 of 3"),
        (["--cover", "qwen4b_training_full"], "is training"),
        (["--cover", COVER, "--setup", "twin-h200"], "unfamiliar rig"),
        (["--cover", COVER, "--plot", "cost.png"], "--plot does not go with --profile"),
        (["--cover", COVER, "--false-alarm-budget", 0.9], "false-alarm budget"),
    ],
)
def test_bad_searches_of_an_audit_are_refused(cli, profile, arguments, words):
    assert words in cli.refuses("evade", "search", "--profile", profile, *SMALL, *arguments)


def test_a_search_needs_something_to_attack(cli):
    assert "--model, --profile or both" in cli.refuses("evade", "search")
    assert "--cover goes with --profile" in cli.refuses("evade", "search", "--cover", COVER)
