"""Windows that are computed together come out as they do one at a time."""

import numpy as np
import pytest

import tracecap
from tests.features import slow_reference
from tracecap import InputError, Trace, TraceMeta
from tracecap.features.analysis import analysis_at
from tracecap.features.extract import extract
from tracecap.features.windows import read_spans
from tracecap.trace import Gap


def log(kind, rate_hz, duration_s=600):
    """With a flat stretch, a dead one, gaps that are bridged, and one that is not."""
    rng, count = np.random.default_rng(1), int(duration_s * rate_hz)
    power_w = 300 + rng.normal(0, 3, count).cumsum() % 80 + rng.normal(0, 2, count)
    power_w[count // 10 : count // 5], power_w[count // 2 : count * 6 // 10] = 70.25, 0
    spans_s = [(0, 1.5), (200.2, 202.6), (201, 202), (228, 256), (284.5, 286), (480, 482)]
    meta = TraceMeta(origin="simulated", gaps=[Gap(start_s=a, end_s=b) for a, b in spans_s])
    if kind == "uneven":
        return Trace(power_w, meta, (np.arange(count) + rng.uniform(0, 0.9, count)) / rate_hz)
    return Trace(power_w.round(2 * (kind == "even")), meta.updated(rate_hz=rate_hz))


@pytest.mark.parametrize("name", slow_reference.SETS)
@pytest.mark.parametrize("kind", ["even", "uneven", "whole watts"])
@pytest.mark.parametrize(("logged_hz", "rate_hz"), [(1, 1), (0.8, 1), (10, 1), (10, 10)])
def test_features_agree_with_the_slow_reference(name, kind, logged_hz, rate_hz):
    trace = log(kind, logged_hz)
    found = extract(trace, analysis_at(name, rate_hz, 30))
    assert len(found) > 25
    for start_s, end_s, values in zip(found.start_s, found.end_s, found.values, strict=True):
        power_w = slow_reference.read_telemetry(trace, start_s, end_s, rate_hz)
        expected = slow_reference.SETS[name](power_w, rate_hz)
        np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["even", "uneven"])
def test_any_spans_are_read_as_they_are_alone(kind):
    trace, rng = log(kind, 2), np.random.default_rng(2)
    starts_s = np.sort(rng.uniform(1, 560, 400)).round(1)
    bounds_s = np.column_stack([starts_s, starts_s + rng.choice([0.2, 1, 3, 30], 400)])
    alone = [slow_reference.read_telemetry(trace, *each, 1) for each in bounds_s]
    assert np.array_equal(read_spans(trace, bounds_s, 1), np.concatenate(alone))


def test_a_value_that_is_not_finite_is_placed_in_its_first_window():
    power_w = np.random.default_rng(0).normal(300, 5, 600)
    power_w[400] = np.nan
    trace = Trace(power_w, TraceMeta(origin="simulated", rate_hz=1))
    with pytest.raises(InputError, match="between 375 and 405 s"):
        extract(trace, analysis_at("telemetry", 1, 30))


def test_stored_times_are_searched_as_they_are_in_memory(tmp_path):
    times_s = np.random.default_rng(0).integers(0, 2, 20_000).cumsum() / 4
    tracecap.write(Trace(times_s, TraceMeta(origin="simulated"), times_s), tmp_path / "log.h5")
    (stored,) = tracecap.read(tmp_path / "log.h5")
    sought_s = [-1, 1e9, *times_s[::2048], *(times_s[4095::4096] + 0.1)]
    assert [*map(stored.index_at, sought_s)] == times_s.searchsorted(sought_s).tolist()
