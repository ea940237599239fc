"""Made-up power logs, for the corners of enrolment and scoring."""

import itertools
from datetime import timedelta

import numpy as np
import pytest

import tracecap
from tests.audit.test_real_logs import START, audit, log

pytestmark = pytest.mark.filterwarnings("ignore::tracecap.errors.TracecapWarning")


SEEDS = itertools.count(1000)


def draw(level_w, seconds, seed=0, spread=0.05):
    return level_w * (1 + spread * np.random.default_rng(seed).standard_normal(seconds))


def idle(seconds):
    return draw(60, seconds, next(SEEDS), spread=0.002)


@pytest.fixture(scope="module")
def profile():
    return tracecap.enroll([log(np.r_[idle(20), draw(250, 100, s)]) for s in range(12)], jobs=1)


def test_a_burst_of_any_length_is_scored_or_counted_but_is_never_a_fault(profile):
    for seconds in range(24, 34):
        result = audit([log(np.r_[idle(300), draw(250, seconds, 99), idle(300)])], profile=profile)
        assert result.verdict == "consistent", seconds


def test_a_heavy_burst_is_not_cleared_for_being_brief_or_at_a_recordings_end(profile):
    for power_w in (
        np.r_[idle(300), draw(600, 10), idle(300)],
        np.r_[draw(250, 106, 99), draw(400, 14)],
    ):
        assert audit([log(power_w)], profile=profile).devices[0].flagged


def test_one_reading_of_a_slow_log_is_no_idle_plateau():
    runs = [log(np.r_[130, draw(250, 60, seed)], 0.1) for seed in range(4)]
    assert tracecap.enroll(runs, jobs=1).info.idle.ceiling == 0


def test_enrolment_within_a_declaration_leaves_out_its_training():
    times = [START + timedelta(seconds=each) for each in (0, 600, 1200)]
    spans = [
        {"start": start, "end": end, "permitted": name}
        for start, end, name in zip(times, times[1:], ("inference", "training"), strict=False)
    ]
    within = {"operator": "x", "devices": ["gpu"], "span": spans}
    profile = tracecap.enroll(log(np.r_[draw(250, 600), draw(400, 600)]), within=within, jobs=1)
    assert profile.windows.mean.max() < 300


def test_long_stretches_carry_across_recordings_and_show_what_one_window_does_not():
    profile = tracecap.enroll([log(draw(250, 500, seed)) for seed in range(16)], jobs=1)
    whole = log(draw(250, 3600, 99, spread=0.1))
    parts = [whole.between(at, at + 120) for at in range(0, 3600, 120)]
    span = {"start": START, "end": START + timedelta(hours=1), "permitted": "inference"}
    result = tracecap.audit(
        {"operator": "x", "devices": ["gpu"], "span": [span]}, parts, profile=profile, jobs=1
    )
    assert [each.stretch_s for each in result.checks] == [30, 120, 480]
    assert result.verdict == "violation"
    assert result.devices[0].episodes[0].line < result.checks[0].line


def test_a_constant_draw_is_a_stuck_sensor_unless_enrolment_showed_it(profile):
    def capped(seed):
        return log(np.r_[draw(250, 120, seed), np.full(70, 250.0), draw(250, 120, seed + 50)])

    assert "dead_sensor" in audit([capped(20)], profile=profile).reason_codes
    shown = tracecap.enroll([capped(seed) for seed in range(6)], jobs=1)
    assert audit([capped(20)], profile=shown).verdict == "consistent"


def node(levels_w, shared=4):
    """Six GPUs for five minutes. The first few share their ups and downs."""
    job = draw(1, 300, 98, spread=0.035)
    return [
        log(
            draw(level_w, 300, 70 + at, 0.035)
            * (job if at < shared else draw(1, 300, 80 + at, 0.035))
        ).with_meta(device=f"node:{at}")
        for at, level_w in enumerate(levels_w)
    ]


def declared(**terms):
    span = {"start": START, "end": START + timedelta(seconds=300), "permitted": "inference"}
    return {"operator": "x", "devices": [f"node:{at}" for at in range(6)], "span": [span], **terms}


def test_a_declaration_limits_the_size_of_a_job(profile, tmp_path, cli):
    traces, job = node([250] * 6), tuple(f"node:{at}" for at in range(4))
    result = tracecap.audit(declared(most_gpus_per_job=4), traces, profile=profile, jobs=1)
    assert (result.verdict, result.groups) == ("consistent", (job,))

    for at, trace in enumerate(traces):
        tracecap.write(trace, tmp_path / "logs" / f"{at}.h5")
    signing = {"output": tmp_path / "bundle", "key": tmp_path / "auditor", "new_key": True}
    terms = declared(most_gpus_per_job=3)
    result = tracecap.audit(terms, tmp_path / "logs", profile=profile, jobs=1, **signing)
    assert tuple(each.device for each in result.devices if each.verdict == "violation") == job
    assert result.reason_codes == ("fleet", "job_too_large")
    assert result.reasons[1].startswith("devices node:0 to 3: 4 GPUs ran as one job")
    checking = tmp_path / "bundle", tmp_path / "auditor.pub"
    assert tracecap.verify(*checking, evidence=tmp_path / "logs", recompute=True, jobs=1)[
        "verified"
    ]


def test_a_gpu_in_lockstep_with_flagged_ones_is_not_cleared(profile):
    traces = node([450, 450, 450, 250, 250, 250])
    result = tracecap.audit(declared(), traces, profile=profile, jobs=1)
    codes = {each.device: each.reason_codes[0] for each in result.devices}
    assert (codes["node:3"], codes["node:4"]) == ("in_flagged_job", "nothing_found")
    assert result.reasons[1].startswith("devices node:0 to 2 (part of one job)")


@pytest.mark.parametrize("stored", [False, True])
def test_dropped_rows_and_assumed_columns_reach_the_report(stored, profile, cli, tmp_path):
    rows = [f"{START.timestamp() + n},40,{w:.2f}" for n, w in enumerate(draw(250, 300))]
    rows[100] = "?,40,600"
    (path := tmp_path / "node.csv").write_text("\n".join(["time,cpu_w,gpu_w", *rows, ""]))

    if stored:
        cli("import", path, "--device", "gpu", "-o", path := tmp_path / "corpus")
    span = {"start": START, "end": START + timedelta(seconds=300), "permitted": "inference"}
    declaration, report = {"operator": "x", "devices": ["gpu"], "span": [span]}, tmp_path / "r.html"
    result = tracecap.audit(declaration, path, profile=profile, report=report, jobs=1, device="gpu")
    assert {"dropped_rows", "assumed"} <= {remark.kind for remark in result.remarks}
    assert "node.csv: left out 1 of its rows (no readable time: 1)" in result.notes
    assert "left out 1 of its rows" in report.read_text()
    assert "gpu_w" in report.read_text()
