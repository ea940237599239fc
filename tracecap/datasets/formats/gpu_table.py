"""Tables of power by GPU: a row for each GPU and time, or a column for each GPU."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.channels.gpus import METRICS, GpuIdentity
from tracecap.datasets.text import power
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import find_columns
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ColumnPlan, ValueColumn, read_table

_GPU_IN_TITLE = re.compile(r"(?:^|_)gpu_(\d+)(?=_|$)")


def recognises(table: Table) -> bool:
    columns = _power_columns(table)
    return bool(_by_column(columns) or (columns and find_columns(table)))


def read(table: Table) -> list[Channel]:
    columns = _power_columns(table)
    splitter = None
    readings = _by_column(columns)
    if not readings:
        splitter = find_columns(table)
        ranked = all(column.key in METRICS for column in columns)
        readings = power.readings_of(table, columns)
        if not ranked:
            readings = [ValueColumn(reading.column, reading.name) for reading in readings]
    plan = ColumnPlan(readings, find_clock(table), "telemetry", None, splitter, table.find("phase"))
    return read_table(table, plan)


def _power_columns(table: Table) -> list[Column]:
    columns = [column for column in table.columns if power.is_power(column)]
    return [power.in_watts(c) if c.key.startswith("dcgm") else c for c in columns]


def _by_column(columns: list[Column]) -> list[ValueColumn]:
    return [
        ValueColumn(column, column.title, gpu=GpuIdentity(index=match[1]))
        for column in columns
        if (match := _GPU_IN_TITLE.search(column.key))
    ]
