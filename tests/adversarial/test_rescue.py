import numpy as np
import pytest

from tracecap.classifiers.learners.rescue import SMALLEST_THRESHOLD_S, Rescued, firings, rule_of
from tracecap.classifiers.model_file import load_model
from tracecap.classifiers.registry import classifier
from tracecap.datasets.sources import ReadOptions, open_traces
from tracecap.features.analysis import choose_analysis
from tracecap.features.extract import extract
from tracecap.features.frontend import summarise
from tracecap.features.sets import dips, paper
from tracecap.twin import load_twin_rig, simulate_trace

RATE_HZ = 100_000


def hum(starts_s=(), length_s=0.02, level=-2.0, hz=1500):
    """Two seconds of ripple, which stops at each of `starts_s` while the power moves to `level`."""
    times_s = np.arange(2 * RATE_HZ) / RATE_HZ
    samples = np.sin(2 * np.pi * hz * times_s)
    for start_s in starts_s:
        samples[(times_s >= start_s) & (times_s < start_s + length_s)] = level
    return summarise(samples, 0, len(samples), RATE_HZ, RATE_HZ)


def test_dips_are_found_and_measured():
    found = dips.find_dips(hum([0.5, 1.3]))
    assert found.start_s == pytest.approx([0.5, 1.3], abs=0.003)
    assert found.recurring_size_s == pytest.approx(0.02, abs=0.003)


@pytest.mark.parametrize(
    "summary",
    [hum(), hum([0.5]), hum([0.5, 1.3], level=2.0), hum([0.5, 1.3], length_s=0.2)],
    ids=["steady", "one hiccup", "a long matrix product", "an idle server"],
)
def test_other_silences_do_not_count(summary):
    assert dips.find_dips(summary).recurring_size_s == 0


def test_a_rogowski_probes_ringing_hides_no_update_but_from_models_of_version_1():
    trace = simulate_trace("llama8b_advlora_dilute", load_twin_rig(), rate_hz=20_000)
    analysis = choose_analysis([trace], "paper+dips")
    assert extract(trace, analysis.changed(version=2)).values[0, -1] > 0.015
    assert extract(trace, analysis).values[0, -1] < 0.01


def test_the_gate_is_the_share_of_power_below_10_khz():
    assert dips.compute(hum(hz=1500))[0] > 0.99
    assert dips.compute(hum(hz=20_000))[0] < 0.01


def rows(kind, low_share, size_s):
    return np.array([[kind] * len(paper.NAMES) + [low_share, size_s]], np.float32)


@pytest.fixture(scope="module")
def rule():
    """Only honest inference below the gate should set the threshold: at 1.25 times 8 ms."""
    known = [
        ("inference", rows(0, 0.9, 0.008)),
        ("inference", rows(0, 0.2, 0.05)),
        ("non_ai", rows(1, 0.9, 0.05)),
        ("training", rows(2, 0.9, 0.001)),
    ] * 8
    estimator = classifier("paper+rescue").build(0, {"trees": 5})
    labels = np.array([label for label, _ in known])
    estimator.fit(np.concatenate([row for _, row in known]), labels, np.ones(len(known)))
    return estimator.predictor_


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (rows(0, 0.9, 0.011), "training"),
        (rows(0, 0.9, 0.009), "inference"),
        (rows(0, 0.4, 0.03), "inference"),
        (rows(1, 0.9, 0.03), "non_ai"),
    ],
)
def test_the_rule_rescues_only_gated_inference_with_large_dips(rule, row, expected):
    stored = Rescued.load(rule.arrays(), row.shape[1], 3)
    assert ("inference", "non_ai", "training")[stored.probabilities(row).argmax()] == expected


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": np.array([32, 0, 2])},
        {"columns": np.array([30, 0, 3])},
        {"threshold_s": np.array([np.nan])},
        {"base_kind": np.frombuffer(b"rescued", np.uint8)},
        {"base_kind": np.frombuffer(b"\xff", np.uint8)},
    ],
)
def test_a_damaged_rule_is_refused(rule, damage):
    with pytest.raises(ValueError, match=r"rule|array|decode"):
        Rescued.load({**rule.arrays(), **damage}, 32, 3)


def test_a_stored_rule_fires_on_the_updates_of_an_unseen_family(hardened):
    model = load_model(hardened)
    assert rule_of(model) is not None

    def run(name):
        trace = simulate_trace(name, load_twin_rig(), duration_s=6, rate_hz=20_000)
        windows = extract(trace, model.analysis)
        return trace, firings(model, trace, windows), model.decide(windows, trace.meta).top

    trace, spans, top = run("mistral7b_advlora_dilute@bare_decoys=1")
    ends_s = np.array([p.end_s for p in trace.meta.phases if p.name == "optimizer"])
    hits = [np.abs(ends_s - end_s).min() < 0.02 for _, end_s in spans]
    assert top == "training"
    assert sum(hits) >= len(ends_s) - 1 >= 3
    assert run("mistral7b_inference")[1:] == ([], "inference")


@pytest.mark.filterwarnings("ignore::tracecap.errors.TracecapWarning")
def test_real_token_decoding_seldom_shows_update_dips(data_dir):
    """It pulses at 3 Hz, and between pulses its coarse converter often rests on one code."""
    sizes_s = []
    for path in sorted((data_dir / "probe").glob("rtx4090_decode_*")):
        (trace,) = open_traces(path, ReadOptions(rate_hz=2350))
        analysis = choose_analysis([trace], "paper+dips").changed(version=dips.VERSION)
        sizes_s += extract(trace, analysis).values[:, -1].tolist()
    assert len(sizes_s) > 50
    assert np.mean(np.array(sizes_s) > SMALLEST_THRESHOLD_S) < 0.12
