"""The reference model, as shipped."""

import shutil

import numpy as np
import pytest

import tracecap
from scripts.reference_model import REAL_ROWS, build, score
from tracecap import Trace, TraceMeta
from tracecap.classifiers.reference import MODEL_PATH, SCORES_PATH, Scores, reference_model
from tracecap.errors import InputError
from tracecap.trace import LABELS

WORKLOADS = ("llama8b_training_full", "llama8b_inference", "other_matmul_bf16")


@pytest.fixture(scope="module")
def probes(simulate):
    """As from an unknown bench: measured, at another rate and gain, and with no coupling stated."""
    meta = TraceMeta(origin="measured", rate_hz=250e3, rig="elsewhere", unit="V", scale=1e-7)
    return [Trace(simulate(w, 77, duration_s=5, rate_hz=250e3).samples, meta) for w in WORKLOADS]


def test_it_is_small_and_of_the_twin_alone():
    info = reference_model().info
    assert MODEL_PATH.stat().st_size < 3e6
    assert (info.origins, info.analysis.feature_set) == (("simulated",), "statistics")


def test_it_answers_for_an_unknown_rig_and_says_what_it_rests_on(cli, probes, tmp_path):
    results = tracecap.classify(probes)
    assert [each.label for each in results] == list(LABELS)
    assert "rests on simulation" in repr(results[0])
    tracecap.write(probes[0], path := tmp_path / "probe.h5")
    text = cli("classify", path, "--report", tmp_path / "r.html").output
    notice = cli.json("classify", path)["reference_model"]["notice"]
    assert "rests on simulation" in notice
    assert notice in " ".join(text.split())
    assert "it was right on" in (tmp_path / "r.html").read_text()


def test_it_declines_what_is_not_a_gpu_seen_by_an_ac_probe(probes):
    tone = np.sin(np.arange(1_250_000) * 1.7)
    cases = {
        "from a DC meter": probes[0].with_meta(coupling="dc"),
        "standing level": probes[0].with_meta(offset=12.0),
        "8 GPUs": probes[0].with_meta(gpu_count=8),
        "unlike the training data": Trace(tone, probes[0].meta),
    }
    for reason, result in zip(cases, tracecap.classify(cases.values()), strict=True):
        assert (result.label, reason in result.reason) == ("unknown", True), result


@pytest.mark.parametrize(
    ("rate_hz", "message"),
    [(10, "tracecap survey"), (5e3, "too slow.*200,000 Hz"), (1e6, "too short.*needs 5 s")],
)
def test_it_refuses_traces_that_lack_its_features(rate_hz, message):
    samples = np.random.default_rng(0).normal(size=50_000)
    with pytest.raises(InputError, match=message):
        tracecap.classify(Trace(samples, TraceMeta(origin="measured", rate_hz=rate_hz)))


def test_nothing_that_signs_takes_it_even_as_a_copy(cli, corpus, tmp_path):
    copy, declaration = shutil.copy(MODEL_PATH, tmp_path / "ours"), tmp_path / "declared.toml"
    cli("declare", corpus, "-o", declaration)
    cli("keygen", "-o", key := tmp_path / "a.key")
    for command in (
        ("audit", declaration, corpus, "--rehearsal"),
        ("enroll", corpus, "-o", tmp_path / "profile"),
        ("watch", declaration, "--setup", "twin-h200", "--key", key, "-o", tmp_path / "out"),
        ("terms", declaration, "--key", key, "--as", "auditor", "-o", tmp_path / "terms.json"),
    ):
        assert "no evidence in an audit" in cli.refuses(*command, "--model", copy)


def test_a_rebuilt_model_does_not_claim_the_shipped_ones_scores(probes, tmp_path, few_trees):
    names = ["qwen4b_inference", "qwen4b_training_full", "phi4_inference", "phi4_training_full"]
    (campaign := tmp_path / "c.toml").write_text(f"captures = 2\n[[group]]\nworkloads = {names}")
    tracecap.save_model(build(campaign), tmp_path / "model")
    about = tracecap.classify(probes[0], tmp_path / "model").reference_model
    assert about["real_rows"] is None
    assert "not been scored" in about["notice"]


def test_its_figures_on_real_rows_are_true(data_dir):
    shipped = Scores.model_validate_json(SCORES_PATH.read_bytes())
    assert score(reference_model(), data_dir / REAL_ROWS) == shipped
