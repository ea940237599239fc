from dataclasses import replace
from datetime import timedelta
from itertools import permutations

import numpy as np
import pytest

from tracecap.checks.crosscheck.compare import crosscheck
from tracecap.datasets.sources import find_traces
from tracecap.datasets.store.trace_file import write_traces
from tracecap.trace import Gap, HealthFinding, Trace, TraceMeta
from tracecap.twin import Bench, Stretch, load_twin_rig

PAIRS = ("a100_square", "a100_step", "rtx3090_square", "rtx3090_step", "rtx4090_step")
FORGERIES = {
    "flattened": lambda watts: np.full_like(watts, watts.mean()),
    "looped": lambda watts: np.resize(watts[: len(watts) // 3], len(watts)),
    "halved": lambda watts: watts / 2,
}


def rewritten(trace, values):
    return replace(trace, samples=values).with_meta(scale=1.0, offset=0.0)


@pytest.fixture(scope="module")
def real(data_dir):
    files = ("meter.csv", "nvidia_smi.csv")
    return [
        [find_traces([data_dir / "meter_pairs" / pair / file])[0].open() for file in files]
        for pair in PAIRS
    ]


@pytest.fixture(scope="module")
def twin():
    work = [("idle", 3), ("llama8b_decode", 5), ("idle", 4), ("llama8b_training_lora", 6)]
    bench = Bench(load_twin_rig("twin-h200"), [Stretch(*each) for each in [*work, ("idle", 3)]], 1)
    analog = {name: bench.trace(sensor=name, rate_hz=5000) for name in ("meter", "probe")}
    return {**analog, "nvml": bench.trace(sensor="nvml")}


@pytest.mark.parametrize("pair", PAIRS)
def test_real_pairs_are_consistent(cli, data_dir, pair):
    folder = data_dir / "meter_pairs" / pair
    files = folder / "meter.csv", folder / "nvidia_smi.csv"
    assert cli.json("crosscheck", *files)["verdict"] == "consistent"
    result = cli.json("crosscheck", *files, "--timezone", "UTC")
    assert result["offset_s"] == pytest.approx(3600, abs=0.3)
    assert result["window_s"] == (0.025 if pair.startswith("a100") else 0.1)


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forged_real_logs_are_not(real, forgery):
    for meter, log in real:
        forged = rewritten(log, FORGERIES[forgery](log.values()))
        assert crosscheck(meter, forged).verdict != "consistent"


def test_swapped_real_logs_are_told_by_shape_alone(real):
    verdicts = [
        crosscheck(meter, log.with_meta(start=None, settings={})).verdict
        for (meter, _), (_, log) in permutations(real, 2)
    ]
    assert verdicts.count("consistent") <= 2


def test_exit_codes_and_one_file_with_both_channels(cli, twin, tmp_path):
    log = twin["nvml"].with_meta(name="nvml", auxiliary=True)
    write_traces(tmp_path / "both.h5", [twin["meter"], log])
    write_traces(tmp_path / "halved.h5", [rewritten(twin["nvml"], log.values() / 2)])
    write_traces(tmp_path / "brief.h5", [rewritten(twin["nvml"], log.values()[:10])])
    both = tmp_path / "both.h5"
    assert "simulated" in cli("crosscheck", both, both).stdout
    assert "for each watt" in cli("crosscheck", both, tmp_path / "halved.h5", code=3).stdout
    assert cli.json("crosscheck", both, tmp_path / "brief.h5", code=4)["reasons"]
    assert "external sensor first" in cli.refuses("crosscheck", tmp_path / "halved.h5", both)


def test_an_ac_probe_is_compared_by_activity(twin):
    probe, log = twin["probe"], twin["nvml"]
    result = crosscheck(probe.with_meta(coupling="unknown"), log)
    assert (result.verdict, result.compared) == ("consistent", "activity")
    watts = log.values()
    assert crosscheck(probe, rewritten(log, FORGERIES["flattened"](watts))).verdict == "violation"
    watts[35:75] = watts[10]
    assert crosscheck(probe, rewritten(log, watts)).verdict == "inconclusive"


def test_a_backwards_clamp_in_amperes_is_compared_by_shape(twin):
    clamp = rewritten(twin["meter"], -twin["meter"].values() / 12).with_meta(unit="A")
    result = crosscheck(clamp, twin["nvml"])
    assert (result.verdict, result.compared) == ("consistent", "shape")


@pytest.mark.parametrize("workload", ["idle", "llama8b_inference"])
def test_steady_work_proves_nothing_either_way(workload):
    bench = Bench(load_twin_rig("twin-h200"), [Stretch(workload, 15)], 3)
    result = crosscheck(bench.trace(sensor="meter", rate_hz=2000), bench.trace(sensor="nvml"))
    assert result.verdict == "inconclusive"
    assert "challenge" in result.reasons[0]


def test_a_dead_or_unhealthy_sensor_clears_and_accuses_nobody(twin):
    clipped = HealthFinding(check="clipping", severity="error", message="it clips")
    for sensor in (
        twin["meter"].with_meta(health=(clipped,)),
        rewritten(twin["meter"], np.zeros(len(twin["meter"]))),
        rewritten(twin["probe"], np.zeros(len(twin["probe"]))),
    ):
        assert crosscheck(sensor, twin["nvml"]).verdict == "inconclusive"


def test_leaving_the_training_out_of_the_log_is_not_consistent(twin):
    log = twin["nvml"].with_meta(gaps=(Gap(start_s=12.5, end_s=17.5),))
    result = crosscheck(twin["meter"], log)
    assert result.verdict == "inconclusive"
    assert "says nothing of" in result.reasons[0]


def test_clock_offsets_are_bounded(twin):
    meter, log = twin["meter"], twin["nvml"]
    late = log.with_meta(start=log.meta.start + timedelta(seconds=2))
    assert crosscheck(meter, late, max_offset_s=3).offset_s == pytest.approx(2, abs=0.15)
    assert crosscheck(meter, late, max_offset_s=0.5).verdict == "violation"
    stale = log.with_meta(start=log.meta.start - timedelta(days=9))
    assert "9 days apart" in crosscheck(meter, stale).reasons[0]
    assert crosscheck(meter, stale, max_offset_s=1e6).verdict == "consistent"


def test_drift_is_followed_and_a_brief_lie_in_a_long_log_is_found():
    rng = np.random.default_rng(0)
    watts = np.repeat(rng.uniform(80, 600, 9000), rng.geometric(1 / 40, 9000))[: 900 * 200]
    joules = np.concatenate([[0], watts.cumsum() / 200])
    times_s = np.arange(0, 897, 0.1007)
    ends = (2 + times_s * (1 + 100e-6)) * 200
    at = np.arange(len(joules))
    logged = 20 + 0.95 * (np.interp(ends, at, joules) - np.interp(ends - 20, at, joules)) / 0.1
    meter = Trace(watts, TraceMeta(origin="simulated", unit="W", rate_hz=200))
    log = Trace(logged, TraceMeta(origin="simulated", unit="W"), times_s)
    result = crosscheck(meter, log)
    assert (result.verdict, result.window_s) == ("consistent", 0.1)
    assert result.drift_ppm == pytest.approx(100, abs=10)
    assert result.gain == pytest.approx(0.95, abs=0.01)
    logged[5000:5050] = 90
    result = crosscheck(meter, log)
    assert result.verdict == "violation"
    assert "from 50" in result.reasons[0]
