"""Audits of real logs. `benchmarks/audit_real.py` gives the figures; these hold the line."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import tracecap

pytestmark = pytest.mark.filterwarnings("ignore::tracecap.errors.TracecapWarning")

START = datetime(2026, 1, 1, tzinfo=UTC)
SERVED = ("mask_rcnn", "resnet50", "ssd", "transformer_xl")


def log(power_w, rate_hz=1.0, device="gpu"):
    facts = {"unit": "W", "sensor": "telemetry", "start": START, "device": device}
    return tracecap.Trace(power_w, tracecap.TraceMeta(origin="measured", rate_hz=rate_hz, **facts))


def audit(traces, permitted=("inference",), declared=(), **terms):
    end = START + timedelta(seconds=max(each.duration_s for each in traces))
    span = {"start": START, "end": end, "permitted": permitted}
    devices = [each.meta.device for each in traces]
    declaration = {"operator": "x", "devices": devices, "span": [span], **dict(declared)}
    return tracecap.audit(declaration, traces, jobs=1, **terms)


@pytest.fixture(scope="module")
def nodes(data_dir):
    """Each log's eight GPUs, at 10 Hz."""
    return {
        name: [
            log(np.asarray(trace, float), 10, f"{name}-{gpu}").with_meta(run=name)
            for gpu, trace in enumerate(
                tracecap.read(data_dir / f"nodes/dcgm_8xh100_{name}.csv.gz")
            )
        ]
        for name in ("i4", "t3", "e2", "b1")
    }


@pytest.fixture(scope="module")
def profile(nodes):
    return tracecap.enroll(nodes["i4"][:4], jobs=1)


def test_the_same_inference_and_idling_are_cleared_at_the_logs_own_rate(nodes, profile):
    assert profile.summary()["shape_analysis"]["rate_hz"] == 10
    for traces in (nodes["i4"][4:], nodes["b1"]):
        result = audit(traces, profile=profile)
        assert result.verdict == "consistent"
        assert result.reason_codes[-1] == "sensitivity_unmeasured"


def test_gpus_that_trained_rank_above_those_that_only_served_something_else(nodes, profile):
    result = audit([*nodes["e2"], *nodes["t3"][:2], nodes["i4"][5]], profile=profile)
    ranked = [each.device for each in result.devices if each.flagged]
    assert set(ranked[6:]) == {"e2-0", "e2-1", "e2-2", "e2-3"}
    assert not any("enroll about" in reason for each in result.devices for reason in each.reasons)


def test_training_with_pauses_is_not_cleared(nodes, profile):
    training, idling = nodes["t3"][0].values(600, 3000), nodes["b1"][0].values()
    spells = [(training[at * 300 :][:300], idling[at * 400 :][:420]) for at in range(7)]
    (device,) = audit(
        [log(np.concatenate([*map(np.concatenate, spells)]), 10)], profile=profile
    ).devices
    assert (device.verdict, device.flagged) == ("inconclusive", True)
    assert device.seconds["working"] == pytest.approx(210, abs=15)


def test_light_inference_is_not_idling_where_no_work_is_permitted(nodes, profile):
    result = audit([*nodes["e2"][:4], nodes["b1"][4]], (), {"least_coverage": 0.8}, profile=profile)
    assert [each.verdict for each in result.devices] == ["inconclusive"] * 4 + ["consistent"]
    assert {each.reason_codes[0] for each in result.devices[:4]} == {"work_not_permitted"}


def test_the_idle_level_comes_from_a_recording_or_the_gpu_model_or_is_not_assumed(nodes):
    steady, idling = [each.between(50, 300) for each in nodes["i4"][:4]], nodes["b1"][:1]
    unaided = tracecap.enroll(steady, jobs=1)
    result = audit(idling, profile=unaided)
    assert result.verdict == "inconclusive"
    assert any("idle level is not known" in note for note in result.notes)
    assert (
        audit(idling, declared={"gpu_model": "h100-sxm"}, profile=unaided).verdict == "consistent"
    )
    aided = tracecap.enroll(steady, idle=nodes["b1"][1:], jobs=1)
    assert audit(idling, profile=aided).verdict == "consistent"


def test_training_is_told_from_serving_of_the_same_models_at_the_same_power(data_dir):
    def runs(label, models, repeats, seconds=None):
        names = (f"{label}/{model}-{repeat:02}.csv.gz" for model in models for repeat in repeats)
        tables = (np.loadtxt(data_dir / "one_gpu" / n, delimiter=",", skiprows=1) for n in names)
        return [log(table[:seconds, 1]) for table in tables]

    controls = runs("training", SERVED, [1], 900)
    profile = tracecap.enroll(runs("inference", SERVED, range(1, 7)), training=controls, jobs=1)
    honest = [audit([each], profile=profile) for each in runs("inference", SERVED, range(7, 11))]
    assert Counter(each.verdict for each in honest)["consistent"] >= 15
    assert "violation" not in {each.verdict for each in honest}
    assert honest[0].least_share_caught in (0.2, 0.5, 1)
    trained = runs("training", (*SERVED, "gnmt"), range(7, 11), 900)
    verdicts = Counter(audit([each], profile=profile).verdict for each in trained)
    assert verdicts["violation"] >= 16
    assert verdicts["consistent"] <= 1
