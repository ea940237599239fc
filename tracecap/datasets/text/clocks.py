"""Time columns, turned into seconds from the first row."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tracecap.datasets.options import DateOrder
from tracecap.datasets.text import stamps
from tracecap.datasets.text.blocks import Block, read_blocks
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.numbers import to_floats
from tracecap.datasets.text.units import Unit, words
from tracecap.errors import InputError, unknown_name
from tracecap.types import Doubles

TIME_WORDS = {"t", "time", "timestamp", "ts", "date", "datetime", "elapsed", "epoch", "unix"}
TIME_WORDS |= {"times", "timestamps", "zeit", "temps", "tiempo", "tempo"}
UNIX_RANGE_S = (6e8, 4e9)

_NOT_A_TIME = np.iinfo(np.int64).min
_MINUTE_DIGITS = len("2026-03-01 14:00")
_SECOND_NS = 10**9
_BREAK_NS = 600 * _SECOND_NS
_DAY_NS = stamps.DAY_S * _SECOND_NS


class TableClock(Protocol):
    """`start` is the moment at zero seconds, once a block has been read; naive if local."""

    numbers: Sequence[Column]
    texts: Sequence[Column]
    start: datetime | None

    def seconds(self, block: Block) -> Doubles:
        """Each row's time, or NaN where it has none."""


class NumberClock:
    """Seconds, or a multiple of them, from any origin. Unix times are known by their size."""

    texts: Sequence[Column] = ()

    def __init__(self, column: Column, unit: Unit | None = None) -> None:
        self.numbers: Sequence[Column] = [column]
        self.start: datetime | None = None
        self._unit = unit or column.unit or Unit("s")
        self._origin = 0.0
        factor = unix_factor(column)
        self._factor = factor or self._unit.factor
        if factor:
            self._origin = float(np.floor(np.median(column.numbers)))
            self.start = stamps.from_unix(self._origin * factor)

    def seconds(self, block: Block) -> Doubles:
        column = self.numbers[0]
        values = to_floats(block[column.index], column.decimal, self._unit)
        if self.start is None:
            return values if self._factor == 1 else values * self._factor
        # A double holds a Unix time to a quarter of a microsecond; the rest is noise.
        return np.round((values - self._origin) * self._factor, 6)


def unix_factor(column: Column) -> float | None:
    """Seconds per count, if a column's numbers are of the size of Unix times."""
    size = float(np.median(column.numbers)) if column.numbers.size else 0.0
    stated = column.unit.factor if column.unit else 1.0
    for factor in (1.0, 1e-3, 1e-6, 1e-9):
        if factor <= stated and UNIX_RANGE_S[0] < size * factor < UNIX_RANGE_S[1]:
            return factor
    return None


class StampClock:
    """Dates and times of day, in one column or two."""

    numbers: Sequence[Column] = ()

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self.texts = columns
        self.start: datetime | None = None
        self._table, self._zone = table, table.source.options.zone
        self._second_passes: dict[int, bool] = {}
        self._origin_ns: int | None = None
        self._previous_ns: int | None = None
        self._days_passed = 0
        self._repeating_hour = False
        head = self._stamps({column.index: pa.array(column.cells) for column in columns})
        self._dated = any(stamp.day for stamp in head)
        self._zoned = 2 * sum(stamp.offset_s is not None for stamp in head) > len(head)
        self._order = table.source.options.date_order or self._find_order(table, head)

    def _cells(self, block: Block) -> Any:
        parts = [pc.utf8_trim_whitespace(block[column.index]) for column in self.texts]
        return pc.binary_join_element_wise(*parts, " ")

    def _stamps(self, block: Block) -> list[stamps.Stamp]:
        found = map(stamps.split_stamp, self._cells(block).unique().to_pylist())
        return [stamp for stamp in found if stamp]

    def _find_order(self, table: Table, head: list[stamps.Stamp]) -> DateOrder:
        with suppress(InputError):
            return stamps.find_date_order(stamp.day for stamp in head)
        blocks = read_blocks(table, (), self.texts)
        return stamps.find_date_order(each.day for block in blocks for each in self._stamps(block))

    def seconds(self, block: Block) -> Doubles:
        times_ns = self._nanoseconds(self._cells(block))
        valid = times_ns != _NOT_A_TIME
        result = np.full(len(times_ns), np.nan)
        if not valid.any():
            return result
        times_ns = times_ns[valid]
        if not self._dated:
            times_ns = self._past_midnight(times_ns)
        elif self._zone and not self._zoned:
            times_ns = self._to_utc(times_ns)
        if self._origin_ns is None:
            self._origin_ns = int(times_ns[0])
            start = stamps.EPOCH + timedelta(microseconds=self._origin_ns // 1000)
            if self._dated:
                self.start = start if self._zoned or self._zone else start.replace(tzinfo=None)
        result[valid] = (times_ns - self._origin_ns) / _SECOND_NS
        return result

    def _nanoseconds(self, cells: Any) -> NDArray[np.int64]:
        with suppress(pa.ArrowInvalid):
            iso = pc.replace_substring(cells, "/", "-")
            parsed = iso.cast(pa.timestamp("ns", "UTC" if self._zoned else None)).cast(pa.int64())
            times_ns: NDArray[np.int64] = parsed.to_numpy()
            if times_ns.min() >= 0 and pc.min(pc.binary_length(cells)).as_py() >= _MINUTE_DIGITS:
                return times_ns
        coded = cells.dictionary_encode()
        distinct = np.array(list(map(self._one, coded.dictionary.to_pylist())), np.int64)
        return np.asarray(distinct[coded.indices.to_numpy()], np.int64)

    def _one(self, cell: str) -> int:
        stamp = stamps.split_stamp(cell)
        if stamp is None or (stamp.offset_s is not None) != self._zoned:
            return _NOT_A_TIME
        day = stamps.day_number(stamp.day, self._order) if self._dated else 0
        if day is None or stamp.seconds is None:
            return _NOT_A_TIME
        whole_s = day * stamps.DAY_S + stamp.seconds - (stamp.offset_s or 0)
        return whole_s * _SECOND_NS + round(stamp.fraction_s * _SECOND_NS)

    def _steps_ns(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        before = times_ns[0] if self._previous_ns is None else self._previous_ns
        self._previous_ns = int(times_ns[-1])
        return np.diff(times_ns, prepend=before)

    def _past_midnight(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        days = self._days_passed - np.cumsum(np.round(self._steps_ns(times_ns) / _DAY_NS))
        self._days_passed = int(days[-1])
        return times_ns + days.astype(np.int64) * _DAY_NS

    def _to_utc(self, local_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """In the hour that clocks repeat, the second offset holds once time has stepped back."""
        first_s, second_s = self._offsets_s(local_ns)
        rows = np.arange(len(local_ns))
        stepped_back = (first_s != second_s) & (self._steps_ns(local_ns) < -_BREAK_NS)
        carried = -1 if self._repeating_hour else -3
        last_step = np.maximum.accumulate(np.where(stepped_back, rows, carried))
        repeating = last_step > np.maximum.accumulate(np.where(first_s == second_s, rows, -2))
        self._repeating_hour = bool(repeating[-1])
        twice = first_s > second_s
        for day in np.unique(local_ns[twice] // _DAY_NS).tolist():
            today = twice & (local_ns // _DAY_NS == day)
            if day not in self._second_passes:
                self._second_passes[day] = self._is_second_pass(int(local_ns[today][0]))
            repeating |= today & self._second_passes[day]
        utc_ns: NDArray[np.int64] = local_ns - np.where(repeating, second_s, first_s) * _SECOND_NS
        return utc_ns

    def _offsets_s(self, local_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        minutes, which = np.unique(local_ns // (60 * _SECOND_NS), return_inverse=True)
        both = [stamps.zone_offsets_s(self._zone, minute) for minute in minutes.tolist()]
        return np.array(both, np.int64)[which].T

    def _is_second_pass(self, moment_ns: int) -> bool:
        """Whether a log enters the repeated hour in its second pass, as the rows around it show."""
        blocks = read_blocks(self._table, (), self.texts)
        every = (self._nanoseconds(self._cells(block)) for block in blocks)
        reach_ns = 2 * 3600 * _SECOND_NS
        near = np.concatenate(
            [t[(t > moment_ns - reach_ns) & (t < moment_ns + reach_ns)] for t in every]
        )
        first_s, second_s = self._offsets_s(near)
        twice, steps_ns = first_s > second_s, np.diff(near)
        runs_on = np.abs(steps_ns) < _BREAK_NS
        steps_back = twice[1:] & twice[:-1] & (steps_ns < -_BREAK_NS)
        if steps_back.any() or (runs_on & ~twice[:-1] & twice[1:]).any():
            return False
        if (runs_on & twice[:-1] & ~twice[1:]).any():
            return True
        local = stamps.from_unix(moment_ns // _SECOND_NS).replace(tzinfo=self._zone)
        self._table.source.assume(stamps.twice_told(local))
        return False


def head_times_s(clock: TableClock | None) -> Doubles:
    """The times of a table's first rows. This uses the clock up."""
    if clock is None:
        return np.empty(0)
    return clock.seconds({c.index: pa.array(c.cells) for c in (*clock.numbers, *clock.texts)})


def is_time(column: Column) -> bool:
    """Whether a column's title or unit says that it holds times."""
    named = bool(TIME_WORDS & set(words(column.name))) and column.unit is None
    return column.kind == "stamp" or named or column.base_unit == "s"


def runs_one_way(column: Column) -> bool:
    steps = np.diff(column.numbers)
    return bool(steps.any()) and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9


def counts_rows(column: Column) -> bool:
    steps = np.diff(column.numbers)
    return steps.size > 0 and column.numbers[0] % 1 == 0 and bool((steps == 1).all())


def find_clock(table: Table, *, in_seconds: bool = False) -> TableClock | None:
    """The table's time column, if it has one. `in_seconds`: its format says what the unit is."""
    source = table.source
    columns = list(table.columns)
    if source.options.time_column:
        columns = [column for column in columns if column.is_called(source.options.time_column)]
        if not columns:
            known = (column.title or column.position for column in table.columns)
            raise unknown_name("time column", source.options.time_column, known)
    if clock := _stamp_clock(table, columns):
        return clock
    numbers = [column for column in columns if column.kind == "number"]
    titled = [column for column in numbers if source.options.time_column or is_time(column)]
    ranked = sorted(titled, key=lambda column: (not runs_one_way(column), not unix_factor(column)))
    column = ranked[0] if ranked else _untitled_time(table, numbers)
    if column is None:
        return None
    if column.unit and column.unit.base != "s":
        raise source.error(f"{column.title!r} is in {column.unit.base}; expected a unit of time")
    if column.unit is None and not in_seconds and not unix_factor(column):
        label = repr(column.title) if column.title else column.position
        if (
            30_000
            < column.numbers.min()
            <= column.numbers.max()
            < column.numbers.min() + 1
            < 80_000
        ):
            raise source.error(
                f"{label} could hold seconds or a spreadsheet's day numbers; "
                "end its title with (s), or save it as dates and times"
            )
        source.assume(
            f"taking {label} as time in seconds; a title like time_ms would say otherwise"
        )
    return NumberClock(column)


def _stamp_clock(table: Table, columns: list[Column]) -> TableClock | None:
    dates: list[Column] = []
    times: list[Column] = []
    for column in columns:
        found = (stamps.split_stamp(cell) for cell in column.cells[-3:])
        stamp = next(filter(None, found), None)
        compact = column.key == "date" and stamps.day_number(column.cells[-1], "dmy") is not None
        if compact or (column.kind == "stamp" and stamp and stamp.seconds is None):
            dates.append(column)
        elif column.kind == "stamp" and stamp and stamp.day:
            # A logger may write whole seconds beside a finer count of elapsed time.
            rivals = (each for each in columns if is_time(each) and runs_one_way(each))
            if all(len(set(each.cells)) < 2 * len(set(column.cells)) for each in rivals):
                return StampClock(table, [column])
        elif column.kind == "stamp" and stamp:
            times.append(column)
    return StampClock(table, dates[:1] + times[:1]) if times else None


def _untitled_time(table: Table, numbers: list[Column]) -> Column | None:
    """A first column that only ever rises, unless it merely counts the rows."""
    if len(numbers) < 2 or numbers[0].unit or len(numbers[0].numbers) < 3:
        return None
    first = numbers[0]
    if unix_factor(first) and runs_one_way(first):
        return first
    rises = (np.diff(first.numbers) >= 0).all() and first.numbers[-1] > first.numbers[0]
    unnamed = not first.title or first.key in ("x", "x_axis")
    return first if rises and unnamed and not counts_rows(first) else None
