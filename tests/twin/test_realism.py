"""The twin against real H200 captures. benchmarks/twin_realism.py gives the full figures."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from tests.twin.h200_rows import matrix, real_rows, twin_row
from tracecap.twin import load_twin_rig


@pytest.fixture(scope="module")
def held_out(data_dir):
    """Real rows of two families that the twin was not tuned on, and a twin capture of each."""
    rows = [row for row in real_rows(data_dir) if row.workload.family in ("mistral7b", "phi4")]
    assert len(rows) == 16
    assert not any(row.tuned_on for row in rows)
    rig = load_twin_rig("twin-h200")
    return rows, [twin_row(row.workload, rig, seed=0) for row in rows]


@pytest.mark.parametrize("column", ["env_cv", "env_skew", "env_ac_lag1", "env_frac_2_10hz"])
def test_the_twin_ranks_the_modes_of_unseen_families_and_beats_a_constant(held_out, column):
    real, twin = (matrix(rows, [column]).ravel() for rows in held_out)
    assert spearmanr(real, twin)[0] >= 0.7
    assert np.abs(twin - real).mean() < 0.6 * np.abs(np.median(real) - real).mean()
