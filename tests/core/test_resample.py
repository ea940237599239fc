import numpy as np
import pytest

import tracecap
from tracecap import Trace, TraceMeta
from tracecap.datasets.decimate import add_decimated
from tracecap.datasets.store.trace_file import TraceWriter
from tracecap.resample import Resampler, resample


@pytest.mark.parametrize(
    ("rate_hz", "new_hz"), [(10e6, 200e3), (156.25e6 / 521, 2350), (12e3, 8e3)]
)
def test_the_passband_is_kept_and_nothing_aliases_into_it_or_rings(rate_hz, new_hz):
    times_s = np.arange(round(4000 * rate_hz / new_hz)) / rate_hz
    fade = np.sin(np.pi * times_s / times_s[-1]) ** 2
    kept, dropped = (fade * np.sin(2 * np.pi * share * new_hz * times_s) for share in (0.3, 0.7))
    decimation = Resampler(rate_hz, new_hz, "fast")
    pieces = np.split(500 + kept + dropped, [1, 8, 1000, 1001, 5000])
    slow = np.concatenate([*map(decimation.push, pieces), decimation.finish()])
    assert len(slow) == 4000
    assert np.abs(slow[[0, -1]] - 500).max() < 1e-3
    amplitudes = np.abs(np.fft.rfft(slow - 500)) / 1000
    assert amplitudes[1200] == pytest.approx(1, abs=0.01)  # 0.7 would fold onto it
    assert np.delete(amplitudes, range(1195, 1206)).max() < 1e-3


def edge_at(samples):
    """Where a step from 0 to 1 crosses its middle, in samples."""
    after = int(np.argmax(samples > 0.5))
    return np.interp(0.5, samples[after - 1 : after + 1], [after - 1, after])


@pytest.mark.parametrize("ratio", [3, 50, 700])
def test_an_edge_stays_where_it_was_by_every_path(tmp_path, ratio):
    step = np.sign(np.arange(400 * ratio) - 200 * ratio) / 2 + 0.5
    trace = Trace(step, TraceMeta(origin="simulated", rate_hz=1000 * ratio))
    writer = TraceWriter(tmp_path)
    add_decimated(writer, trace, 1000)
    writer.commit(tmp_path / "a.h5")
    imported = tracecap.read(tmp_path / "a.h5")[0].values()
    watched = np.concatenate(list(Resampler(ratio, 1, "fast").run(trace.blocks(7777))))
    assert (trace.resample(1000).values() == imported).all()
    assert edge_at(imported) == pytest.approx(200, abs=1e-3)
    assert watched == pytest.approx(imported, abs=1e-3)
    for_features = np.concatenate(list(resample([step.astype(np.float32)], ratio, 1)))
    assert 198 < edge_at(for_features) < 200.001


def test_a_ratio_beyond_soxr_keeps_its_timing_too():
    step = (np.arange(4_000_000) >= 2_000_000).astype(np.int8)
    slow = Trace(step, TraceMeta(origin="simulated", rate_hz=1e5)).resample(1)
    assert (len(slow), edge_at(slow.values())) == (40, pytest.approx(20, abs=1e-3))
