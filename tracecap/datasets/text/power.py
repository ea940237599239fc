"""Finding the columns of a log that hold a GPU's power, and the GPU that each row is of."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tracecap.datasets.channels.gpus import METRICS, metric_rank
from tracecap.datasets.text.clocks import TableClock, is_time
from tracecap.datasets.text.devices import (
    InTurn,
    Splitter,
    find_bursts,
    find_columns,
    repeating_period,
)
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ValueColumn
from tracecap.datasets.text.units import Unit, words

_POWER_WORDS = {"power", "pwr", "leistung"}
_SETTING_WORDS = {"limit", "cap", "tdp", "management", "mgmt", "state", "violation", "reasons"}
_SETTING_WORDS |= {"default", "enforced", "smoothing", "factor"}
# nvidia-smi polls a GPU in a few milliseconds, so slower rows with no bursts are all one GPU's.
_FLAT_OUT_S = 0.02


def is_power(column: Column) -> bool:
    names = set(words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)))
    named = column.unit is None and bool(_POWER_WORDS & names or column.key in METRICS)
    holds_readings = column.kind != "stamp" and not _SETTING_WORDS & names
    return holds_readings and (named or column.base_unit == "W") and not is_time(column)


def in_watts(column: Column) -> Column:
    return replace(column, unit=column.unit or Unit("W"))


def readings_of(table: Table, columns: Sequence[Column]) -> list[ValueColumn]:
    """A channel for each power column. Of NVIDIA's own metrics, the least averaged is analysed."""
    asked = [c for c in table.columns if c.is_called(table.source.options.channel)]
    columns = [*columns, *(c for c in asked if c.index not in {each.index for each in columns})]
    ranks = [metric_rank(column.key) for column in columns if column.kind == "number"]
    best = min(ranks, default=len(METRICS))
    return [
        ValueColumn(
            column,
            column.title or f"power ({column.position})",
            auxiliary=metric_rank(column.key) > best,
        )
        for column in columns
    ]


def find_splitter(
    table: Table, clock: TableClock | None, power: Column, *, expected: bool
) -> Splitter | None:
    """How rows divide among GPUs. `expected`: the logger is known to take GPUs in turn.

    `clock` is used up by the search, so pass one that the table will not be read with.
    """
    source, stated = table.source, table.source.options.gpus
    if columns := find_columns(table):
        return columns
    times_s = np.empty(0)
    if clock:
        used = [*clock.numbers, *clock.texts]
        times_s = clock.seconds({column.index: pa.array(column.cells) for column in used})
    count, pause_s = find_bursts(times_s) or (1, None)
    if stated:
        return InTurn(stated, pause_s if count == stated else None) if stated > 1 else None
    if count > 1 and expected:
        source.assume(f"has no GPU index; its rows come in bursts of {count}, read as {count} GPUs")
        return InTurn(count, pause_s)
    if count == 1 and expected and not (clock and np.nanmedian(np.diff(times_s)) > _FLAT_OUT_S):
        count = repeating_period(power.numbers) or 1
    # In anything but power, a time that is written twice marks a min/max pair.
    if count > (1 if expected or is_power(power) else 2) and power.base_unit not in ("V", "A"):
        raise source.error(
            f"names no GPU, but its rows repeat in groups of {count}; "
            f"pass `gpus={count}` if it interleaves that many, or `gpus=1` if it is one series"
        )
    return None
