"""Reading a table once its format has said which column is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.channels.gpus import DCGM_BLANK, GpuIdentity, of_gpu
from tracecap.datasets.channels.series import DeviceRows, LogKind
from tracecap.datasets.channels.spool import Scratch
from tracecap.datasets.text.blocks import Block, read_blocks
from tracecap.datasets.text.clocks import TableClock
from tracecap.datasets.text.devices import Splitter
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.numbers import is_missing, to_floats
from tracecap.datasets.text.units import fold
from tracecap.types import Doubles

# Scopes write 9.9E+37 for a sample beyond their range.
SCOPE_BLANK = 9e37
LARGE_FILE_BYTES = 64 << 20
SINGLE_DIGITS = 7


@dataclass(frozen=True)
class ValueColumn:
    """A column that becomes a channel. `gpu` is set where each GPU has a column of its own."""

    column: Column
    name: str
    auxiliary: bool = False
    gpu: GpuIdentity | None = None


@dataclass(frozen=True)
class ColumnPlan:
    readings: Sequence[ValueColumn]
    clock: TableClock | None
    kind: LogKind
    interval_s: float | None = None
    splitter: Splitter | None = None
    phase: Column | None = None


def read_table(table: Table, plan: ColumnPlan) -> list[Channel]:
    source, clock, splitter = table.source, plan.clock, plan.splitter
    if not plan.readings:
        raise source.error("has no column of readings; expected power, current or voltage")
    if clock is None and plan.interval_s is None and source.options.rate_hz is None:
        raise source.error(
            "has no time column and states no sample rate; "
            "pass `rate_hz=...` (or `time_column=...`)"
        )
    numbers = [*(reading.column for reading in plan.readings), *(clock.numbers if clock else ())]
    texts = [*(clock.texts if clock else ()), *(splitter.texts if splitter else ())]
    scratch, unread = Scratch(), 0
    series: dict[GpuIdentity, DeviceRows] = {}
    texts += [plan.phase] if plan.phase else []
    for block in read_blocks(table, numbers, texts, source.rows):
        times_s = clock.seconds(block) if clock else None
        columns = [_values(block, reading.column, plan.kind) for reading in plan.readings]
        phases = _names(block[plan.phase.index]) if plan.phase else None
        timed = None if times_s is None else np.isfinite(times_s)
        groups: Any = [(GpuIdentity(), slice(None))]
        if splitter or (timed is not None and not timed.all()):
            rows = np.arange(len(columns[0])) if timed is None else np.flatnonzero(timed)
            unread += len(columns[0]) - len(rows)
            source.rows.drop("no readable time", len(columns[0]) - len(rows))
            if not len(rows):
                continue
            groups = splitter.split(block, rows, times_s) if splitter else [(GpuIdentity(), rows)]
        for gpu, rows in groups:
            if gpu is None:
                unread += len(rows)
                source.rows.drop("of no known GPU", len(rows))
            elif isinstance(gpu, str):
                source.rows.skip(gpu, len(rows))
            elif len(columns[0][rows]):
                if gpu not in series:
                    source.require_channels((len(series) + 1) * len(columns))
                    series[gpu] = DeviceRows(
                        source, scratch, _templates(table, plan, gpu), plan.kind
                    )
                series[gpu].append(
                    None if times_s is None else times_s[rows],
                    [values[rows] for values in columns],
                    None if phases is None else phases[rows],
                )
    lengths = [len(each) for each in series.values()]
    if unread > sum(lengths):
        raise source.error(f"{unread} of its rows have no readable time or GPU; expected a table")
    if clock is None and lengths and max(lengths) - min(lengths) > 1:
        source.warn("has no times and its GPUs have unequal numbers of rows, so times may be off")
    gpus = sorted(series, key=lambda gpu: gpu.order)
    return [channel for gpu in gpus for channel in series[gpu].channels()]


def _templates(table: Table, plan: ColumnPlan, gpu: GpuIdentity) -> list[Channel]:
    sensor = {"scope": "external", "telemetry": "telemetry", "unknown": "unknown"}[plan.kind]
    templates = []
    for reading in plan.readings:
        column = reading.column
        channel = Channel(
            reading.name,
            np.empty(0, _dtype(table, column)),
            unit=column.base_unit,
            scale=column.unit.factor if column.unit else 1.0,
            interval_s=plan.interval_s,
            start=plan.clock.start if plan.clock else None,
            auxiliary=reading.auxiliary,
            aliases=(column.title, column.name, column.position),
            settings={"column": column.title or column.position},
            meta={"sensor": sensor},
        )
        templates.append(of_gpu(channel, reading.gpu or gpu))
    return templates


def _dtype(table: Table, column: Column) -> type[np.floating[Any]]:
    """Single precision halves a long trace, and is used where few digits were printed."""
    if table.source.path.stat().st_size < LARGE_FILE_BYTES:
        return np.float64
    mantissas = (re.sub(r"[eE].*|\D", "", cell).strip("0") for cell in column.cells)
    return np.float32 if max(map(len, mantissas), default=0) <= SINGLE_DIGITS else np.float64


def _values(block: Block, column: Column, kind: LogKind) -> Doubles:
    values = to_floats(block[column.index], column.decimal, column.unit)
    if kind == "telemetry" and column.base_unit == "W":
        return np.where(values >= DCGM_BLANK, np.nan, values)
    if kind == "scope" and np.abs(values).max() > SCOPE_BLANK:
        return np.where(np.abs(values) > SCOPE_BLANK, np.inf, values)
    return values


def _names(cells: Any) -> NDArray[Any]:
    coded = cells.dictionary_encode()
    names = [" ".join(fold(cell).split()) for cell in coded.dictionary.to_pylist()]
    known = np.array(["" if is_missing(name) else name for name in names], dtype=object)
    found: NDArray[Any] = known[coded.indices.to_numpy()]
    return found
