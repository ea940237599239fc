"""Mechanism features of power logged at 1 to 100 Hz.

Such a log can't resolve a training step, but it samples the step's phases in turn. That leaves a
roughness which never lets up, and dips below a ceiling. Scientific codes hold their level, and
serving wanders with its load. Medians are used so that one start-up does not pass for roughness.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracecap.features.sets import series
from tracecap.types import Doubles

_PERCENTS = (25, 50, 75, 90)
_RESOLUTION = 1e-3
"""Changes below this share of the level are a logger's rounding."""

NAMES = (
    "log_mean_w",
    "log_median_w",
    "log_p5_w",
    "log_p95_w",
    *(f"log_change_p{percent}_w" for percent in _PERCENTS),
    "log_dip_w",
    "log_rise_w",
    "log_iqr_w",
    "log_calmest_change_w",
    "log_roughest_change_w",
    "dip_over_rise",
    "deepest_over_highest",
    "growth_over_2",
    "growth_over_4",
    "burstiness",
    "change_correlation",
    "rank_correlation",
    "turning_share",
    "time_asymmetry",
    "periodicity",
)


def compute(power_w: Doubles, rate_hz: float) -> list[float]:
    least, p5, p10, p25, median, p75, p90, p95, most = np.percentile(
        power_w, [0, 5, 10, 25, 50, 75, 90, 95, 100]
    )
    floor_w = _RESOLUTION * abs(p90) or _RESOLUTION

    def log(watts: float) -> float:
        return float(np.log10(max(watts, 0) + floor_w))

    changes_w = np.diff(power_w)
    sizes_w = np.abs(changes_w)
    typical = [log(size_w) for size_w in np.percentile(sizes_w, _PERCENTS)]
    span = min(max(round(8 * rate_hz), 4), len(sizes_w))
    local_w = np.median(sliding_window_view(sizes_w, span)[:: max(span * 3 // 8, 1)], axis=1)
    ranks = series.autocorrelation(np.searchsorted(np.sort(power_w), power_w).astype(np.float64))
    return [
        *map(log, (power_w.mean(), median, p5, p95)),
        *typical,
        *map(log, (median - p10, p90 - median, p75 - p25, local_w.min(), local_w.max())),
        log(median - p10) - log(p90 - median),
        log(median - least) - log(most - median),
        *(log(np.median(np.abs(power_w[lag:] - power_w[:-lag]))) - typical[1] for lag in (2, 4)),
        typical[3] - typical[1],
        series.autocorrelation(changes_w)[1],
        ranks[1],
        float(np.mean(changes_w[1:] * changes_w[:-1] < 0)),
        series.standardised_moment(changes_w, 3),
        series.repetition(ranks)[1],
    ]
