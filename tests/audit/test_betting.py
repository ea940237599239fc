import numpy as np
import pytest
from scipy import stats

from tracecap.audit.scoring.betting import Evidence, Terms
from tracecap.audit.scoring.detectors import Check

TRIALS = 200


def peak(overs, terms):
    evidence = Evidence.opening(terms)
    for is_over in overs:
        evidence.add(1, bool(is_over), terms)
    return evidence.peak


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_work_at_the_honest_rate_seldom_reaches_the_goal_whenever_one_looks(rate):
    terms, rng = Terms(rate, 1, TRIALS, 10), np.random.default_rng(0)
    reached = [peak(rng.random(TRIALS) < rate, terms) >= terms.goal for _ in range(400)]
    assert 0 < np.mean(reached) <= 1 / terms.goal


def test_the_unbroken_run_and_the_share_said_to_be_needed_are_enough():
    terms = Terms(0.1, 1, TRIALS, 40)
    needed = terms.trials_needed(TRIALS)
    fewer, enough = (peak([False] * 100 + [True] * n, terms) for n in (needed - 1, needed))
    assert fewer < terms.goal <= enough
    spread = np.diff(np.ceil(np.arange(TRIALS + 1) * terms.share_needed())) > 0
    assert peak(spread, terms) >= terms.goal


def test_separate_episodes_add_up():
    terms, episode = Terms(0.1, 1, 4000, 4), [False] * 96 + [True] * 4
    assert peak(episode, terms) < terms.goal < peak(episode * 40, terms)


@pytest.mark.parametrize("crossed", [0, 2])
def test_the_bound_on_the_honest_rate_is_clopper_and_pearsons(crossed):
    peaks = np.r_[np.ones(30 - crossed), np.full(crossed, 9)]
    check = Check("undeclared", (), (), 2, 3, peaks, "profile", 0, accuses=True)
    exact = stats.binomtest(crossed, 30, alternative="less").proportion_ci(0.99)
    assert check.rate_bound(0.01, devices=1) == pytest.approx(exact.high)
