"""`nvidia-smi dmon`, with or without its date and time columns, or with those and no header."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import ByColumns
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.plan import ColumnPlan, read_table

_BARE_ROW = re.compile(r"20\d{6} \d\d:\d\d:\d\d \d\d? \d{1,4} (1[01]|[1-9])\d( (\d+|-))+")
"""Date, time, GPU, watts and a temperature, which no other group of columns has in that place."""


def recognises(table: Table) -> bool:
    return bool(_titles(table)) or _lacks_header(table)


def _lacks_header(table: Table) -> bool:
    rows = (" ".join(cell.strip() for cell in row) for row in table.rows[:8])
    return len(table.titled) < 4 and all(_BARE_ROW.fullmatch(row) for row in rows)


def _titles(table: Table) -> list[str]:
    """The titles, aligned on the right: a wrapper may have put the time before each line."""
    for line in table.source.head_text.splitlines()[:200]:
        titles = re.findall(r"[^\s,;\"]+", line.partition("#")[2].lower())
        if "gpu" in titles[:3] and {"pwr", "sm", "fb", "gtemp", "mclk"} & set(titles):
            return titles
    return []


def read(table: Table) -> list[Channel]:
    if not (titles := _titles(table)):
        table.source.assume(
            "has no header; read as `nvidia-smi dmon -o DT`, with watts in column 4"
        )
        titles = ["date", "time", "gpu", "pwr", *[""] * (len(table.columns) - 4)]
    table = table.retitled(titles)
    column = table.find("pwr")
    if column is None:
        raise table.source.error("is nvidia-smi dmon output with no pwr column; run it with -s p")
    clock = find_clock(table)
    if clock is None and table.source.options.rate_hz is None:
        raise table.source.error(
            "is nvidia-smi dmon output with no times; pass `rate_hz=...` (1 unless -d was given), "
            "and log with -o DT next time"
        )
    readings = power.readings_of(table, [power.in_watts(column)])
    splitter = ByColumns(index=table.find("gpu"))
    return read_table(table, ColumnPlan(readings, clock, "telemetry", splitter=splitter))
