import numpy as np
import pytest
from scipy import signal, stats

import tracecap
from tracecap.errors import InputError
from tracecap.features.sets.statistics import NAMES, RATE_HZ, statistics
from tracecap.trace import Trace, TraceMeta


def pulsed(rate_hz, duration_s=5.0):
    """Three tones whose strength beats every 0.8 s."""
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    tones = sum(np.sin(2 * np.pi * hz * times_s) for hz in (70, 3100, 31_000))
    samples = (tones * (1.5 + np.sin(2 * np.pi * times_s / 0.8))).astype(np.float32)
    return Trace(samples, TraceMeta(origin="simulated", rate_hz=rate_hz, coupling="ac"))


def test_agrees_with_scipy():
    samples = pulsed(RATE_HZ).samples + np.random.default_rng(0).normal(3, 0.3, 1_000_000)
    found = statistics(samples)
    envelope = samples.reshape(-1, 400).std(axis=1)
    expected = {
        "env_cv": stats.variation(envelope),
        "env_skew": stats.skew(envelope),
        "env_kurtosis": stats.kurtosis(envelope),
        "env_iqr_over_median": stats.iqr(envelope) / np.median(envelope),
        "env_ac_peak_lag_s": 0.8,
    }
    for name, series, rate_hz, size, band, (low, high) in (
        ("env", envelope, 500, 1024, "0p5_2hz", (0.5, 2)),
        ("wav", samples, RATE_HZ, 65536, "20_50khz", (20e3, 50e3)),
    ):
        hz, power = (each[1:] for each in signal.welch(series, rate_hz, nperseg=size))
        expected[f"{name}_spec_flatness"] = stats.gmean(power) / power.mean()
        expected[f"{name}_frac_{band}"] = power[(hz >= low) & (hz < high)].sum() / power.sum()
    assert {name: found[name] for name in expected} == pytest.approx(expected, 2e-3, 1e-4)


@pytest.mark.parametrize("rate_hz", [RATE_HZ, 208e3, 250e3, 2e6])
def test_any_faster_trace_gives_the_same(rate_hz):
    (row,) = tracecap.window_features(pulsed(rate_hz), feature_set="statistics")
    expected = statistics(pulsed(RATE_HZ).samples)
    for name in NAMES:
        if "flatness" not in name:  # without noise, that is a measure of rounding
            assert row[name] == pytest.approx(expected[name], 0.02, 0.005), name


@pytest.mark.parametrize(
    ("rate_hz", "duration_s", "options", "message"),
    [
        (100e3, 5, {}, "too slow.*100,000 Hz.*200,000 Hz"),
        (RATE_HZ, 1, {}, "too short.* 1 s.*2.3 s; record for longer$"),
        (RATE_HZ, 5, {"analysis_rate_hz": 1e5}, "defined only at 200,000 Hz"),
    ],
)
def test_refuses_what_it_is_not_defined_on(rate_hz, duration_s, options, message):
    with pytest.raises(InputError, match=message):
        tracecap.window_features(pulsed(rate_hz, duration_s), feature_set="statistics", **options)


def test_decimating_keeps_noise_flat():
    noise = np.random.default_rng(0).standard_normal(2_500_000, np.float32)
    trace = Trace(noise, TraceMeta(origin="simulated", rate_hz=1e6))
    (row,) = tracecap.window_features(trace, feature_set="statistics")
    expected = statistics(signal.resample_poly(noise, 1, 5))["wav_spec_flatness"]
    assert row["wav_spec_flatness"] == pytest.approx(expected, 0.01)
