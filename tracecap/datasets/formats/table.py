"""Any other table: a time column and readings, or readings alone."""

import re
from dataclasses import replace

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import Splitter, find_columns
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.plan import ColumnPlan, ValueColumn, read_table
from tracecap.datasets.text.scope import value_columns
from tracecap.datasets.text.units import ELECTRICAL


def recognises(table: Table) -> bool:
    return True


def read(table: Table) -> list[Channel]:
    table = _less_cut_first_line(table)
    metric = table.find("metric", "metric_name", "field", "field_name", "field_id")
    if metric and len(set(metric.cells)) > 1:
        raise table.source.error(
            f"mixes several metrics, named in {metric.title!r}; keep only the rows of power"
        )
    clock = find_clock(table)
    splitter: Splitter | None = find_columns(table)
    taken = {column.index for column in (splitter.texts if splitter else ())}
    columns = [column for column in value_columns(table, clock) if column.index not in taken]
    powers = [column for column in columns if power.is_power(column)]
    if columns and splitter is None:
        first = (powers or columns)[0]
        splitter = power.find_splitter(table, find_clock(table), first, expected=False)
    readings = [
        ValueColumn(column, column.name or (column.position if len(columns) > 1 else "power"))
        if column in powers or not powers
        else ValueColumn(column, column.name, auxiliary=True)
        for column in columns
        if column in powers
        or not powers
        or column.base_unit in ELECTRICAL
        or column.is_called(table.source.options.channel)
    ]
    plan = ColumnPlan(readings, clock, "unknown", _stated_interval_s(table), splitter)
    return read_table(table, replace(plan, phase=table.find("phase")))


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
