"""What every scope's text export has in common."""

import re
from collections.abc import Callable
from dataclasses import replace

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.clocks import TableClock, counts_rows, find_clock, is_time, runs_one_way
from tracecap.datasets.text.dialect import split_line
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.numbers import split_number
from tracecap.datasets.text.plan import ColumnPlan, ValueColumn, read_table
from tracecap.datasets.text.units import ELECTRICAL, Unit, parse_unit, words

_ROW_NUMBER_KEYS = ("", "index", "idx", "i", "n", "x", "no", "row", "sample", "samples", "sequence")
_EXTREME = re.compile(r"(?i)[ _(]*(?<![a-z])(min|max)(imum)?\b\)?")


def settings_of(table: Table) -> dict[str, list[str]]:
    """Rows like `Sample Interval,4e-08`, above the table or to its left, by their first cell."""
    lines = [line for line in table.header if line.strip()]
    rows = [split_line(line, table.delimiter if table.delimiter in line else ",") for line in lines]
    beside = table.rows[:24] if table.columns[0].kind == "blank" else ()
    return {"_".join(words(row[0])): row for row in reversed([*rows, *beside]) if row}


def number_in(table: Table, row: list[str] | None, place: int = 1) -> float | None:
    """The number in a setting, which may follow its channel, as in `CH1:0.05`."""
    cell = row[place].rpartition(":")[2] if row and len(row) > place else ""
    found = split_number(cell, table.decimal) or split_number(cell, ".")
    return found[0] if found else None


def value_columns(table: Table, clock: TableClock | None) -> list[Column]:
    """The columns of numbers that are neither times nor row numbers."""
    timing = [*clock.numbers, *clock.texts] if clock else []
    columns = [
        column
        for column in table.columns
        if all(column.cells != each.cells for each in timing)
        and (column.kind == "number" or (column.base_unit in ELECTRICAL and column.kind != "text"))
        and not (is_time(column) and runs_one_way(column))
    ]
    counters = [c for c in columns[:1] if c.key in _ROW_NUMBER_KEYS and counts_rows(c)]
    return columns[len(counters) :] or columns


def read_scope(
    table: Table,
    describe: Callable[[Column], tuple[str, str]] = lambda column: (column.name, ""),
    *,
    clock: TableClock | None = None,
    interval_s: float | None = None,
    rows: float | None = None,
) -> list[Channel]:
    """`describe` gives a column's name, and its unit where its title has none."""
    clock = clock or find_clock(table, in_seconds=True)
    readings = []
    for column in value_columns(table, clock):
        name, unit = describe(column)
        column = replace(column, unit=column.unit or parse_unit(unit) or Unit(unit or "V"))
        readings.append(ValueColumn(column, name or column.position))
    channels = read_table(table, ColumnPlan(readings, clock, "scope", interval_s))
    found = sum(len(each.samples) for each in channels if each.name == channels[0].name)
    if rows and 0 < found < rows - 1 and channels[0].paired is None:
        table.source.warn(f"has only {found} of the {rows:g} rows that its header states")
    return _with_pairs_joined(channels)


def _with_pairs_joined(channels: list[Channel]) -> list[Channel]:
    """Columns such as `C1 Min` and `C1 Max` are one channel of pairs."""
    joined: dict[tuple[str, int | None, int], Channel] = {}
    for number, channel in enumerate(channels):
        name, is_half = _EXTREME.subn("", channel.name)
        first = joined.setdefault((name, channel.segment, -1 if is_half else number), channel)
        if first is not channel:
            first.name, first.paired = name.strip(), channel.samples
    return list(joined.values())
