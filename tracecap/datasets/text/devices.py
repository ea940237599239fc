"""Telling which GPU each row of a log belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tracecap.datasets.channels.gpus import GpuIdentity
from tracecap.datasets.limits import MAX_CHANNELS
from tracecap.datasets.text.blocks import Block
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.numbers import is_missing, split_number
from tracecap.errors import InputError
from tracecap.types import Doubles, Indices

MOST_INTERLEAVED = 32
USUAL_COUNTS = (2, 3, 4, 6, 8, 16)

_INDEX_KEYS = ("gpu_index", "gpu_idx", "gpu_id", "gpuid", "gpu", "device_index", "device_id")
_WEAK_KEYS = ("index", "idx", "id", "device", "entity_id", "entity", "card", "local_rank", "rank")
_HOST_KEYS = ("hostname", "host", "host_name", "node", "node_name", "node_id", "instance")
_IDENTITY = re.compile(r"(?i)GPU-[0-9a-f]{8}[0-9a-f-]*|[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_INDEX = re.compile(r"(?i)(?:gpu|cuda|nvidia)?[ :_-]?(\d{1,6})(?:[.,]0+)?")

Owner = GpuIdentity | str | None
"""Whose a row is: a GPU's, or nobody's that is known. Text is a reason to skip the row."""


class Splitter(Protocol):
    texts: Sequence[Column]

    def split(
        self, block: Block, rows: Indices, times_s: Doubles | None
    ) -> Iterator[tuple[Owner, Indices]]:
        """Those of `rows` that belong to each GPU, and under None those that name none."""


@dataclass
class ByColumns:
    """Rows that name their GPU. Where `entity` is given, only rows that say GPU there count."""

    host: Column | None = None
    index: Column | None = None
    identity: Column | None = None
    entity: Column | None = None

    def __post_init__(self) -> None:
        self._columns = (self.host, self.index, self.identity, self.entity)
        self.texts: Sequence[Column] = [column for column in self._columns if column]

    def split(
        self, block: Block, rows: Indices, times_s: Doubles | None
    ) -> Iterator[tuple[Owner, Indices]]:
        codes = np.zeros(len(rows), np.int64)
        for column in self.texts:
            indices = block[column.index].dictionary_encode().indices.to_numpy()[rows]
            codes = np.unique(codes * (int(indices.max()) + 1) + indices, return_inverse=True)[1]
        if codes.max() >= 4 * MAX_CHANNELS:
            raise InputError(f"names over {MAX_CHANNELS} GPUs; split it")
        order = np.argsort(codes, kind="stable")
        groups: dict[Owner, list[Indices]] = {}
        for group in np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1):
            host, index, identity, entity = (
                block[column.index][int(group[0])].as_py().strip() if column else None
                for column in self._columns
            )
            is_gpu = entity is None or entity.upper() == "GPU"
            owner = self._gpu(host, index, identity) if is_gpu else "not of a whole GPU"
            groups.setdefault(owner, []).append(group)
        for gpu, parts in groups.items():
            yield gpu, np.sort(np.concatenate(parts))

    def _gpu(self, host: str | None, index: str | None, identity: str | None) -> GpuIdentity | None:
        plain = split_number(index or "", ".")
        number = _INDEX.fullmatch(f"{plain[0]:g}" if plain and not plain[1] else index or "")
        if self.index and self.index.kind == "number" and number is None:
            return None
        if any(cell is not None and is_missing(cell) for cell in (host, index, identity)):
            return None
        return GpuIdentity(
            host or "", str(int(number[1])) if number else index or "", identity or ""
        )


def find_columns(table: Table) -> ByColumns | None:
    """The columns that name a GPU, by their titles or by the look of their cells."""
    marked = [column for column in table.columns if _IDENTITY.fullmatch(column.cells[-1])]
    identity = min(marked, key=lambda column: column.cells[-1][:3].upper() != "GPU", default=None)
    identity = identity or table.find("uuid", "gpu_uuid", "serial", "gpu_serial")
    if identity and identity.kind in ("missing", "blank"):
        identity = None
    titled = [table.find(key) for key in _INDEX_KEYS]
    titled += [column for column in map(table.find, _WEAK_KEYS) if column and _repeats(column)]
    titled += [column for column in table.columns if not column.title and _cycles(column)]
    usable = [c for c in titled if c and c is not identity and c.kind in ("number", "text")]
    index = min(usable, key=lambda column: not _INDEX.fullmatch(column.cells[-1]), default=None)
    if index and index.kind == "number" and (index.numbers % 1).any():
        index = None
    host = table.find(*_HOST_KEYS)
    if host and host.kind not in ("number", "text"):
        host = None
    return ByColumns(host, index, identity) if index or identity or host else None


def _repeats(column: Column) -> bool:
    return len(set(column.cells)) < len(column.cells)


def _cycles(column: Column) -> bool:
    numbers = column.numbers
    period = np.unique(numbers)
    if column.unit or not 1 < len(period) <= len(numbers) // 2 or period[-1] >= 16:
        return False
    return bool((numbers == np.resize(period, len(numbers))).all() and not (period % 1).any())


def find_bursts(times_s: Doubles) -> tuple[int, float] | None:
    """How many rows come in each burst, and a step in time that only the pauses exceed."""
    steps = np.abs(np.diff(times_s[np.isfinite(times_s)]))
    if len(steps) < 3:
        return None
    pause_s = float(np.sort(steps)[-1 - len(steps) // (2 * MOST_INTERLEAVED)]) / 2
    for threshold_s in (pause_s, float(steps.mean())):
        sizes = np.diff(np.flatnonzero(steps > threshold_s), prepend=-1, append=len(steps))
        count = int(np.bincount(sizes).argmax())
        if not 1 < count <= MOST_INTERLEAVED or len(sizes) < 2:
            continue
        contrast = np.median(steps[steps > threshold_s]) / max(
            steps[steps <= threshold_s].mean(), 1e-9
        )
        if count * (sizes == count).sum() >= 0.7 * len(steps) and contrast > (
            2 if len(sizes) > 3 else 20
        ):
            return count, threshold_s
    return None


def repeating_period(values: Doubles) -> int | None:
    """The lag at which readings resemble each other far more than neighbours do."""
    for lag in (count for count in USUAL_COUNTS if 4 * count <= len(values)):
        if np.abs(values[lag:] - values[:-lag]).mean() < 0.3 * np.abs(np.diff(values)).mean():
            return lag
    return None


class InTurn:
    """Rows that take the GPUs in turn. Where pauses show a round to lack a row, it is dropped."""

    texts: Sequence[Column] = ()

    def __init__(self, count: int, pause_s: float | None) -> None:
        self._count, self._pause_s, self._turn = count, pause_s, 0

    def split(
        self, block: Block, rows: Indices, times_s: Doubles | None
    ) -> Iterator[tuple[Owner, Indices]]:
        turns = (self._turn + np.arange(len(rows))) % self._count
        if self._pause_s is not None and times_s is not None:
            self._follow_pauses(
                turns, np.flatnonzero(np.abs(np.diff(times_s[rows])) > self._pause_s)
            )
        self._turn = int(turns[-1] + 1) % self._count
        yield None, rows[turns < 0]
        for index in range(self._count):
            yield GpuIdentity(index=str(index)), rows[turns == index]

    def _follow_pauses(self, turns: Indices, pauses: Indices) -> None:
        """Bursts of the right size fix the turns. A stall can split or join the others."""
        count, edges = self._count, np.concatenate([[0], pauses + 1, [len(turns)]])
        sizes = np.diff(edges)
        wholes = np.flatnonzero(sizes == count)
        # After a stall, the ends of two rounds can add up to one, out of step with its neighbours.
        shifts = (
            np.diff(edges[wholes], prepend=edges[wholes][:1], append=edges[wholes][-1:]) % count
        )
        wholes = wholes[(shifts[:-1] == 0) | (shifts[1:] == 0)]
        turns[:] = (np.arange(len(turns)) - np.repeat(edges[:-1], sizes)) % count
        after, before = np.append(0, wholes + 1), np.append(wholes, len(sizes))
        for first, end in zip(after[after < before], before[after < before], strict=True):
            turn, length = self._turn if first == 0 else 0, edges[end] - edges[first]
            usual = np.bincount(np.minimum(sizes[first:end], count))
            gpu_is_gone = usual[:count].max() >= max(3, 0.7 * (end - first))
            lacks_a_row = end < len(sizes) and (turn + length) % count != 0
            lost = gpu_is_gone or lacks_a_row
            turns[edges[first] : edges[end]] = -1 if lost else (turn + np.arange(length)) % count
