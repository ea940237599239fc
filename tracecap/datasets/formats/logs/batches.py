"""Records as Arrow tables that can be gone through again, without parsing the file again."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tracecap.datasets.channels.spool import Scratch, ScratchArray
from tracecap.datasets.limits import MAX_COLUMNS
from tracecap.errors import InputError

BATCH_CELLS = 200_000


class Batches:
    """Calling it yields the tables. Each has every key that any record had, in order of arrival."""

    def __init__(self, records: Iterable[Mapping[str, Any]]) -> None:
        self._bytes, self._spans = ScratchArray(Scratch(), np.uint8), []
        self.titles: dict[str, None] = {}
        remaining = iter(records)
        for first in remaining:
            batch = [first, *islice(remaining, BATCH_CELLS // max(len(first), 1))]
            self.titles |= {key: None for record in batch for key in record}
            if len(self.titles) > MAX_COLUMNS:
                raise InputError(f"has over {MAX_COLUMNS} different keys; keep only those of power")
            table = pa.table({key: _array([row.get(key) for row in batch]) for key in self.titles})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            start = len(self._bytes)
            self._bytes.append(np.frombuffer(sink.getvalue(), np.uint8))
            self._spans.append(slice(start, len(self._bytes)))

    def __call__(self) -> Iterator[Any]:
        for span in self._spans:
            table = pa.ipc.open_stream(pa.py_buffer(self._bytes[span])).read_all()
            for title in list(self.titles)[table.num_columns :]:
                table = table.append_column(title, pa.nulls(len(table)))
            yield table


def _array(cells: list[Any]) -> Any:
    try:
        return pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers among text
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
