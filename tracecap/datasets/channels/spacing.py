"""Whether a column of times is evenly spaced, and where it breaks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecap.datasets.limits import MAX_MARKS
from tracecap.trace import Samples
from tracecap.types import Doubles

STRIDE = 1 << 16
JITTER = 0.1
"""The share of an interval by which a fast instrument's printed times may stray from its grid."""


@dataclass(frozen=True)
class Spacing:
    """One pass over the times. `spread_s` is how far they stray from a straight line."""

    count: int
    interval_s: float
    spread_s: float
    longest_step_s: float
    repeats: int
    reversals: int
    rounding_s: float

    def is_even(self, *, rounded: bool, jitter: float = 0.0) -> bool:
        """Whether times lie on a grid, within `jitter` and, if `rounded`, their last digit."""
        if self.interval_s <= 0 or self.reversals:
            return False
        slack_s = self.interval_s * max(jitter, 1e-6)
        # With digits about as coarse as the interval, a few long steps are missing rows.
        if rounded and self.count * abs(self.rounding_s / self.interval_s - 1) >= 10:
            slack_s += self.rounding_s
        return self.spread_s <= 2 * slack_s and self.longest_step_s <= self.interval_s + slack_s


def measure(times: Samples) -> Spacing:
    """Fit the interval over the whole column: two rounded stamps would misjudge it."""
    count = len(times)
    first, last = float(times[:1][0]), float(times[count - 1 :][0])
    chord = (last - first) / max(count - 1, 1)
    ramp = np.arange(min(STRIDE, count), dtype=np.float64)
    line = ramp * chord
    cross_sum = low = high = longest = 0.0
    repeats = reversals = 0
    for start, block, steps in stepped(times):
        residual = block - line[: len(block)]
        residual -= first + start * chord
        cross_sum += residual @ ramp[: len(block)] + (start - (count - 1) / 2) * residual.sum()
        low, high = min(low, residual.min()), max(high, residual.max())
        longest = max(longest, steps.max())
        if steps.min() <= 0:
            repeats += int((steps == 0).sum()) - (start == 0)
            reversals += int((steps < 0).sum())
    interval = chord + (12 * cross_sum / (count * (count**2 - 1.0)) if count > 1 else 0.0)
    rounding = _rounding(times[:200] if abs(first) > abs(last) else times[max(count - 200, 0) :])
    return Spacing(count, float(interval), high - low, longest, repeats, reversals, rounding)


def stepped(times: Samples) -> Iterator[tuple[int, Doubles, Doubles]]:
    """Blocks of times, each with its position and the step up to each of its times."""
    before = times[:1]
    for start in range(0, len(times), STRIDE):
        block = times[start : start + STRIDE]
        steps = np.empty_like(block)
        np.subtract(block[1:], block[:-1], out=steps[1:])
        steps[0] = block[0] - before[0]
        before = block[-1:]
        yield start, block, steps


def _rounding(times: Doubles) -> float:
    """The last printed digit's worth at the end of the column where times are largest."""
    sizes = np.abs(times)
    if sizes.max() < 1e-30:
        return 0.0
    decade = 10.0 ** np.floor(np.log10(sizes.max()))
    top = sizes[sizes >= decade]
    sizes = top if len(top) >= 8 else sizes
    for digit in decade / 10.0 ** np.arange(9):
        if np.abs(sizes / digit - np.round(sizes / digit)).max() < 1e-4:
            # Some scopes print more digits than their single-precision times hold.
            single = np.abs(sizes.astype(np.float32) - sizes).max() <= 0.51 * digit
            return float(max(digit, np.spacing(np.float32(sizes.max())) if single else 0))
    return 0.0


def steps_outside(times: Samples, low_s: float, high_s: float) -> list[int]:
    """The rows reached by a step below `low_s` or above `high_s`, up to just past the limit."""
    rows: list[int] = []
    for start, _, steps in stepped(times):
        rows += (start + np.flatnonzero((steps < low_s) | (steps > high_s))).tolist()
        if len(rows) > MAX_MARKS:
            break
    return rows


def typical_step_s(times: Samples) -> float:
    steps = np.diff(times[:STRIDE])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def comes_in_pairs(times: Samples, spacing: Spacing) -> bool:
    """Whether each time is written twice, as in a record of min/max pairs."""
    head = times[: min(len(times), STRIDE) // 2 * 2]
    paired = len(head) >= 4 and (head[::2] == head[1::2]).all() and np.diff(head[::2]).all()
    return bool(paired) and spacing.repeats >= spacing.count // 2
