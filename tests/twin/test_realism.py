"""The twin against real H200 captures. benchmarks/twin_realism.py gives the full figures."""

import numpy as np
import pytest
from scipy import signal
from scipy.stats import spearmanr

from tests.twin.h200_statistics import RATE_HZ, SEGMENT, real_rows, statistics, twin_statistics
from tracecap.twin import load_twin_rig, simulate_trace


@pytest.fixture(scope="module")
def pairs(data_dir):
    rig = load_twin_rig("twin-h200")
    genuine = [row for row in real_rows(data_dir) if not row.workload.strategy]
    rows = [row for row in genuine if row.workload.label != "non_ai"]
    return [(row, twin_statistics(row.workload, rig, seed=0)) for row in rows]


@pytest.mark.parametrize("column", ["wav_spec_centroid_hz", "env_cv"])
def test_the_twin_ranks_real_ai_captures_and_beats_a_constant_on_unseen_families(pairs, column):
    real, twin = np.array([(row.values[column], values[column]) for row, values in pairs]).T
    tuned = np.array([row.tuned_on for row, _ in pairs])
    assert (len(real), tuned.sum()) == (20, 12)
    assert spearmanr(real, twin)[0] >= 0.6
    assert np.abs(twin - real)[~tuned].mean() < np.abs(np.median(real[tuned]) - real)[~tuned].mean()


def test_envelope_variation_rises_from_inference_to_lora_to_full_training(pairs):
    apertus = [pair for pair in pairs if pair[0].workload.family == "apertus8b"]
    variation = {row.workload.mode: values["env_cv"] for row, values in apertus}
    assert variation["forward"] < variation["lora"] < variation["full"]


def test_the_benchmarks_spectrum_is_welchs():
    samples = simulate_trace("qwen4b_inference", load_twin_rig(), duration_s=1).samples
    hz, density = signal.welch(samples.astype(float), RATE_HZ, nperseg=SEGMENT)
    centroid_hz = hz @ density / density.sum()
    assert statistics(samples)["wav_spec_centroid_hz"] == pytest.approx(centroid_hz, rel=1e-3)
