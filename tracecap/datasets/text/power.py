"""Finding the columns of a log that hold a GPU's power, and the GPU that each row is of."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracecap.datasets.channels.gpus import METRICS, GpuIdentity, metric_rank
from tracecap.datasets.text.clocks import TableClock, head_times_s
from tracecap.datasets.text.devices import (
    Alone,
    ByColumns,
    InTurn,
    Splitter,
    cycle_of,
    find_bursts,
    find_columns,
    in_rounds,
    names_a_model,
    repeating_period,
)
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ValueColumn
from tracecap.datasets.text.titles import Whose, gpu_number, is_power, whose
from tracecap.datasets.text.units import Unit
from tracecap.types import Doubles

# nvidia-smi polls a GPU in a few milliseconds, so slower rows with no bursts are all one GPU's.
_FLAT_OUT_S = 0.02
_OF_A_MODEL = ("name", "memory_total", "pci_bus", "pci_device_id", "power_limit")


def in_watts(column: Column) -> Column:
    return replace(column, unit=column.unit or Unit("W"))


def readings_of(
    table: Table, powers: Sequence[Column], among: Sequence[Column] | None = None
) -> list[ValueColumn]:
    """A channel for each of `powers`, and for the column `among` the table's that was asked for.

    Those likeliest to be a whole GPU's are analysed, and the others are auxiliary.
    """
    source = table.source
    asked = [c for c in among or table.columns if c.is_called(source.options.channel)]
    known = {(column.index, column.title) for column in powers}
    columns = [*powers, *(c for c in asked if (c.index, c.title) not in known)]
    numbered = [column for column in powers if gpu_number(column)]
    # Beside a column for each GPU, one for "the GPUs" is their total.
    by_gpu = any(whose(column) < Whose.UNSAID for column in numbered) or numbered == list(powers)
    if numbered and by_gpu:
        columns = [c for c in columns if c in numbered or c.is_called(source.options.channel)]
    gpus = [gpu_number(column) if by_gpu else None for column in columns]
    taken: list[Column] = []
    for gpu in dict.fromkeys(gpus):
        own = [column for column, its in zip(columns, gpus, strict=True) if its == gpu]
        taken += _likeliest(table, own, quietly=bool(asked))
    return [
        ValueColumn(
            column,
            column.title or f"power ({column.position})",
            auxiliary=column not in taken,
            gpu=GpuIdentity(index=gpu) if gpu else None,
        )
        for column, gpu in zip(columns, gpus, strict=True)
    ]


def _likeliest(table: Table, columns: list[Column], *, quietly: bool) -> list[Column]:
    """Of one GPU's columns. Of a vendor's own metrics, the least averaged is taken."""
    filled = [column for column in columns if column.kind == "number"]
    best = min(
        map(whose, [c for c in columns if whose(c) < Whose.OTHER and c in filled] or columns)
    )
    if best == Whose.OTHER and not quietly:
        raise table.source.error(
            f"has {_listed(columns)}, but no power of a GPU; pass `channel=...` to read it anyway"
        )
    taken = [column for column in columns if whose(column) == best]
    passed_over = [column for column in filled if column not in taken]
    rank = min((metric_rank(c.key) for c in taken if c in filled), default=len(METRICS))
    if rank != metric_rank("power") or all(column.key in METRICS for column in taken):
        taken = [column for column in taken if metric_rank(column.key) <= rank]
    if passed_over and len(taken) == 1 and not quietly:
        table.source.assume(
            f"taking {_listed(taken)} as the power, and not {_listed(passed_over)}; "
            "pass `channel=...` for another"
        )
    return taken


def _listed(columns: list[Column]) -> str:
    names = ", ".join(repr(column.title or column.position) for column in columns[:3])
    return names + (f" or {len(columns) - 3} more" if columns[3:] else "")


def find_splitter(
    table: Table, clock: TableClock | None, power: Column, *, expected: bool
) -> Splitter | None:
    """How rows divide among GPUs. `expected`: the logger is known to take GPUs in turn.

    `clock` is used up by the search, so pass one that the table will not be read with.
    """
    source, stated = table.source, table.source.options.gpus
    if columns := find_columns(table):
        return columns
    times_s = head_times_s(clock)
    count, pause_s = find_bursts(times_s) or (1, None)
    if stated:
        return InTurn(stated, pause_s if count == stated else None) if stated > 1 else None
    models = list(filter(names_a_model, table.columns))
    if expected:
        models += filter(None, map(table.find, _OF_A_MODEL))
    for column in models:
        if count > 1 and (expected or count != len(set(column.cells))):
            continue  # bursts also tell apart GPUs of one model
        if in_rounds(column.cells):
            source.assume(f"has no GPU index; its GPUs are told apart by {_listed([column])}")
            return ByColumns(index=replace(column, kind="text"))
        if period := cycle_of(column.cells):
            source.assume(f"has no GPU index; {_listed([column])} shows {period} GPUs in turn")
            return InTurn(period, None)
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
    if expected and clock and (period := repeating_period(power.numbers) or _limp(times_s)):
        source.assume(
            f"names no GPU, and is taken for one, though its rows repeat in groups of {period}; "
            f"pass `gpus={period}` if it interleaves that many"
        )
    return Alone() if expected and clock else None


def _limp(times_s: Doubles) -> int | None:
    """The period of steps that are plainly uneven, but too like each other to pass for bursts."""
    steps_s = np.diff(times_s[np.isfinite(times_s)])
    uneven = len(steps_s) > 2 and np.median(np.abs(np.diff(steps_s))) > 0.1 * np.median(steps_s)
    return repeating_period(steps_s) if uneven else None
