import numpy as np
import pytest

from tracecap.capture.health import HealthMonitor, check_health
from tracecap.trace import Gap, Trace, TraceMeta

RATE_HZ = 20_000
TIMES_S = np.arange(5 * RATE_HZ) / RATE_HZ
NOISE = np.random.default_rng(0).normal(0, 30, len(TIMES_S))
LOAD = 1000 * np.sign(np.sin(2 * np.pi * 7 * TIMES_S)) + NOISE
LIMITS = {"adc_limits": [-2048, 2047]}


def trace_of(values, **meta):
    meta = {"rate_hz": RATE_HZ, "sensor": "external", "origin": "measured", **meta}
    return Trace(np.rint(values).astype(np.int16), TraceMeta(**meta))


def found(trace):
    return {finding.check: finding.severity for finding in check_health(trace)}


def with_stretch(value):
    return np.where((TIMES_S > 1) & (TIMES_S < 2.5), value, LOAD)


@pytest.mark.parametrize(
    ("values", "meta", "expected"),
    [
        (LOAD, {"settings": LIMITS}, {}),
        (LOAD, {}, {}),
        (1000 * np.sin(2 * np.pi * 7.1 * TIMES_S), {}, {}),
        (NOISE / 40, {}, {}),
        (np.clip(2 * LOAD, -2048, 2047), {"settings": LIMITS}, {"clipping": "error"}),
        (np.minimum(LOAD, 1030), {}, {"clipping": "error"}),
        (np.maximum(LOAD, -1030), {"scale": -2.0}, {"clipping": "error"}),
        (np.minimum(LOAD, 1030), {"sensor": "telemetry"}, {}),
        (np.where(TIMES_S == 1, 2047, LOAD), {"settings": LIMITS}, {"clipping": "warning"}),
        (0 * LOAD + 5, {}, {"flat": "error"}),
        (0 * LOAD + 5, {"sensor": "telemetry"}, {"flat": "warning"}),
        (0 * LOAD, {"sensor": "telemetry"}, {"flat": "error"}),
        (0 * LOAD + 5, {"auxiliary": True}, {}),
        (with_stretch(7), {}, {"flat": "error"}),
        (with_stretch(0), {"gaps": [Gap(start_s=1, end_s=2.5)]}, {"dropped": "error"}),
        (LOAD, {"gaps": [Gap(start_s=1, end_s=1.01)]}, {"dropped": "warning"}),
        (LOAD / 50, {"settings": LIMITS}, {"range": "warning"}),
        (LOAD, {"settings": {"adc_limits": "wide"}}, {}),
        (LOAD + 1200 * np.sin(2 * np.pi * 49.9 * TIMES_S), {}, {"hum": "warning"}),
        (LOAD + 1200 * np.sin(2 * np.pi * 60 * TIMES_S), {}, {"hum": "warning"}),
        (LOAD + 1200 * np.sin(2 * np.pi * 55 * TIMES_S), {}, {}),
        (LOAD[:1], {}, {}),
    ],
)
def test_findings(values, meta, expected):
    assert found(trace_of(values, **meta)) == expected


@pytest.mark.parametrize("size", [37, 1000, 33_333])
def test_block_sizes_do_not_change_the_findings(size):
    for values in (with_stretch(7), LOAD + 1200 * np.sin(2 * np.pi * 50 * TIMES_S)):
        trace = trace_of(values)
        monitor = HealthMonitor(trace.meta)
        for block in trace.blocks(size):
            monitor.add(block)
        assert [each.check for each in monitor.findings()] == list(found(trace))


def test_a_jump_in_the_timestamps_is_dropped_data():
    times_s = np.delete(np.arange(1000) / 10, slice(500, 550))
    meta = TraceMeta(origin="measured", sensor="telemetry")
    (finding,) = check_health(Trace(NOISE[:950] + 300, meta, times_s))
    assert (finding.check, finding.message[:5]) == ("dropped", "5.1 s")


def test_noise_is_measured_under_a_load():
    monitor = HealthMonitor(trace_of(LOAD).meta)
    monitor.add(trace_of(LOAD).samples)
    assert monitor.noise == pytest.approx(30, rel=0.05)
