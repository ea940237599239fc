"""The brief dips that optimizer updates leave in a waveform, for the rescue rule.

A pass over a model ripples at its layer rate. An update is many small kernels, so the ripple
stops and the power sags. The paper gives the rule's gate but no statistic, so this one is ours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tracecap.features.frontend import Summary
from tracecap.features.sets import series
from tracecap.types import Doubles

NAMES = ("share_below_10_khz", "recurring_dip_s")
GATE_HZ = 10e3
QUIET_SHARE = 0.5
"""A frame is quiet when its ripple is below this share of the window's median."""
LONGEST_S = 0.1
"""A longer silence is a server waiting for work, or an update that the classifier sees unaided."""
LEAST_SAG = 0.5
"""How far below both flanks the power must fall, as a share of the window's RMS."""
RECURRENCES = 2
_FLANK_S = 0.02


@dataclass(frozen=True)
class Dips:
    """Times from the window's start. `size_s` is a dip's length times the ripple's share lost."""

    start_s: Doubles
    end_s: Doubles
    size_s: Doubles

    @property
    def recurring_size_s(self) -> float:
        """The size that `RECURRENCES` dips reach: one alone may be any hiccup."""
        enough = len(self.size_s) >= RECURRENCES
        return float(np.sort(self.size_s)[-RECURRENCES]) if enough else 0.0


def find_dips(summary: Summary) -> Dips:
    levels, frame_s = summary.levels, summary.frame_s
    # About each frame's own mean, because an AC probe rings for some frames after a step.
    ripple = np.sqrt(np.maximum(summary.envelope**2 - levels**2, 0))
    ripple /= series.percentiles(ripple, 50)[0] or 1.0
    starts, stops = series.runs(ripple < QUIET_SHARE)
    flank = max(round(_FLANK_S / frame_s), 1)
    inside = (starts >= flank) & (stops <= len(ripple) - flank)
    brief = inside & ((stops - starts) * frame_s <= LONGEST_S)
    starts, stops = starts[brief], stops[brief]

    summed = np.concatenate([[0.0], np.cumsum(levels)])
    within = (summed[stops] - summed[starts]) / (stops - starts)
    before, after = summed[starts] - summed[starts - flank], summed[stops + flank] - summed[stops]
    around = np.minimum(before, after) / flank
    lowest = np.minimum.reduceat(levels, np.column_stack([starts, stops]).ravel())[::2]
    # One long matrix product is quiet too, but the power rises. A coarse converter that rests on
    # one code is quiet, and the power hardly moves.
    sags = (within < around) & (around - lowest > LEAST_SAG * summary.rms)
    starts, stops = starts[sags], stops[sags]
    lost = np.concatenate([[0.0], np.cumsum(1 - ripple)])
    return Dips(starts * frame_s, stops * frame_s, (lost[stops] - lost[starts]) * frame_s)


def compute(summary: Summary) -> list[float]:
    spectrum = summary.spectrum
    low = series.ratio(spectrum.between([0, GATE_HZ])[0], spectrum.cumulative[-1])
    return [low, find_dips(summary).recurring_size_s]


def appended_to(
    others: Callable[[Summary], ArrayLike], frames: int
) -> Callable[[Summary], ArrayLike]:
    """Another set's features and then ours, each repeated to fill the set's `frames`."""
    return partial(_appended, others, frames)


def _appended(others: Callable[[Summary], ArrayLike], frames: int, summary: Summary) -> Doubles:
    return np.concatenate([np.asarray(others(summary)), np.repeat(compute(summary), frames)])
