"""Any other table: a time column and readings, or readings alone."""

import re
from dataclasses import replace

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power, titles
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import Splitter, find_columns
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ColumnPlan, ValueColumn, read_table
from tracecap.datasets.text.scope import value_columns
from tracecap.datasets.text.units import ELECTRICAL


def recognises(table: Table) -> bool:
    return True


def read(table: Table) -> list[Channel]:
    table = _less_cut_first_line(table)
    source, clock = table.source, find_clock(table)
    splitter: Splitter | None = find_columns(table)
    taken = {column.index for column in (splitter.texts if splitter else ())}
    columns = [column for column in value_columns(table, clock) if column.index not in taken]
    asked = [column for column in columns if column.is_called(source.options.channel)]
    powers = list(filter(titles.is_power, columns))
    if powers:
        main = [each.column for each in power.readings_of(table, powers) if not each.auxiliary]
        columns = [c for c in columns if c in powers + asked or c.base_unit in ELECTRICAL]
    else:
        main = _unnamed_readings(table, columns, asked)
    if main and splitter is None:
        splitter = power.find_splitter(table, find_clock(table), main[0], expected=False)
    readings = [
        ValueColumn(
            column,
            column.name or (column.position if len(columns) > 1 else "power"),
            auxiliary=column not in main,
        )
        for column in columns
    ]
    plan = ColumnPlan(readings, clock, "unknown", _stated_interval_s(table), splitter)
    return read_table(table, replace(plan, phase=table.find("phase")))


def _unnamed_readings(table: Table, columns: list[Column], asked: list[Column]) -> list[Column]:
    """Where no title says power, any column may be it, but for a limit."""
    settings = list(filter(titles.mentions_power, columns))
    others = [column for column in columns if column not in settings]
    if asked:
        return columns
    if settings and not any(column.base_unit in ELECTRICAL for column in others):
        raise table.source.error(
            f"has {settings[0].title!r}, which is a limit or a statistic, but no reading of power; "
            "pass `channel=...` to read a column anyway"
        )
    if len(others) == 1 and others[0].title and others[0].base_unit not in ELECTRICAL:
        table.source.assume(f"no title says power; taking {others[0].title!r}")
    return others


def _stated_interval_s(table: Table) -> float | None:
    """A rate in a line above the table, such as `# sample_rate_hz: 1000`."""
    pattern = (
        r"(?i)\W*(?:sampl(?:e|ing)[ _]?)?rate[ _(\[]*(hz)?[\])]?[\s:=,;]+([\d.e+]+)\s*(hz)?\W*"
    )
    for line in table.header:
        if (match := re.fullmatch(pattern, line)) and (match[1] or match[3]):
            return 1 / float(match[2])
    return None


def _less_cut_first_line(table: Table) -> Table:
    """A serial logger starts listening in the middle of a line, so 524 arrives as 24."""
    cells = table.columns[0].cells
    if len(table.columns) > 1 or table.header or len(cells) < 100 or not cells[0].isdigit():
        return table
    if len(cells[0]) >= min(map(len, cells[1:-1])):
        return table
    table.source.assume(f"its first line ({cells[0]}) is cut short, and was left out")
    return replace(table, header=("#",))
