import numpy as np
import pytest

from tracecap.resample import Resampler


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
