"""Reading a table once its format has said which column is which."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.channels.gpus import DCGM_BLANK, GpuIdentity, of_gpu
from tracecap.datasets.channels.series import DeviceRows, LogKind
from tracecap.datasets.channels.spool import Scratch
from tracecap.datasets.limits import MAX_MARKS
from tracecap.datasets.text.blocks import LINES, Block, read_blocks
from tracecap.datasets.text.clocks import TableClock
from tracecap.datasets.text.devices import InTurn, Splitter
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.numbers import is_missing, to_floats
from tracecap.datasets.text.parts import is_value
from tracecap.datasets.text.sensors import Sensors
from tracecap.datasets.text.units import Unit, fold
from tracecap.types import Doubles, Indices

# Scopes write 9.9E+37 for a sample beyond their range.
SCOPE_BLANK = 9e37
LARGE_FILE_BYTES = 64 << 20
SINGLE_DIGITS = 7
LEAST_LOAD_W = 20
"""A machine that never draws this much is less likely than commas that mark thousands."""
NO_TIME, NO_GPU, OTHER_SENSORS = "no readable time", "of no known GPU", "other sensors"

Rows = Indices | slice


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
    sensors: Sensors | None = None


def read_table(table: Table, plan: ColumnPlan) -> list[Channel]:
    source, clock = table.source, plan.clock
    _check(table, plan)
    numbers = [*(reading.column for reading in plan.readings), *(clock.numbers if clock else ())]
    texts = [c for each in (clock, plan.splitter, plan.sensors) if each for c in each.texts]
    texts += [plan.phase] if plan.phase else []
    if plan.sensors:
        texts.append(plan.readings[0].column)  # each sensor's cells may have another unit
    scratch = Scratch()
    series: dict[tuple[GpuIdentity, int], DeviceRows] = {}
    last_s: dict[object, float] = {}
    damage_s: list[float] = []
    for block in read_blocks(table, numbers, texts, source.rows):
        times_s = clock.seconds(block) if clock else None
        if times_s is not None and not (timed := np.isfinite(times_s)).all():
            damage_s += times_s[:-1][timed[:-1] & ~timed[1:]][: MAX_MARKS - len(damage_s)].tolist()
        phases = _names(block[plan.phase.index]) if plan.phase else None
        for sensor, readings, own in _by_sensor(table, plan, block, times_s):
            columns = [_values(block, each.column, plan, own) for each in readings]
            for gpu, rows in _by_gpu(table, plan, block, own, times_s):
                if (key := (gpu, sensor)) not in series:
                    source.require_channels((len(series) + 1) * len(columns))
                    templates = _templates(table, plan, readings, gpu)
                    series[key] = DeviceRows(
                        source, scratch, templates, plan.kind, damage_s=damage_s
                    )
                times = None if times_s is None else times_s[rows]
                if times is not None and clock and (clock.start or plan.kind == "telemetry"):
                    _note_step_back(table, block, rows, times, last_s.get(key, times[0]))
                    last_s[key] = times[-1]
                values = [each[rows] for each in columns]
                series[key].append(times, values, None if phases is None else phases[rows])
    if any(len(each) > 2 for each in series.values()):
        for key in [key for key, each in series.items() if len(each) == 1 and clock]:
            source.rows.drop("the only row of its GPU", len(series.pop(key)))
    _check_losses(table, plan, [len(each) for each in series.values()])
    keys = sorted(series, key=lambda key: (key[0].order, key[1]))
    return [channel for key in keys for channel in series[key].channels()]


def _check(table: Table, plan: ColumnPlan) -> None:
    source, clock = table.source, plan.clock
    if not plan.readings:
        raise source.error("has no column of readings; expected power, current or voltage")
    if clock is None and plan.interval_s is None:
        # Advice to give a rate must not lead to reading a report's figures as a trace.
        index = plan.readings[0].column.index
        cells = [row[index] for row in table.rows if index < len(row)]
        if 2 * sum(is_value(cell) or is_missing(cell) for cell in cells) < len(table.rows):
            raise source.error("is not a table: most of its lines hold no reading in one place")
        if source.options.rate_hz is None:
            raise source.error(
                "has no time column and states no sample rate; "
                "pass `rate_hz=...` (or `time_column=...`)"
            )
    read = [each.column for each in plan.readings if not each.auxiliary]
    read += [e.column for e in plan.readings if e.column.is_called(source.options.channel)]
    for column in (c for c in (*read, *(clock.numbers if clock else ())) if c.doubtful):
        doubt = f"the comma in {next(c for c in column.cells if ',' in c)} could mark"
        too_little = column.unit == Unit("W") and column.numbers.max() < LEAST_LOAD_W
        if table.delimiter != ";" or too_little:
            raise source.error(f"{doubt} decimals or thousands; save the file with decimal points")
        source.assume(f"{doubt} thousands, but is taken for a decimal comma")


def _check_losses(table: Table, plan: ColumnPlan, lengths: list[int]) -> None:
    source = table.source
    change = plan.splitter.change if isinstance(plan.splitter, InTurn) else ""
    unread = source.rows.dropped[NO_TIME] + source.rows.dropped[NO_GPU]
    if unread > sum(lengths) + source.rows.skipped[OTHER_SENSORS]:
        raise source.error(
            f"{change}; split it there, and log the index next time"
            if change
            else f"{unread} of its rows have no readable time or GPU; expected a table"
        )
    if change:
        source.assume(f"{change}, so those rows were left out")
    if plan.clock is None and lengths and max(lengths) - min(lengths) > 1:
        source.assume("has no times and its GPUs have unequal numbers of rows, so times may be off")


def _by_sensor(
    table: Table, plan: ColumnPlan, block: Block, times_s: Doubles | None
) -> Iterator[tuple[int, Sequence[ValueColumn], Rows]]:
    """The rows that have a time, in sets that hold the same readings."""
    rows: Rows = slice(None)
    if plan.splitter or plan.sensors or (times_s is not None and not np.isfinite(times_s).all()):
        count = len(block[LINES])
        rows = np.arange(count) if times_s is None else np.flatnonzero(np.isfinite(times_s))
        table.source.rows.drop(NO_TIME, count - len(rows))
        if not len(rows):
            return
    if plan.sensors is None or isinstance(rows, slice):
        yield 0, plan.readings, rows
        return
    places = {id(reading.column): place for place, reading in enumerate(plan.readings)}
    groups: dict[int, list[Indices]] = {}
    for column, own in plan.sensors.split(block, rows):
        if id(column) in places:
            groups.setdefault(places[id(column)], []).append(own)
        elif column.title:
            table.source.rows.skip(OTHER_SENSORS, len(own))
        else:
            table.source.rows.drop("of no known sensor", len(own))
    for place, parts in groups.items():
        yield place, [plan.readings[place]], np.sort(np.concatenate(parts))


def _by_gpu(
    table: Table, plan: ColumnPlan, block: Block, rows: Rows, times_s: Doubles | None
) -> Iterator[tuple[GpuIdentity, Rows]]:
    if plan.splitter is None or isinstance(rows, slice):
        yield GpuIdentity(), rows
        return
    for gpu, own in plan.splitter.split(block, rows, times_s):
        if gpu is None:
            table.source.rows.drop(NO_GPU, len(own))
        elif isinstance(gpu, str):
            table.source.rows.skip(gpu, len(own))
        elif len(own):
            yield gpu, own


def _note_step_back(
    table: Table, block: Block, rows: Rows, times_s: Doubles, last_s: float
) -> None:
    if table.source.step_back:
        return
    steps_s = np.diff(times_s, prepend=last_s)
    if steps_s[at := steps_s.argmin()] < 0:
        line = np.asarray(block[LINES])[rows][at]
        table.source.step_back = f"its clock steps back by {-steps_s[at]:.6g} s at line {line}"


def _templates(
    table: Table, plan: ColumnPlan, readings: Sequence[ValueColumn], gpu: GpuIdentity
) -> list[Channel]:
    sensor = {"scope": "external", "telemetry": "telemetry", "unknown": "unknown"}[plan.kind]
    templates = []
    for reading in readings:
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
        own = replace(reading.gpu, host=gpu.host or gpu.device) if reading.gpu else gpu
        templates.append(of_gpu(channel, own))
    return templates


def _dtype(table: Table, column: Column) -> type[np.floating[Any]]:
    """Single precision halves a long trace, and is used where few digits were printed."""
    if table.source.path.stat().st_size < LARGE_FILE_BYTES:
        return np.float64
    mantissas = (re.sub(r"[eE].*|\D", "", cell).strip("0") for cell in column.cells)
    return np.float32 if max(map(len, mantissas), default=0) <= SINGLE_DIGITS else np.float64


def _values(block: Block, column: Column, plan: ColumnPlan, rows: Rows) -> Doubles:
    """One for each row of the block. Those of other sensors than `rows` are left unread."""
    cells, kind = block[column.index], plan.kind
    if plan.sensors:
        values = np.full(len(cells), np.nan)
        values[rows] = to_floats(cells.take(rows), column.decimal, column.unit)
    else:
        values = to_floats(cells, column.decimal, column.unit)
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
