"""Level, spread and cadence of power logged at 1 to 100 Hz, in watts."""

import numpy as np

from tracecap.features.sets import series
from tracecap.types import Doubles

NAMES = (
    "mean_w",
    "median_w",
    "p5_w",
    "p95_w",
    "std_w",
    "cv",
    "range_ratio",
    "iqr_ratio",
    "skewness",
    "kurtosis",
    "step_ratio",
    "lag1_correlation",
    "crossing_rate_hz",
    "peak_hz",
    "peak_share",
    "centroid_hz",
    "spectral_entropy",
    "periodicity",
)


def compute(power_w: Doubles, rate_hz: float) -> list[float]:
    mean_w = power_w.mean()
    p5, p25, median, p75, p95 = np.percentile(power_w, [5, 25, 50, 75, 95])
    correlation = series.autocorrelation(power_w)
    spectrum = np.abs(np.fft.rfft(power_w - mean_w)[1:]) ** 2
    frequencies_hz = np.fft.rfftfreq(len(power_w), 1 / rate_hz)[1:]
    return [
        mean_w,
        median,
        p5,
        p95,
        power_w.std(),
        series.ratio(power_w.std(), mean_w),
        series.ratio(np.ptp(power_w), mean_w),
        series.ratio(p75 - p25, mean_w),
        series.standardised_moment(power_w, 3),
        series.standardised_moment(power_w, 4),
        series.ratio(np.abs(np.diff(power_w)).mean(), mean_w),
        correlation[1],
        np.mean(np.diff(power_w > mean_w)) * rate_hz,
        frequencies_hz[spectrum.argmax()],
        series.ratio(spectrum.max(), spectrum.sum()),
        series.ratio(spectrum @ frequencies_hz, spectrum.sum()),
        series.entropy(spectrum),
        series.repetition(correlation)[1],
    ]
