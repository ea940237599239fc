"""Rows of readings, with or without times, turned into channels with their gaps marked."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracecap.chunks import Excerpt
from tracecap.datasets.channels import spacing
from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.rows import NO_READING
from tracecap.datasets.channels.spool import Scratch, ScratchArray, ScratchTimes
from tracecap.datasets.channels.views import every_other
from tracecap.datasets.limits import MAX_CHANNELS, MAX_MARKS
from tracecap.trace import Gap, HealthFinding, Phase, Samples
from tracecap.types import Doubles, Mask

LogKind = Literal["scope", "telemetry", "unknown"]

FAST_INTERVAL_S = 1e-3
CLOCK_STEP_S = 2.0
"""The furthest that a logger's clock may be set back before the rows after it are a new segment."""
SILENCE_STEPS, SILENCE_S = 5, 2.0
"""A logger that writes nothing for longer than both has left a gap."""


class DeviceRows:
    """The rows of one device. `templates` name its columns; their samples are filled in here."""

    def __init__(
        self,
        source: ForeignFile,
        scratch: Scratch,
        templates: Sequence[Channel],
        kind: LogKind,
        *,
        regular: bool = False,
        damage_s: Sequence[float] = (),
    ) -> None:
        """`regular`: rows are due at fixed steps, so even one that is absent leaves a gap.

        So does one that is absent at any of `damage_s`, the times just before unreadable rows.
        """
        self._source, self._scratch, self._templates, self._kind = source, scratch, templates, kind
        self._times: ScratchArray = ScratchTimes(scratch)
        self._values = [
            ScratchArray(scratch, np.result_type(t.samples.dtype, np.float32)) for t in templates
        ]
        self._whole = [True] * len(templates)
        self._phase_starts: list[tuple[int, str]] = []
        self._regular, self._damage_s = regular, damage_s

    def __len__(self) -> int:
        return len(self._values[0])

    def append(
        self,
        times_s: Doubles | None,
        columns: Sequence[Doubles],
        phases: NDArray[Any] | None = None,
    ) -> None:
        """Add rows. NaN is a missing reading."""
        if phases is not None and len(self._phase_starts) < MAX_MARKS:
            before = self._phase_starts[-1][1] if self._phase_starts else ""
            changes = np.flatnonzero(phases != np.append(before, phases[:-1]))
            self._phase_starts += [(len(self) + row, phases[row]) for row in changes.tolist()]
        if times_s is not None:
            self._times.append(times_s)
        for index, values in enumerate(columns):
            values = values.astype(self._values[index].dtype, copy=False)
            self._whole[index] = self._whole[index] and bool(np.isfinite(values).all())
            self._values[index].append(values)

    def channels(self) -> list[Channel]:
        if not len(self._times):
            return self._segment(0, len(self), None, None)
        found = spacing.measure(self._times)
        if found.reversals:
            found = self._put_in_order(found)
        if not found.reversals:
            return self._segment(0, len(self), found, None)
        edges = [0, *spacing.steps_outside(self._times, 0, np.inf), len(self)]
        if len(edges) > min(MAX_CHANNELS, len(self) // 3):
            where = self._source.step_back or f"its time runs backwards at reading {edges[1] + 1}"
            raise self._source.error(
                f"{where}; "
                "expected rows in order of time, with a column that names the GPU if it has several"
            )
        return [
            channel
            for number, (first, end) in enumerate(pairwise(edges), 1)
            for channel in self._segment(
                first, end, spacing.measure(Excerpt(self._times, first, end - first)), number
            )
        ]

    def _put_in_order(self, found: spacing.Spacing) -> spacing.Spacing:
        """Turn a newest-first table round, or drop the rows that a clock adjustment wrote twice."""
        spools = [self._times, *self._values]
        ordered = [ScratchArray(self._scratch, old.dtype) for old in spools]
        if found.longest_step_s == 0 and not self._phase_starts:
            for end in range(len(self), 0, -spacing.STRIDE):
                for old, new in zip(spools, ordered, strict=True):
                    new.append(old[max(end - spacing.STRIDE, 0) : end][::-1])
        elif self._kind == "telemetry" and not spacing.steps_outside(
            self._times, -CLOCK_STEP_S, np.inf
        ):
            latest, dropped = -np.inf, []
            for start, block, _ in spacing.stepped(self._times):
                highest = np.maximum(np.maximum.accumulate(block), latest)
                latest, keep = highest[-1], block == highest
                dropped.append(start + np.flatnonzero(~keep))
                for old, new in zip(spools, ordered, strict=True):
                    new.append(old[start : start + len(block)][keep])
            rows = np.concatenate(dropped)
            if 10 * len(rows) > len(self):
                return found
            self._source.rows.drop("overlap after the clock was set back", len(rows))
            if self._source.step_back:
                self._source.assume(self._source.step_back)
            self._phase_starts = [
                (row - int(np.searchsorted(rows, row)), name) for row, name in self._phase_starts
            ]
        else:
            return found
        self._times, *self._values = ordered
        return spacing.measure(self._times)

    def _segment(
        self, first: int, end: int, found: spacing.Spacing | None, number: int | None
    ) -> list[Channel]:
        times: Samples | None = Excerpt(self._times, first, end - first) if found else None
        paired = False
        if times and found and self._kind != "telemetry" and spacing.comes_in_pairs(times, found):
            paired, times = True, every_other(times)[0]
            found = spacing.measure(times)
        interval_s = self._even_interval_s(found) if found else None
        channels, counts = [], []
        for template, values, whole in zip(self._templates, self._values, self._whole, strict=True):
            channel = replace(template, samples=Excerpt(values, first, end - first), segment=number)
            channel.meta, channel.settings = dict(channel.meta), dict(channel.settings)
            if times:
                zero_s = float(times[:1][0])
                channel.interval_s = interval_s
                if channel.start:
                    channel.start += timedelta(seconds=zero_s)
                else:
                    channel.settings["t0_s"] = zero_s
            elif channel.interval_s is None and self._source.options.rate_hz:
                channel.interval_s = 1 / self._source.options.rate_hz
            if times and interval_s is None and not paired:
                count = self._keep_times(channel, times)
            else:
                row_s = (channel.interval_s or 1.0) / (2 if paired else 1)
                count = end - first if whole else self._fill_gaps(channel, row_s)
            if not count:
                self._source.warn(f"{channel.title} holds no readings, and was left out")
                continue
            if paired:
                channel.samples, channel.paired = every_other(channel.samples)
            channel.meta["phases"] = self._phases(first, end, channel.interval_s)
            channels.append(channel)
            counts.append((not channel.auxiliary, count))
        _, used = max(counts, default=(False, 0))
        self._source.rows.used += used
        self._source.rows.drop(NO_READING, end - first - used)
        return channels

    def _even_interval_s(self, found: spacing.Spacing) -> float | None:
        if found.longest_step_s <= 0:
            raise self._source.error("needs at least two different timestamps")
        coarse = 4 * found.repeats > found.count
        fast = self._kind == "scope" or found.interval_s < FAST_INTERVAL_S
        rounded = coarse or self._kind != "telemetry"
        if found.is_even(rounded=rounded, jitter=spacing.JITTER if fast else 0.0):
            if coarse:
                self._source.assume("its times have too few digits; the rows were spaced evenly")
            return found.interval_s
        if coarse:
            raise self._source.error(
                f"{found.repeats} of its {found.count} rows repeat the time of the row before; "
                "if it interleaves GPUs pass `gpus=...`, or else save it with finer times"
            )
        return None

    def _keep_times(self, channel: Channel, times: Samples) -> int:
        """Give an uneven channel its times, less the rows with no reading. Counts the rest."""
        zero_s, step_s = float(times[:1][0]), spacing.typical_step_s(times)
        silence_s = (1.5 if self._regular else SILENCE_STEPS) * step_s
        if step_s >= FAST_INTERVAL_S and self._kind != "scope" and not self._regular:
            silence_s = max(silence_s, SILENCE_S)
        kept_times, kept_values = (
            ScratchArray(self._scratch),
            ScratchArray(self._scratch, channel.samples.dtype),
        )
        gaps: list[Gap] = []
        damage_s = np.sort(self._damage_s)
        for start, block, steps in spacing.stepped(times):
            silent = np.flatnonzero(steps > min(silence_s, 1.5 * step_s))
            until_s, since_s = block[silent], block[silent] - steps[silent]
            damaged = np.searchsorted(damage_s, until_s) > np.searchsorted(damage_s, since_s - 1e-9)
            silent = silent[damaged | (steps[silent] > silence_s)]
            values = channel.samples[start : start + len(block)]
            block, after = block - zero_s, times[start + len(block) : start + len(block) + 1]
            ends = np.append(block[1:], after - zero_s if len(after) else block[-1] + step_s)
            missing = ~np.isfinite(values)
            spans = [(block[a], ends[b - 1], "missing readings") for a, b in _runs(missing)]
            spans += [(block[n] - steps[n] + step_s, block[n], "no rows") for n in silent]
            self._mark(channel, gaps, sorted(spans), values)
            kept_times.append(block[~missing])
            kept_values.append(values[~missing])
        self._report(channel, gaps, len(times) - len(kept_times))
        channel.samples, channel.times_s = kept_values, kept_times
        return len(kept_times) if len(kept_times) > 1 else 0

    def _fill_gaps(self, channel: Channel, row_s: float) -> int:
        """Hold the last reading across each gap of an even channel. Counts the true readings."""
        starts = range(0, len(channel.samples), spacing.STRIDE)
        blocks = (channel.samples[start : start + spacing.STRIDE] for start in starts)
        held = next((b[np.isfinite(b)][0] for b in blocks if np.isfinite(b).any()), None)
        if held is None:
            return 0
        filled, count = ScratchArray(self._scratch, channel.samples.dtype), 0
        gaps: list[Gap] = []
        for start in starts:
            values = channel.samples[start : start + spacing.STRIDE]
            missing = ~np.isfinite(values)
            rows = _runs(missing)
            spans = [
                ((start + a) * row_s, (start + b) * row_s, "missing readings") for a, b in rows
            ]
            self._mark(channel, gaps, spans, values)
            latest = np.maximum.accumulate(np.where(missing, -1, np.arange(len(values))))
            values = np.where(latest < 0, held, values[latest])
            held, count = values[-1], count + int(missing.sum())
            filled.append(values)
        self._report(channel, gaps, count)
        channel.samples = filled
        return len(filled) - count

    def _mark(
        self, channel: Channel, gaps: list[Gap], spans: list[tuple[Any, Any, str]], values: Any
    ) -> None:
        if np.isinf(values).any():
            if self._kind != "scope":
                raise self._source.error(f"{channel.title} holds values that are not finite")
            message = "some samples were beyond the input range"
            channel.meta["health"] = [
                HealthFinding(check="clipping", severity="error", message=message)
            ]
        for start_s, end_s, reason in spans:
            if gaps and start_s <= gaps[-1].end_s:
                start_s, end_s = gaps[-1].start_s, max(end_s, gaps.pop().end_s)
            gaps.append(Gap(start_s=float(start_s), end_s=float(end_s), reason=reason))
        if len(gaps) > MAX_MARKS:
            raise self._source.error(f"{channel.title} has over {MAX_MARKS} gaps; split the file")

    def _report(self, channel: Channel, gaps: list[Gap], missing: int) -> None:
        channel.meta["gaps"] = gaps
        if 0 < missing < len(channel.samples):
            self._source.warn(
                f"{channel.title} lacks {missing} of its readings; they are marked as gaps"
            )

    def _phases(self, first: int, end: int, interval_s: float | None) -> list[Phase]:
        def time_s(row: int) -> float:
            if interval_s or not len(self._times):
                return (row - first) * (interval_s or 1.0)
            row = min(row, end - 1)
            return float(self._times[row : row + 1][0] - self._times[first : first + 1][0])

        marks = [*self._phase_starts, (len(self), "")]
        return [
            Phase(name=name, start_s=time_s(max(row, first)), end_s=time_s(min(stop, end)))
            for (row, name), (stop, _) in pairwise(marks)
            if name and row < end and stop > first
        ]


def _runs(flags: Mask) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
