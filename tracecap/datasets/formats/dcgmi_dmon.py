"""`dcgmi dmon`. An entity takes two columns, as in `GPU 0`, and nothing gives the time."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import ByColumns
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.plan import ColumnPlan, read_table
from tracecap.datasets.text.titles import is_power

_HEADER = re.compile(r"(?im)#\s*entity\b(.*)$")


def recognises(table: Table) -> bool:
    return table.delimiter.isspace() and _HEADER.search(table.source.head_text[:8192]) is not None


def read(table: Table) -> list[Channel]:
    headers = _HEADER.findall(table.source.head_text.rpartition("\n")[0] or table.source.head_text)
    fields, *later = (each.partition("\r")[0].split() for each in headers)
    if other := next((each for each in later if each != fields), None):
        raise table.source.error(f"changes its columns to {' '.join(other)}; split it there")
    table = table.retitled(["entity", "gpu", *fields])
    columns = [power.in_watts(column) for column in table.columns if is_power(column)]
    if not columns:
        raise table.source.error("is dcgmi dmon output with no power field; run it with -e 155")
    clock = find_clock(table)
    if clock is None and table.source.options.rate_hz is None:
        raise table.source.error(
            "is dcgmi dmon output, which has no times; "
            "pass `rate_hz=...` (1000 divided by its -d, so 1 by default)"
        )
    # MIG slices repeat their board's power, so only whole GPUs are read.
    splitter = ByColumns(index=table.find("gpu"), entity=table.find("entity"))
    readings = power.readings_of(table, columns)
    return read_table(table, ColumnPlan(readings, clock, "telemetry", splitter=splitter))
