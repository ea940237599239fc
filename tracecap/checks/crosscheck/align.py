"""Finding the clock offset, clock drift and averaging window that best explain a power log."""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # its slowest modules load only when they are called

from tracecap.features.frames import SpanMeans
from tracecap.types import Doubles

# What Yang et al. (arXiv 2312.02741) measured, from Pascal to Hopper.
WINDOWS_S = (0.01, 0.025, 0.1, 1.0)
UPDATE_S = 0.1
LAG_STEP_S = 0.005
MAX_DRIFT = 2e-4
MIN_OVERLAP = 0.8

_CANDIDATES = 3
_GRID_POINTS = 1 << 20
_ANCHOR_S = 30.0
_FITTED_READINGS = 1500


@dataclass(frozen=True)
class Alignment:
    """A reading logged at `t` is the mean over `window_s`, ending at `sensor_time(t)`."""

    lag_s: float
    window_s: float
    drift: float = 0.0
    pivot_s: float = 0.0
    correlation: float = -1.0

    def sensor_time(self, times_s: Doubles) -> Doubles:
        return times_s + self.lag_s + self.drift * (times_s - self.pivot_s)


def align(
    sensor: SpanMeans,
    times_s: Doubles,
    watts: Doubles,
    lags_s: tuple[float, float],
    *,
    proportional: bool,
) -> Alignment | None:
    """The best alignment with a lag in the range given; None if the two can't overlap enough."""
    fits = [
        _refine(sensor, times_s, watts, Alignment(lag_s, window_s))
        for window_s in WINDOWS_S
        for lag_s in _coarse_lags(sensor, times_s, watts, window_s, lags_s)
    ]
    if proportional:
        return min(fits, key=lambda fit: _misfit(sensor, times_s, watts, fit), default=None)
    return max(fits, key=lambda fit: fit.correlation, default=None)


def _misfit(sensor: SpanMeans, times_s: Doubles, watts: Doubles, fit: Alignment) -> float:
    """Under periodic work a wrong window can correlate as well, but only at an absurd gain."""
    seen = sensor.ending_at(fit.sensor_time(times_s), fit.window_s)
    watts, seen = watts[~np.isnan(seen)], seen[~np.isnan(seen)]
    if len(seen) < 2 or seen.mean() <= 0 or not seen.std():
        return np.inf
    ratio = abs(watts.mean()) / seen.mean()
    gain = np.clip(fit.correlation * watts.std() / seen.std(), 0.5 * ratio, 1.5 * ratio)
    return float((watts - gain * seen).std())


def _coarse_lags(
    sensor: SpanMeans,
    times_s: Doubles,
    watts: Doubles,
    window_s: float,
    lags_s: tuple[float, float],
) -> list[float]:
    """The highest peaks of the normalised cross-correlation."""
    # A short window aliases a fast load, so the grid must keep each reading's own moment.
    step_s = max(2 * LAG_STEP_S, (sensor.duration_s + times_s[-1] - times_s[0]) / _GRID_POINTS)
    logged = np.full(round((times_s[-1] - times_s[0]) / step_s) + 1, np.nan)
    logged[np.rint((times_s - times_s[0]) / step_s).astype(np.intp)] = watts - watts.mean()
    seen = sensor.ending_at(np.arange(0, sensor.duration_s, step_s), max(window_s, step_s))
    shifts = scipy.signal.correlation_lags(len(seen), len(logged))
    overlap = np.minimum(shifts + len(logged), len(seen)) - np.maximum(shifts, 0)
    lags = shifts * step_s - times_s[0]
    allowed = overlap >= MIN_OVERLAP * min(len(seen), len(logged))
    allowed &= (lags >= lags_s[0]) & (lags <= lags_s[1])
    scores = np.where(allowed, _correlate(seen, logged), -np.inf)
    found: list[float] = []
    while len(found) < _CANDIDATES and scores.max() > -np.inf:
        found.append(float(lags[scores.argmax()]))
        scores[np.abs(lags - found[-1]) < 1.5 * UPDATE_S] = -np.inf
    return found


def _correlate(first: Doubles, second: Doubles) -> Doubles:
    """Pearson's correlation at every shift, over the points that both have."""
    has_a, has_b = (~np.isnan(first)).astype(float), (~np.isnan(second)).astype(float)
    a, b = np.nan_to_num(first), np.nan_to_num(second)
    a -= has_a * a.sum() / max(has_a.sum(), 1)
    pairs = [(has_a, has_b), (a, has_b), (has_a, b), (a * a, has_b), (has_a, b * b), (a, b)]
    count, sum_a, sum_b, aa, bb, ab = (scipy.signal.correlate(x, y, method="fft") for x, y in pairs)
    count = np.maximum(count, 1)
    spread = (aa - sum_a**2 / count).clip(0) * (bb - sum_b**2 / count).clip(0)
    # The floor keeps rounding error in a flat stretch from passing for a match.
    floor = 1e-12 * (a @ a) * (b @ b) + 1e-300
    scores: Doubles = (ab - sum_a * sum_b / count) / np.sqrt(spread + floor)
    return scores


def _refine(sensor: SpanMeans, times_s: Doubles, watts: Doubles, fit: Alignment) -> Alignment:
    """Fix the lag where the log varies most, then the drift over a span that keeps doubling."""
    inside = ~np.isnan(sensor.ending_at(fit.sensor_time(times_s), fit.window_s))
    if inside.sum() < 2:
        return fit
    nearby = (times_s > times_s[inside][0] - 1) & (times_s < times_s[inside][-1] + 1)
    times_s, watts = times_s[nearby], watts[nearby]
    span_s = times_s[-1] - times_s[0]
    stretch = ((times_s - times_s[0]) / _ANCHOR_S).astype(np.intp)
    liveliest = np.bincount(stretch[1:], np.diff(watts) ** 2).argmax()
    fit = replace(fit, pivot_s=float(np.median(times_s[stretch == liveliest])))
    reach_s = 1.5 * UPDATE_S + MAX_DRIFT * span_s / 2
    shifts_s, drifts = np.arange(-reach_s, reach_s, LAG_STEP_S), np.zeros(1)
    radius_s = _ANCHOR_S
    while True:
        near = np.flatnonzero(np.abs(times_s - fit.pivot_s) <= radius_s)
        near = near[:: len(near) // _FITTED_READINGS + 1]
        trials = [
            _best_shift(sensor, times_s[near], watts[near], replace(fit, drift=drift), shifts_s)
            for drift in (fit.drift + drifts).clip(-MAX_DRIFT, MAX_DRIFT).tolist()
        ]
        fit = max(trials, key=lambda trial: trial.correlation)
        if radius_s >= span_s:
            return fit
        radius_s *= 2
        shifts_s = np.array([0, -1, 1]) * LAG_STEP_S
        drifts = np.array([0, -1, 1, -2, 2, -4, 4]) * LAG_STEP_S / radius_s


def _best_shift(
    sensor: SpanMeans, times_s: Doubles, watts: Doubles, fit: Alignment, shifts_s: Doubles
) -> Alignment:
    seen = sensor.ending_at(fit.sensor_time(times_s) + shifts_s[:, None], fit.window_s)
    valid = ~np.isnan(seen)
    count = np.maximum(valid.sum(axis=1, keepdims=True), 1)
    a = np.where(valid, seen - np.nansum(seen, axis=1, keepdims=True) / count, 0)
    b = np.where(valid, watts - (valid * watts).sum(axis=1, keepdims=True) / count, 0)
    scores = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1e-300)
    best = int(scores.argmax())
    return replace(fit, lag_s=fit.lag_s + float(shifts_s[best]), correlation=float(scores[best]))
