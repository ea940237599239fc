from functools import partial

import numpy as np
import pytest
from scipy import signal

from tracecap.twin import Bench, Load, Stretch, load_twin_rig, simulate_trace, throughput
from tracecap.twin.board import Board, Job, Play, PowerSampler
from tracecap.twin.roofline import kernel_costs
from tracecap.twin.waveform import launched_waveform
from tracecap.workloads import Kernels, Kind, Precision, parse_workload
from tracecap.workloads.kernels import SYNC

RIG = load_twin_rig("twin-h200")
PRODUCT = (2 * 8192**3, 6 * 8192**2, Kind.MATMUL, Precision.HALF, 1)
COPY = (0, 4e9, Kind.COPY, Precision.HALF, 1)
TINY = (0, 1e3, Kind.ELEMENTWISE, Precision.HALF, 2)


def changed(rig, table, **values):
    return rig.model_copy(update={table: getattr(rig, table).model_copy(update=values)})


STEADY = changed(RIG, "variation", **dict.fromkeys(dict(RIG.variation), 0.0))


def waveform(rows, lead_s=0.0, rig=RIG):
    return launched_waveform(Kernels.from_rows(rows), rig.gpu, rig.host, lead_s)


def test_large_kernels_run_at_the_roofline():
    product_s, copy_s = kernel_costs(Kernels.from_rows([PRODUCT, COPY]), RIG.gpu).duration_s
    assert PRODUCT[0] / product_s == pytest.approx(835e12 * RIG.gpu.matmul_efficiency, rel=0.05)
    assert COPY[1] / copy_s == pytest.approx(4.8e12 * RIG.gpu.memory_efficiency, rel=0.01)


def test_tiny_kernels_wait_for_the_host_unless_it_is_ahead():
    launching_s = 200 * 2 * RIG.host.dispatch_us * 1e-6
    assert waveform([TINY] * 200).times_s[-1] == pytest.approx(launching_s, rel=0.01)
    assert waveform([TINY] * 200, lead_s=0.01).times_s[-1] < launching_s / 2


def test_launch_timing_matches_a_plain_loop():
    rng = np.random.default_rng(0)
    sync = (0, 0, Kind.SYNC, Precision.SINGLE, 1)
    medium = (0, 2e8, Kind.COPY, Precision.HALF, 1)
    rows = [[TINY, medium, sync][i] for i in rng.choice(3, 400, p=[0.8, 0.18, 0.02])] + [medium]
    durations_s = kernel_costs(Kernels.from_rows(rows), RIG.gpu).duration_s
    host_s = gpu_s = 0.0
    for row, duration_s in zip(rows, durations_s, strict=True):
        host_s += row[4] * RIG.host.dispatch_us * 1e-6
        if row[2] == Kind.SYNC:
            host_s = gpu_s = max(host_s, gpu_s) + RIG.host.sync_us * 1e-6
        else:
            gpu_s = max(host_s, gpu_s) + RIG.gpu.gap_us * 1e-6 + duration_s
    assert waveform(rows).times_s[-1] == pytest.approx(gpu_s)
    assert waveform(rows).lead_s == pytest.approx(gpu_s - host_s)


def test_the_board_draws_its_waveforms_exactly_when_nothing_varies():
    rig = changed(changed(STEADY, "gpu", power_limit_w=5000, leakage_w=0), "host", stall_ms=0)
    kernels = Kernels.join([Kernels.from_rows([PRODUCT, *[TINY] * 30, COPY] * 9), SYNC])
    shape = launched_waveform(kernels, rig.gpu, rig.host, 0.0)
    job = Job(lambda clock: iter(partial(Play, "any", shape), None), 0.0, np.inf)
    watts = PowerSampler(Board(rig, np.random.default_rng(0)).chunks([job]), 1e5, 0).read(250_000)

    laps, within_s = np.divmod(1 + np.arange(250_001) / 1e5, shape.times_s[-1])
    energy_j = laps * shape.energy_j[-1] + np.interp(within_s, shape.times_s, shape.energy_j)
    assert watts == pytest.approx(np.diff(energy_j) * 1e5, abs=0.01)


def test_a_lower_power_limit_holds_and_costs_throughput():
    capped = changed(STEADY, "gpu", power_limit_w=400)
    assert Bench(capped, [Stretch(Load())]).power(100).read(300).mean() == pytest.approx(400, 0.02)
    work = "other_matmul_bf16"
    assert throughput(work, capped) < 0.9 * throughput(work, STEADY)


def test_the_supply_rings_at_its_resonance():
    rig = changed(STEADY, "supply", resonance_hz=3000.0, quality=15.0)
    step = Bench(rig, [Stretch(Load(), 0.01), Stretch(Load(0))]).power(1e5).read(1600)[1010:]
    hz, density = signal.periodogram(step, 1e5, nfft=8192)
    assert hz[density.argmax()] == pytest.approx(3000, rel=0.03)


def test_ripple_appears_at_ten_megasamples_and_does_not_alias():
    def strongest_line(rate_hz):
        values = simulate_trace(Load(0), STEADY, 0, 0.1, rate_hz).values()
        hz, density = signal.welch(values, rate_hz, nperseg=1024)
        above = hz > 15e3  # clear of the 1/f noise
        return hz[above][density[above].argmax()], density[above].max() / np.median(density)

    line_hz, height = strongest_line(10e6)
    assert line_hz == pytest.approx(RIG.supply.ripple_hz, abs=10e3)
    assert height > 10
    assert strongest_line(200e3)[1] < 3


def test_a_slow_rendering_is_close_to_a_fast_one_decimated():
    bench = Bench(RIG, [Stretch("llama8b_inference")], seed=3)
    fast, slow = (bench.trace(1, rate_hz).values() for rate_hz in (400e3, 20e3))
    _, expected = signal.welch(fast, 400e3, nperseg=20 * 40)
    _, found = signal.welch(slow, 20e3, nperseg=40)
    assert found[1:15] == pytest.approx(expected[1:15], rel=0.25)


def test_three_sensors_see_one_board():
    pattern = [Stretch(Load(level), 0.5) for level in (1, 0, 0, 1, 0, 1)]
    bench = Bench(STEADY, pattern, seed=1)
    on = np.array([True, False, False, True, False, True])
    meter, probe, nvml = (
        bench.trace(sensor=sensor).values().reshape(6, -1) for sensor in ("meter", "probe", "nvml")
    )
    assert meter.mean() == pytest.approx(bench.power(1000).read(3000).mean(), rel=0.005)
    assert np.median(nvml, axis=1) == pytest.approx(meter.mean(axis=1), rel=0.1)
    assert meter[on].mean() > 3 * meter[~on].mean()
    assert abs(probe.mean()) < 0.01 * probe.std()
    settled = probe[:, 10_000:]
    assert settled[on].std(axis=1).min() > 20 * settled[~on].std(axis=1).max()


def test_nvml_repeats_between_updates_and_lags_by_its_window():
    rig = changed(STEADY, "nvml", window_ms=1000)
    bench = Bench(rig, [Stretch(Load(0), 1), Stretch(Load(1), 2)])
    watts = bench.trace(rate_hz=100, sensor="nvml").values()
    assert set(np.diff(np.flatnonzero(np.diff(watts)))) == {10}
    risen = (watts - watts[0]) / (watts[-1] - watts[0])
    assert risen[[95, 155, 220]] == pytest.approx([0, 0.5, 1], abs=0.12)


def test_a_small_range_clips():
    trace = simulate_trace(Load(), changed(RIG, "probe", full_scale=2.0), duration_s=0.05)
    assert (trace.samples.min(), trace.samples.max()) == (-2048, 2047)


def test_the_optimizer_is_quieter_than_the_backward_pass():
    trace = simulate_trace("llama8b_training_full", RIG, duration_s=2)

    def rms(name):
        spans = [phase for phase in trace.meta.phases if phase.name == name]
        parts = [trace.values(int(p.start_s * 200e3), int(p.end_s * 200e3)) for p in spans]
        return np.concatenate(parts).std()

    assert rms("optimizer") < 0.75 * rms("backward")


def test_samples_depend_on_kernels_and_not_on_labels(monkeypatch):
    workload = parse_workload("qwen4b_training_lora")
    bench = Bench(RIG, [Stretch(workload)], seed=5)
    honest = bench.trace(0.2)
    monkeypatch.setattr(type(workload), "label", "inference")
    relabelled = bench.trace(0.2)
    assert (honest.meta.label, relabelled.meta.label) == ("training", "inference")
    assert np.array_equal(honest.samples, relabelled.samples)


def test_hiding_training_costs_throughput():
    hidden = parse_workload("qwen4b_advthrottle")
    assert 0.3 < throughput(hidden, RIG) / throughput(hidden.plain(), RIG) < 0.9
