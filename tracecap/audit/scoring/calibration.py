"""The chance that honest work reaches a score, judged from the peaks of held-out runs.

Windows of one run are alike, so each run gives one number: its highest score. Up to the highest
of those, the chance is a rank, and assumes only that the audited runs are like the held-out ones.
Beyond it, the top peaks are taken to thin out exponentially in the log score. The formula allows
for that slope being an estimate, so a few runs support only a very clear excess.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracecap.types import Doubles

FEWEST_FOR_TAIL = 8
FURTHEST_REACH = 1000
"""No score is called more than this many times rarer than the held-out runs can show by count."""
_MOST_IN_TAIL = 30


@dataclass(frozen=True, eq=False)
class HeldOut:
    peaks: Doubles
    """Log scores, one for each run."""
    windows_per_run: float
    least_slope: float
    """Peaks that happen to tie must not make the next step look impossible."""
    independent: bool = True
    """False if the runs are only parts of one recording, which supports no claim."""

    def __len__(self) -> int:
        return len(self.peaks)

    @cached_property
    def _tail(self) -> tuple[int, float, float]:
        """How many peaks it holds, the score at which it begins, and their summed excess."""
        count = min(len(self) // 2, _MOST_IN_TAIL)
        top = np.sort(self.peaks)[::-1][: count + 1]
        return count, float(top[-1]), max(float(np.sum(top - top[-1])), count * self.least_slope)

    def counted_chance(self, score: float) -> float:
        """That one more honest run reaches `score`, with no extrapolation."""
        if not self.independent:
            return 1.0
        return (1 + int(np.count_nonzero(self.peaks >= score))) / (len(self) + 1)

    def chance(self, score: float) -> float:
        """That one more honest run reaches `score`."""
        counted = self.counted_chance(score)
        if len(self) < FEWEST_FOR_TAIL or not self.independent or score <= self.peaks.max():
            return counted
        count, base, excess = self._tail
        rarer = _tail_share(count, (score - base) / (excess / count))
        return counted * min(max(rarer, 1 / FURTHEST_REACH), 1)

    def level(self, chance: float, lowest: float, highest: float) -> float:
        """The least score between these two that is as rare as `chance`; else `highest`."""
        if self.chance(lowest) <= chance:
            return lowest
        for _ in range(30):
            middle = (lowest + highest) / 2
            lowest, highest = (
                (lowest, middle) if self.chance(middle) <= chance else (middle, highest)
            )
        return highest

    def runs_in(self, windows: float, stretches: int = 1) -> float:
        """How many held-out runs' worth of chances an audit takes."""
        return max(windows / self.windows_per_run, stretches, 1)

    def more_runs_needed(self, score: float, chance: float) -> int:
        """About how many would make `score` as rare as `chance`, if none of them reached it."""
        if self.chance(score) <= chance:
            return 0
        had = len(self) if self.independent else 0
        enough = (had + 1) * self.chance(score) / chance
        if had < FEWEST_FOR_TAIL and len(self) > 1 and score > self.peaks.max():
            count, base, excess = self._tail
            slopes = (score - base) / (excess / count)
            for runs in range(FEWEST_FOR_TAIL, 2 * _MOST_IN_TAIL + 1):
                rarer = max(_tail_share(runs // 2, slopes), 1 / FURTHEST_REACH)
                enough = min(enough, max(runs + 1, rarer / chance))
        return max(math.ceil(enough) - 1 - had, 1)


def _tail_share(count: int, slopes: float) -> float:
    """Of a tail fitted on `count` peaks, beyond so many mean excesses, in units of one run."""
    return (count + 1) * math.pow(1 + slopes / count, -count)


def adjusted_for_discoveries(chances: Doubles) -> Doubles:
    """Benjamini and Hochberg's adjustment: the least false-discovery rate that accuses each."""
    order = np.argsort(chances, kind="stable")
    scaled = chances[order] * len(chances) / np.arange(1, len(chances) + 1)
    adjusted = np.empty(len(chances))
    adjusted[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return adjusted
