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

from tracecap.audit.legacy.policy import FIRST
from tracecap.types import Doubles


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
        count = min(len(self) // 2, FIRST.most_in_tail)
        top = np.sort(self.peaks)[::-1][: count + 1]
        return count, float(top[-1]), max(float(np.sum(top - top[-1])), count * self.least_slope)

    def counted_p_value(self, score: float) -> float:
        """That one more honest run reaches `score`, with no extrapolation."""
        if not self.independent:
            return 1.0
        return (1 + int(np.count_nonzero(self.peaks >= score))) / (len(self) + 1)

    def p_value(self, score: float) -> float:
        """That one more honest run reaches `score`."""
        counted = self.counted_p_value(score)
        if len(self) < FIRST.fewest_for_tail or not self.independent or score <= self.peaks.max():
            return counted
        count, base, excess = self._tail
        rarer = _tail_share(count, (score - base) / (excess / count))
        return counted * min(max(rarer, 1 / FIRST.furthest_reach), 1)

    def threshold(self, p_value: float, lowest: float, highest: float) -> float:
        """The least score between these two that is as rare as `p_value`; else `highest`."""
        if self.p_value(lowest) <= p_value:
            return lowest
        for _ in range(30):
            middle = (lowest + highest) / 2
            lowest, highest = (
                (lowest, middle) if self.p_value(middle) <= p_value else (middle, highest)
            )
        return highest

    def runs_in(self, windows: float, stretches: int = 1) -> float:
        """How many held-out runs' worth of chances an audit takes."""
        return max(windows / self.windows_per_run, stretches, 1)


def _tail_share(count: int, slopes: float) -> float:
    """Of a tail fitted on `count` peaks, beyond so many mean excesses, in units of one run."""
    return (count + 1) * math.pow(1 + slopes / count, -count)
