"""Where each of a device's seconds and joules went, kept in flat memory."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from tracecap.audit.declaration import Period
from tracecap.audit.plan import Standing
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.windows import Scored
from tracecap.audit.verdict.coverage import State
from tracecap.survey.gpu_model import GpuModel

LineName = Literal["checked", "idle", "flagged", "not_scored", "not_recorded", "outside"]


class Entry(NamedTuple):
    start_s: float
    end_s: float
    line: LineName
    standing: Standing
    power_w: float
    """0 if it is not known."""


class Amount(State):
    seconds: float = 0.0
    metered_s: float = 0.0
    energy_j: float = 0.0
    operations: float = 0.0
    """The most that its power could have bought."""


class Books(State):
    """Takes time in order, and each second once. Times are Unix seconds."""

    amounts: dict[LineName, dict[Standing, Amount]] = Field(default_factory=dict)
    pending: list[Entry] = Field(default_factory=list)
    """Those that an episode may yet reach back to."""
    flagged_s: list[tuple[float, float]] = Field(default_factory=list)
    until_s: float = 0.0
    outside_until_s: float = 0.0
    gpu_count: int = 1
    highest_w: float = 0.0

    def enter(self, entry: Entry) -> None:
        start_s = max(entry.start_s, self.until_s)
        if entry.end_s > start_s:
            self.pending.append(entry._replace(start_s=start_s))
            self.until_s = entry.end_s

    def enter_in_order(self, entries: Sequence[Entry]) -> None:
        """Each begins no earlier than the one before it ended."""
        late = bisect_left(entries, self.until_s, key=lambda each: each.start_s)
        for entry in entries[:late]:
            self.enter(entry)
        if entries[late:]:
            self.pending += entries[late:]
            self.until_s = entries[-1].end_s

    def enter_outside(self, scored: Scored, periods: Sequence[Period]) -> None:
        """A recording's work at times that were not declared."""
        self.gpu_count = max(self.gpu_count, scored.recording.gpu_count)
        rows, zero_s = scored.windows, scored.recording.start.timestamp()
        rows = rows[np.isin(rows["activity"], [Activity.BUSY, Activity.UNSCORED])]
        middles_s = zero_s + (rows["start_s"] + rows["end_s"]) / 2
        bounds_s = np.ravel([period[:2] for period in periods])
        outside = rows[np.searchsorted(bounds_s, middles_s, "right") % 2 == 0]
        for start_s, end_s, power_w in outside[["start_s", "end_s", "power_w"]].tolist():
            start_s, end_s = max(zero_s + start_s, self.outside_until_s), zero_s + end_s
            if end_s > start_s:
                self.pending.append(Entry(start_s, end_s, "outside", "open", power_w))
                self.outside_until_s = end_s

    def settle(
        self, before_s: float, gpu: GpuModel | None, alarms_s: Sequence[tuple[float, float]] = ()
    ) -> None:
        """Add up what ended by then. `alarms_s` are the episodes that are still open."""
        due = [each for each in self.pending if each.end_s <= before_s or each.line == "outside"]
        self.pending = [e for e in self.pending if e.end_s > before_s and e.line != "outside"]
        if not due:
            return
        starts_s, ends_s, lines, standings, power_w = map(np.array, zip(*due, strict=True))
        self.highest_w = max(self.highest_w, power_w.max() / self.gpu_count)
        edges_s, totals_s = _cumulative([*self.flagged_s, *alarms_s])
        flagged_s = np.interp(ends_s, edges_s, totals_s) - np.interp(starts_s, edges_s, totals_s)
        flagged_s *= np.isin(lines, ["checked", "not_scored"])  # a pause stays a pause
        ops_per_s = np.zeros(len(due))
        if gpu:
            each_w = np.where(power_w > 0, power_w / self.gpu_count, np.nan)
            ops_per_s = self.gpu_count * gpu.most_ops_per_s(each_w)
        rates = np.array([np.ones(len(due)), power_w > 0, power_w, ops_per_s])
        for line, standing in dict.fromkeys((each.line, each.standing) for each in due):
            own = (lines == line) & (standings == standing)
            self._add(line, standing, rates @ (own * (ends_s - starts_s - flagged_s)))
            self._add("flagged", standing, rates @ (own * flagged_s))
        oldest_s = min((each.start_s for each in self.pending), default=self.until_s)
        self.flagged_s = [each for each in self.flagged_s if each[1] > oldest_s]

    def _add(self, line: LineName, standing: Standing, sums: Sequence[float]) -> None:
        amount = self.amounts.setdefault(line, {}).setdefault(standing, Amount())
        for (name, before), more in zip(list(amount), sums, strict=True):
            setattr(amount, name, before + float(more))


def _cumulative(spans_s: Sequence[tuple[float, float]]) -> tuple[list[float], list[float]]:
    """Times, and how much of the spans' union lies before each."""
    edges_s, totals_s = [0.0], [0.0]
    for start_s, end_s in sorted(spans_s):
        start_s = max(start_s, edges_s[-1])
        if end_s > start_s:
            edges_s += [start_s, end_s]
            totals_s += [totals_s[-1], totals_s[-1] + end_s - start_s]
    return edges_s, totals_s
