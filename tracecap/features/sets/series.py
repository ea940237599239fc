"""Statistics of a short series, shared by the feature sets."""

from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from tracecap.types import Doubles


def ratio(numerator: float, denominator: float) -> float:
    """Zero where there is nothing to divide by, as in a flat window."""
    return float(numerator / denominator) if denominator > 0 else 0.0


def standardised_moment(series: Doubles, order: int) -> float:
    """The standardised moment: skewness for 3, kurtosis for 4."""
    centred = series - series.mean()
    squares = centred * centred
    return float(np.mean(squares * (centred if order == 3 else squares))) / (
        float(squares.mean() ** (order / 2)) or 1.0
    )


def entropy(power: Doubles) -> float:
    """From 0, all in one cell, to 1, evenly spread."""
    shares = power[power > 0] / (power.sum() or 1)
    return ratio(-float(shares @ np.log(shares)), np.log(len(power)))


def autocorrelation(series: Doubles) -> Doubles:
    """For lags up to half the series; 1 at lag 0 unless the series is flat."""
    size = scipy.fft.next_fast_len(len(series) * 3 // 2 + 1, real=True)
    spectrum = scipy.fft.rfft(series - series.mean(), size)
    lags: Doubles = scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)
    return lags[: len(series) // 2 + 1] / (lags[0] or 1)


def repetition(correlation: Doubles) -> tuple[int, float]:
    """The lag and height of the highest autocorrelation after its first zero crossing."""
    negative = np.flatnonzero(correlation < 0)
    if not len(negative):
        return 0, 0.0
    lag = int(negative[0] + np.argmax(correlation[negative[0] :]))
    return lag, float(correlation[lag])


def decay_lags(correlation: Doubles) -> float:
    """Where the autocorrelation first falls to 1/e, interpolated."""
    below = np.flatnonzero(correlation < 1 / np.e)
    if not len(below) or below[0] == 0:
        return 0.0 if len(below) else float(len(correlation))
    before, after = correlation[below[0] - 1 : below[0] + 1]
    return float(below[0] - 1 + (before - 1 / np.e) / (before - after))


def percentiles(values: NDArray[Any], *percents: float) -> list[float]:
    """By nearest rank, many times faster than NumPy's on short arrays. Zeros if there are none."""
    if not len(values):
        return [0.0] * len(percents)
    ordered = np.sort(values)
    return [float(ordered[round(percent * (len(ordered) - 1) / 100)]) for percent in percents]


def runs(flags: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of true values starts, and where it stops."""
    padded = np.concatenate([[False], flags, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1])
    return edges[::2], edges[1::2]
