"""The features of logs, one window at a time and as plainly as can be.

Stored models were fitted on these definitions, so the package's quicker code is held to them.
"""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view


def ratio(numerator, denominator):
    """Zero where there is nothing to divide by, as in a flat window."""
    return float(numerator / denominator) if denominator > 0 else 0.0


def standardised_moment(series, order):
    """The standardised moment: skewness for 3, kurtosis for 4."""
    centred = series - series.mean()
    squares = centred * centred
    return float(np.mean(squares * (centred if order == 3 else squares))) / (
        float(squares.mean() ** (order / 2)) or 1.0
    )


def entropy(power):
    """From 0, all in one cell, to 1, evenly spread."""
    shares = power[power > 0] / (power.sum() or 1)
    return ratio(-float(shares @ np.log(shares)), np.log(len(power)))


def autocorrelation(series):
    """For lags up to half the series; 1 at lag 0 unless the series is flat."""
    size = scipy.fft.next_fast_len(len(series) * 3 // 2 + 1, real=True)
    spectrum = scipy.fft.rfft(series - series.mean(), size)
    lags = scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)
    return lags[: len(series) // 2 + 1] / (lags[0] or 1)


def repetition(correlation):
    """The lag and height of the highest autocorrelation after its first zero crossing."""
    negative = np.flatnonzero(correlation < 0)
    if not len(negative):
        return 0, 0.0
    lag = int(negative[0] + np.argmax(correlation[negative[0] :]))
    return lag, float(correlation[lag])


def telemetry(power_w, rate_hz):
    mean_w = power_w.mean()
    p5, p25, median, p75, p95 = np.percentile(power_w, [5, 25, 50, 75, 95])
    correlation = autocorrelation(power_w)
    spectrum = np.abs(np.fft.rfft(power_w - mean_w)[1:]) ** 2
    frequencies_hz = np.fft.rfftfreq(len(power_w), 1 / rate_hz)[1:]
    return [
        mean_w,
        median,
        p5,
        p95,
        power_w.std(),
        ratio(power_w.std(), mean_w),
        ratio(np.ptp(power_w), mean_w),
        ratio(p75 - p25, mean_w),
        standardised_moment(power_w, 3),
        standardised_moment(power_w, 4),
        ratio(np.abs(np.diff(power_w)).mean(), mean_w),
        correlation[1],
        np.mean(np.diff(power_w > mean_w)) * rate_hz,
        frequencies_hz[spectrum.argmax()],
        ratio(spectrum.max(), spectrum.sum()),
        ratio(spectrum @ frequencies_hz, spectrum.sum()),
        entropy(spectrum),
        repetition(correlation)[1],
    ]


def roughness(power_w, rate_hz):
    least, p5, p10, p25, median, p75, p90, p95, most = np.percentile(
        power_w, [0, 5, 10, 25, 50, 75, 90, 95, 100]
    )
    floor_w = 1e-3 * abs(p90) or 1e-3

    def log(watts: float) -> float:
        return float(np.log10(max(watts, 0) + floor_w))

    changes_w = np.diff(power_w)
    sizes_w = np.abs(changes_w)
    typical = [log(size_w) for size_w in np.percentile(sizes_w, (25, 50, 75, 90))]
    span = min(max(round(8 * rate_hz), 4), len(sizes_w))
    local_w = np.median(sliding_window_view(sizes_w, span)[:: max(span * 3 // 8, 1)], axis=1)
    ranks = autocorrelation(np.searchsorted(np.sort(power_w), power_w).astype(np.float64))
    return [
        *map(log, (power_w.mean(), median, p5, p95)),
        *typical,
        *map(log, (median - p10, p90 - median, p75 - p25, local_w.min(), local_w.max())),
        log(median - p10) - log(p90 - median),
        log(median - least) - log(most - median),
        *(log(np.median(np.abs(power_w[lag:] - power_w[:-lag]))) - typical[1] for lag in (2, 4)),
        typical[3] - typical[1],
        autocorrelation(changes_w)[1],
        ranks[1],
        float(np.mean(changes_w[1:] * changes_w[:-1] < 0)),
        standardised_moment(changes_w, 3),
        repetition(ranks)[1],
    ]


def shape(power_w, rate_hz):
    """The bands divide the window's spectrum evenly on a log scale, whatever the rate."""
    levels_w = np.percentile(power_w, (5, 25, 50, 75, 95))
    changes_w = np.percentile(np.abs(np.diff(power_w)), (25, 50, 75, 95))
    tapered = (power_w - power_w.mean()) * np.hanning(len(power_w))
    summed = np.cumsum(np.abs(np.fft.rfft(tapered)) ** 2) / len(power_w)
    edges = np.r_[0, np.geomspace(2, len(summed) - 1, 6)]
    bands = np.diff(np.interp(edges, np.arange(len(summed)), summed)) / np.diff(edges)
    watts = np.r_[levels_w[2], np.diff(levels_w), changes_w, np.sqrt(np.maximum(bands, 0))]
    return np.asarray(np.log(np.maximum(watts, 0) + (2e-3 * abs(levels_w[-1]) or 2e-3)))


def read_telemetry(trace, start_s, end_s, rate_hz):
    ticks_s = start_s + np.arange(1, round((end_s - start_s) * rate_hz) + 1) / rate_hz
    ticks_s = np.minimum(ticks_s, end_s)
    start, stop = max(trace.index_at(start_s) - 1, 0), trace.index_at(end_s)
    times_s, values = trace.times(start, stop), trace.values(start, stop)
    filler = trace.in_gaps(start, stop, rate_error=0)
    real = filler if filler.all() else ~filler
    latest = np.searchsorted(times_s[real], ticks_s - 1e-9) - 1
    return values[real][np.maximum(latest, 0)]


SETS = {"telemetry": telemetry, "telemetry-mechanism": roughness, "telemetry-shape": shape}
