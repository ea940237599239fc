import pickle
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from tracecap.checks.replay.search import find_replays, fingerprint
from tracecap.datasets.sources import ReadOptions, find_traces
from tracecap.errors import InputError
from tracecap.trace import Gap, Trace, TraceMeta
from tracecap.twin import load_twin_rig, simulate_trace

RATE_HZ = 10_000
STEADY = ("llama8b_inference", "llama8b_training_full", "llama8b_training_accum4", "other_solver")


def record(workload, seed, seconds=20, rig="twin-h200", rate_hz=RATE_HZ):
    return simulate_trace(workload, load_twin_rig(rig), seed, seconds, rate_hz).with_meta(
        start=None
    )


def rewritten(trace, values):
    return replace(trace, samples=values).with_meta(scale=1.0, offset=0.0)


def search(*traces):
    return find_replays([fingerprint(trace) for trace in traces])


@pytest.fixture(scope="module")
def honest():
    return [record(workload, seed) for workload in STEADY for seed in range(3)]


def test_periodic_work_passes_whole_or_in_short_captures(honest):
    assert search(*honest) == []
    assert search(*(rewritten(t, part) for t in honest for part in np.split(t.values(), 4))) == []


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (-0.4, 0), (1.7, 0.05)])
def test_a_disguised_stretch_is_found_and_placed(honest, gain, noise):
    stolen, values = honest[3].values()[31_237:151_237], honest[4].values()
    values[50_000:170_000] = stolen + np.random.default_rng(0).normal(
        0, noise * stolen.std(), 120_000
    )
    [replay] = search(*honest[:4], rewritten(honest[4], values * gain + 9), *honest[5:])
    assert (replay.recording, replay.original) == (4, 3)
    assert (replay.start_s, replay.end_s) == pytest.approx((5, 17), abs=1)
    assert replay.start_s - replay.original_start_s == pytest.approx(5 - 3.1237, abs=0.001)


@pytest.mark.parametrize(("lap_s", "noise"), [(0.7, 0), (4, 0), (4, 0.03)])
def test_a_loop_is_found_once(honest, lap_s, noise):
    values = np.resize(honest[6].values()[: int(lap_s * RATE_HZ) + 1], 70 * RATE_HZ)
    values += np.random.default_rng(0).normal(0, noise * values.std(), len(values))
    [replay] = search(rewritten(honest[6], values))
    assert replay.original == 0
    assert lap_s <= replay.start_s < replay.end_s - 55


def test_a_copy_at_another_rate_is_found():
    fast = record("llama8b_decode", 0, 8, rate_hz=40_000)
    slow = rewritten(fast, fast.values().reshape(-1, 4).mean(axis=1)).with_meta(rate_hz=10_000)
    assert len(search(fast, slow)) == 1


def test_clocks_decide_what_counts_as_a_copy():
    first = simulate_trace("llama8b_decode", load_twin_rig("twin-h200"), 0, 10, RATE_HZ)
    noise = np.random.default_rng(0).normal(0, 0.05 * first.values().std(), len(first))
    in_step = rewritten(first, first.values() + noise).with_meta(device="neighbour")
    assert search(first, first) == []
    assert search(first, in_step) == []
    assert len(search(first, first.with_meta(device="neighbour"))) == 1
    [replay] = search(in_step.with_meta(start=first.meta.start + timedelta(hours=1)), first)
    assert (replay.recording, replay.original) == (0, 1)


def test_gaps_flat_lines_and_scraps_accuse_nobody(honest):
    meta = TraceMeta(origin="measured", rate_hz=RATE_HZ)
    flat, scrap = Trace(np.full(200_000, 3.3), meta), Trace(np.ones(1), meta)
    slow = [trace.with_meta(rate_hz=10) for trace in (scrap, replace(flat, samples=np.ones(500)))]
    filler = honest[0].with_meta(gaps=(Gap(start_s=0, end_s=20),))
    assert search() == search(flat, flat, scrap, *slow, *slow, honest[0], filler) == []
    with pytest.raises(InputError, match="not finite"):
        fingerprint(Trace(np.append(np.ones(9000), np.nan), meta))


def test_fingerprints_are_small_enough_to_travel(honest):
    assert len(pickle.dumps(fingerprint(honest[0]))) < 400 * honest[0].duration_s


def test_telemetry_copies_are_found_but_coarse_readings_accuse_nobody():
    logs = [record(name, seed, 30, "twin-h200-nvml", None) for name in STEADY for seed in range(2)]
    assert search(*logs) == []
    [replay] = search(*logs, rewritten(logs[2], logs[2].values()[57:] * 0.9 + 11))
    assert (replay.recording, replay.original) == (len(logs), 2)
    assert replay.original_start_s - replay.start_s == pytest.approx(5.7, abs=0.01)
    # Two honest runs can give the very same readings, if those are coarse enough.
    coarse = rewritten(logs[2], np.rint(logs[2].values() / 100) * 100)
    assert search(coarse, coarse) == []


def test_real_telemetry_repeats_only_where_the_files_do(data_dir):
    # The most repetitive runs, among them two pairs that were cut from overlapping logs.
    names = ("training/resnet-2*", "training/gpt-2*", "training/deepseek-*", "inference/llama-1*")
    paths = [path for name in names for path in sorted((data_dir / "telemetry").glob(name))]
    traces = [ref.open() for ref in find_traces(paths)]
    replays = search(*traces)
    assert len(replays) == 2
    for replay in replays:
        copy = traces[replay.recording]
        first = copy.times().searchsorted(replay.start_s) + 10
        assert replay.recording != replay.original
        assert (
            copy.values(first, first + 30).tobytes() in traces[replay.original].values().tobytes()
        )


@pytest.mark.filterwarnings("ignore::tracecap.errors.TracecapWarning")
def test_real_token_decoding_and_gpus_in_step_pass(data_dir):
    paths = [*sorted(data_dir.glob("probe/rtx4090*")), data_dir / "nodes/dcgm_8xh100_t3.csv.gz"]
    options = [ReadOptions(rate_hz=2350)] * 3 + [None]
    refs = [
        ref for pair in zip(paths, options, strict=True) for ref in find_traces(pair[:1], pair[1])
    ]
    traces = [ref.open() for ref in refs]
    assert search(*traces) == []
    stolen = traces[0].values()[70_001:140_000]
    stolen = stolen * 1.2 + np.random.default_rng(0).normal(0, 0.03 * stolen.std(), len(stolen))
    replays = search(*traces, Trace(stolen, TraceMeta(origin="measured", rate_hz=2350)))
    assert {(replay.recording, replay.original) for replay in replays} == {(len(traces), 0)}
