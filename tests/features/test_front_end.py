"""The fast path against plain SciPy, and the properties that the features promise."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from tracecap import Trace, TraceMeta
from tracecap.chunks import ChunkReader, rechunk
from tracecap.features.analysis import choose_analysis
from tracecap.features.extract import extract
from tracecap.features.frontend import frame_samples, summarise
from tracecap.features.sets import paper

PAPER_RATE_HZ = 9_765_625


def bench_signal(rate_hz, duration_s, seed=0):
    """Gated layer lines, a regulator tone near the crossover, rare fast bursts, and noise."""
    rng = np.random.default_rng(seed)
    times_s = np.arange(round(rate_hz * duration_s)) / rate_hz
    busy = np.where(times_s % 0.13 < 0.09, 1, 0.15)
    samples = busy * signal.square(2 * np.pi * 310 * times_s, 0.3) + 0.3 * rng.normal(
        size=len(busy)
    )
    for tone_hz in (35, 57e3, 410e3):
        if tone_hz < rate_hz / 2:
            samples += 0.3 * np.sin(2 * np.pi * tone_hz * times_s)
    bursts = times_s % 0.171 > 0.1707
    return samples + 6 * bursts * np.sin(2 * np.pi * 0.31 * rate_hz * times_s)


def features_of(samples, rate_hz, name="paper", analysis_rate_hz=None, **meta):
    trace = Trace(samples, TraceMeta(origin="simulated", rate_hz=rate_hz, **meta))
    analysis = choose_analysis([trace], name, analysis_rate_hz)
    return dict(zip(analysis.features.names, extract(trace, analysis).values[0], strict=True))


def reference(samples, rate_hz, segment):
    """Slow and obvious: float64, at the full rate, all at once."""
    samples = samples.astype(float) - samples.astype(float).mean()
    hz, density = signal.welch(samples, rate_hz, "cosine", segment, detrend=False)
    step_hz = hz[1]
    edges_hz = np.geomspace(20, 8e6, 15)[:, None]
    overlap = np.minimum(edges_hz[1:], hz + step_hz / 2) - np.maximum(
        edges_hz[:-1], hz - step_hz / 2
    )
    power = np.maximum(overlap, 0) * density
    shares = power.sum(axis=0) / power.sum()
    centroid_hz = shares @ hz
    spread_hz = np.sqrt(shares @ (hz - centroid_hz) ** 2)
    frame = frame_samples(rate_hz)
    envelope = np.sqrt((samples[: len(samples) // frame * frame].reshape(-1, frame) ** 2).mean(1))
    return power.sum(axis=1) / power.sum(), {
        "centroid_hz": centroid_hz,
        "spread_hz": spread_hz,
        "spectral_skewness": shares @ ((hz - centroid_hz) / spread_hz) ** 3,
        "envelope_cv": envelope.std() / envelope.mean(),
        "crest_factor": envelope.max() / np.sqrt(np.mean(envelope**2)),
    }


@pytest.mark.parametrize(
    ("rate_hz", "duration_s", "segment", "dtype"),
    [
        (PAPER_RATE_HZ, 1.1, 2**21, np.float16),
        (1.5e6, 2.0, 5 * 2**16, np.int16),
        (200e3, 3.0, 2**15, np.float32),
        (2350, 5.0, 2**9, np.float64),
    ],
)
def test_the_fast_path_agrees_with_plain_scipy(rate_hz, duration_s, segment, dtype):
    samples = (1000 * bench_signal(rate_hz, duration_s)).astype(dtype)
    found = features_of(samples, rate_hz)
    bands, others = reference(samples, rate_hz, segment)
    assert np.nan_to_num(list(found.values())[:14]) == pytest.approx(bands, rel=0.02, abs=1e-4)
    assert {name: found[name] for name in others} == pytest.approx(others, rel=0.02)


def test_known_signals_give_known_features():
    times_s = np.arange(500_000) / 100e3
    gated = np.sin(2 * np.pi * 1500 * times_s) * (times_s % 0.5 < 0.15)
    found = features_of(gated, 100e3)
    assert len(found) == 30
    assert found["band_797_2003_hz"] > 0.99
    expected = {
        "rolloff_50_hz": 1500,
        "repetition_hz": 2,
        "duty_cycle": 0.3,
        "idle_fraction": 0.7,
        "transition_rate_hz": 3.8,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.01)


def test_a_band_above_nyquist_is_absent_not_zero():
    bands = np.array(list(features_of(bench_signal(38e3, 1), 38e3).values())[:14])
    assert np.array_equal(np.isnan(bands), paper.BAND_EDGES_HZ[:-1] >= 19e3)
    assert np.nansum(bands) == pytest.approx(1)


@pytest.mark.parametrize("name", ["paper", "mechanism"])
@given(gain=st.floats(1e-6, 1e6), offset=st.floats(-1000, 1000))
def test_features_ignore_gain_and_offset(name, gain, offset):
    samples = bench_signal(50e3, 0.6)
    moved = features_of((samples + offset) * gain, 50e3, name)
    assert moved == pytest.approx(features_of(samples, 50e3, name), 1e-2, 1e-4, nan_ok=True)


FAST = bench_signal(2e6, 0.5).astype(np.float32)


@given(chunk=st.integers(1 << 13, 1 << 20), new_rate_hz=st.sampled_from([2e6, 700e3, 38e3]))
def test_features_ignore_the_block_size(chunk, new_rate_hz):
    read = ChunkReader.chunks

    def in_other_blocks(reader, size):
        return rechunk(read(reader, chunk), size) if new_rate_hz == 2e6 else read(reader, chunk)

    usual = paper.compute(summarise(FAST, 0, len(FAST), 2e6, new_rate_hz))
    with mock.patch.object(ChunkReader, "chunks", in_other_blocks):
        other = paper.compute(summarise(FAST, 0, len(FAST), 2e6, new_rate_hz))
    assert other == pytest.approx(usual, 1e-3, 1e-7, nan_ok=True)


@given(tone_hz=st.floats(20e3, 990e3))
def test_a_tone_above_the_analysis_rate_does_not_alias_in(tone_hz):
    times_s = np.arange(600_000) / 2e6
    samples = np.sin(2 * np.pi * 1200 * times_s) + 10 * np.sin(2 * np.pi * tone_hz * times_s)
    assert features_of(samples, 2e6, analysis_rate_hz=38e3)["band_797_2003_hz"] > 1 - 1e-4


@given(tone_hz=st.floats(100e3, 990e3))
def test_a_fast_tone_stays_out_of_the_slow_bands(tone_hz):
    samples = np.sin(2 * np.pi * tone_hz * np.arange(600_000) / 2e6)
    assert sum(list(features_of(samples, 2e6).values())[:9]) < 1e-5


def test_every_finite_float16_is_widened_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = np.random.default_rng(0).permutation(halves[np.isfinite(halves)])
    assert np.array_equal(next(ChunkReader(halves, 0, len(halves)).chunks()), halves)


@pytest.mark.parametrize("name", ["paper", "mechanism"])
@pytest.mark.parametrize(("rate_hz", "count"), [(10, 50), (300, 9), (4000, 33), (1e7, 90_000)])
def test_tiny_and_slow_traces_give_numbers(name, rate_hz, count):
    found = features_of(np.random.default_rng(0).normal(size=count), rate_hz, name)
    assert np.isfinite(list(found.values())[14:]).all()
