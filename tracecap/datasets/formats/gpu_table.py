"""Tables of power by GPU: a row for each GPU and time, or a column for each GPU."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power, titles
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import Splitter, find_columns
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ColumnPlan, read_table

# amd-smi's CSV gives no units. These titles are its own, and its powers are in watts.
_AMD_SMI_KEYS = ["xcp", "gfx_clk", "gfx_clock", "gfx_activity", "gfx_voltage", "socket_power"]
_AMD_SMI_KEYS += ["hotspot_temperature", "current_socket_power", "average_socket_power"]


def recognises(table: Table) -> bool:
    columns = _power_columns(table)
    return bool(columns and (any(map(titles.gpu_number, columns)) or find_columns(table)))


def read(table: Table) -> list[Channel]:
    readings = power.readings_of(table, _power_columns(table))
    splitter: Splitter | None = find_columns(table)
    # Blank cells are how a table of several runs leaves room for the others' rows.
    if readings and not splitter and all(readings[0].column.cells):
        splitter = power.find_splitter(table, find_clock(table), readings[0].column, expected=False)
    plan = ColumnPlan(readings, find_clock(table), "telemetry", None, splitter, table.find("phase"))
    return read_table(table, plan)


def _power_columns(table: Table) -> list[Column]:
    is_amd = table.find(*_AMD_SMI_KEYS) or (table.find("power_usage") and table.find("max_power"))
    return [
        power.in_watts(column) if is_amd or column.key.startswith("dcgm") else column
        for column in table.columns
        if titles.is_power(column)
    ]
