import numpy as np
import pytest

from tracecap import InputError, Trace, TraceMeta
from tracecap.features.analysis import choose_analysis
from tracecap.features.extract import extract
from tracecap.features.windows import read_telemetry
from tracecap.trace import Gap

NOISE = np.random.default_rng(0).normal(size=40_000)


def even(samples, rate_hz, **meta):
    return Trace(samples, TraceMeta(origin="simulated", rate_hz=rate_hz, **meta))


def logged(times_s, power_w, **meta):
    return Trace(np.array(power_w, float), TraceMeta(origin="simulated", **meta), np.array(times_s))


def test_a_long_trace_is_cut_into_windows_that_reach_its_end():
    trace = even(NOISE[:17_000], 1000)
    assert extract(trace, choose_analysis([trace], "paper")).start_s.tolist() == [0, 5, 10, 12]


def test_the_filler_in_a_gap_is_never_used():
    samples = NOISE[:20_000].copy()
    samples[6000:9000] = 1e6
    trace = even(samples, 1000, gaps=(Gap(start_s=6, end_s=9),))
    windows = extract(trace, choose_analysis([trace], "paper"))
    assert windows.start_s.tolist() == [0, 1, 9, 14, 15]
    assert windows.rms == pytest.approx(1, rel=0.05)


def test_telemetry_takes_the_last_reading_before_each_second():
    trace = logged([0, 0.4, 0.9, 1.5, 3.2, 3.9], [1, 2, 3, 4, 5, 6])
    assert read_telemetry(trace, 0, 4, 1).tolist() == [3, 4, 4, 6]


def test_a_missing_reading_is_held_over_and_not_read_as_zero():
    trace = even(np.array([5.0, 6, 0, 8]), 1, gaps=(Gap(start_s=2, end_s=3),))
    assert read_telemetry(trace, 0, 4, 1).tolist() == [5, 6, 6, 8]


def test_a_loggers_silence_is_not_bridged():
    trace = logged(np.r_[0:30, 100:130.0], 200 + NOISE[:60])
    assert extract(trace, choose_analysis([trace], "telemetry")).start_s.tolist() == [0, 100]


def test_a_fast_meter_is_averaged_down_to_telemetry():
    trace = even(300 + 50 * NOISE, 1000, coupling="dc", unit="W")
    windows = extract(trace, choose_analysis([trace], "telemetry", 1))
    assert windows.mean == pytest.approx(300, rel=0.02)
    assert windows.rms == pytest.approx(5, rel=0.4)


def test_kilowatts_and_watts_give_the_same_features():
    watts, kilowatts = (
        even((300 + NOISE[:30]) / scale, 1, unit=unit) for unit, scale in (("W", 1), ("kW", 1e3))
    )
    analysis = choose_analysis([watts], "telemetry-mechanism")
    assert extract(kilowatts, analysis).values == pytest.approx(extract(watts, analysis).values)


def test_a_slightly_slow_logger_passes_and_a_slower_one_does_not():
    analysis = choose_analysis([even(NOISE[:60], 1)], "telemetry")
    assert len(extract(logged(np.arange(50) * 1.2, NOISE[:50]), analysis)) == 3
    with pytest.raises(InputError, match="too slow"):
        extract(logged(np.arange(50) * 2.0, NOISE[:50]), analysis)


def test_a_probe_trace_has_no_level_for_telemetry_features():
    probe = even(NOISE, 1000, coupling="ac")
    with pytest.raises(InputError, match="AC-coupled"):
        extract(probe, choose_analysis([probe], "telemetry"))
