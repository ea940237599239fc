import numpy as np
import pytest
from scipy import stats

from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.calibration import HeldOut


@pytest.mark.parametrize("runs", [8, 40])
@pytest.mark.parametrize("law", [stats.expon, stats.norm, stats.gumbel_r], ids=lambda d: d.name)
@pytest.mark.parametrize("budget", [0.1, 0.005])
def test_honest_runs_cross_a_level_no_more_often_than_promised(law, runs, budget):
    samples = law.rvs(size=(300, runs), random_state=0)
    levels = [HeldOut(peaks, 1, 1e-9).threshold(budget, -10, 200) for peaks in samples]
    crossed = law.sf(levels)
    assert crossed.mean() <= budget + 3 * stats.sem(crossed)
    if law is stats.expon and budget < 0.1:  # where the formula is exact, it wastes nothing
        assert crossed.mean() > budget / 2


def test_few_runs_or_parts_of_one_run_are_never_extrapolated():
    assert HeldOut(np.arange(7.0), 1, 0.1).p_value(1e6) == 1 / 8
    assert HeldOut(np.arange(50.0), 1, 0.1, independent=False).p_value(1e6) == 1
    assert HeldOut(np.empty(0), 1, 0.1).p_value(1e6) == 1


def test_extrapolation_has_a_limit_and_is_not_fooled_by_ties():
    held_out = HeldOut(np.zeros(19), 1, 0.1)
    assert held_out.p_value(0.01) == 1 / 20
    assert held_out.p_value(1e6) == 1 / 20 / POLICY.furthest_reach


@pytest.mark.parametrize("runs", [4, 20])
def test_the_runs_said_to_be_needed_are_enough(runs):
    def held_out(count):
        return HeldOut(stats.norm.ppf((np.arange(count) + 0.5) / count), 1, 0.05)

    more = held_out(runs).more_runs_needed(6, 1e-4)
    assert held_out(runs).p_value(6) > 1e-4 >= held_out(runs + more).p_value(6)
