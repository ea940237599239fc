"""Statistics of short series, shared by the feature sets. Most work along the last axis."""

from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike, NDArray

from tracecap.types import Doubles


def ratio(numerator: Any, denominator: Any) -> Any:
    """Zero where there is nothing to divide by, as in a flat window."""
    if isinstance(denominator, np.ndarray):
        return numerator / np.where(denominator > 0, denominator, np.inf) + 0.0
    return numerator / denominator if denominator > 0 else numerator * 0.0 + 0.0


def centred(series: Doubles) -> Doubles:
    return np.asarray(series - series.sum(axis=-1, keepdims=True) / series.shape[-1])


def standardised_moment(series: Doubles, order: int) -> Any:
    """The standardised moment: skewness for 3, kurtosis for 4."""
    about, count = centred(series), series.shape[-1]
    squares = about * about
    moment = np.vecdot(squares, about if order == 3 else squares) / count
    return ratio(moment, (squares.sum(axis=-1) / count) ** (order / 2))


def entropy(power: Doubles) -> Any:
    """From 0, all in one cell, to 1, evenly spread."""
    shares = ratio(power, power.sum(axis=-1, keepdims=True))
    logs = np.log(np.where(shares > 0, shares, 1))
    return ratio(-np.vecdot(shares, logs), np.log(power.shape[-1]))


def autocorrelation(series: Doubles) -> Doubles:
    """For lags up to half the series; 1 at lag 0 unless the series is flat."""
    count = series.shape[-1]
    size = scipy.fft.next_fast_len(count * 3 // 2 + 1, real=True)
    spectrum = scipy.fft.rfft(centred(series), size)
    lags = scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)
    return np.asarray(ratio(lags[..., : count // 2 + 1], lags[..., :1]))


def repetition(correlation: Doubles) -> tuple[Any, Any]:
    """The lag and height of the highest autocorrelation after its first zero crossing, or 0s."""
    crossed = np.logical_or.accumulate(correlation < 0, axis=-1)
    beyond = np.where(crossed, correlation, -np.inf)
    return beyond.argmax(axis=-1), np.where(crossed[..., -1], beyond.max(axis=-1), 0.0)[()]


def interpolated_percentiles(values: NDArray[Any], percents: ArrayLike) -> Doubles:
    """NumPy's, shaped (percents, ...). One sort is several times quicker than its partitions."""
    last = values.shape[-1] - 1
    places = np.divide(percents, 100) * last
    ordered, below = np.sort(values), places.astype(np.intp)
    low, high, share = (
        ordered[..., below],
        ordered[..., np.minimum(below + 1, last)],
        places - below,
    )
    found = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return np.asarray(np.moveaxis(found, -1, 0))


def median(values: NDArray[Any]) -> Doubles:
    return np.asarray(interpolated_percentiles(values, [50])[0])


def ranks(values: NDArray[Any]) -> Doubles:
    """How many of its row lie below each value. Importing SciPy's would cost more than it does."""
    order = values.argsort(axis=-1)
    is_new = np.diff(np.take_along_axis(values, order, -1), prepend=-np.inf) > 0
    below = np.empty(values.shape)
    np.put_along_axis(
        below, order, np.maximum.accumulate(is_new * np.arange(order.shape[-1]), -1), -1
    )
    return below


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
