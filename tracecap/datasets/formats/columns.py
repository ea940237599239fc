"""Columns that a reader has parsed itself, read by the same rules as a CSV's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.formats import gpu_table, nvidia_smi, sensor_table, table
from tracecap.datasets.text.layout import table_of

Columns = Mapping[str, Any] | Any
"""Titles and their cells, or an Arrow table or batch."""


def read_columns(
    source: ForeignFile,
    columns: Columns | Callable[[], Iterable[Columns]],
    *,
    skipped: Mapping[str, int] | None = None,
    dropped: Mapping[str, int] | None = None,
    telemetry: bool = False,
) -> list[Channel]:
    """The channels in a table: its clock, GPUs and power column are found, and its rows counted.

        read_columns(source, {"time": stamps, "gpu": indices, "power (mW)": readings},
                     skipped={"other lines": 120}, dropped={"cut short": 1})

    `columns` maps titles to lists or arrays of one length, or is an Arrow table. Cells are
    numbers, datetimes, None, or text as a CSV would hold it ("314.7 W", "N/A", a date). Put a
    unit in its title. For a file too large for memory, pass a function that yields such tables
    from the start; it is called more than once.

    `skipped` and `dropped` count, by reason, the file's rows that are not in `columns`: those
    that hold no power by design, and those that may have held a reading. They are looked at once
    the rows have been read. Report a guess with `source.assume`. `telemetry` says that a GPU
    reported these readings itself; a column that names the GPU implies it.
    """

    def batches() -> Iterator[pa.Table]:
        for each in columns() if callable(columns) else [columns]:
            yield _arrow(each)

    found = table_of(source, batches)
    if nvidia_smi.recognises(found):
        channels = nvidia_smi.read(found)
    elif sensor_table.recognises(found):
        channels = sensor_table.read(found)
    elif telemetry or gpu_table.recognises(found):
        channels = gpu_table.read(found)
    else:
        channels = table.read(found)
    for counts, note in ((skipped, source.rows.skip), (dropped, source.rows.drop)):
        for reason, count in (counts or {}).items():
            source.rows.total += count
            note(reason, count)
    return channels


def _arrow(columns: Columns) -> pa.Table:
    if not isinstance(columns, Mapping):
        return pa.table(columns)
    return pa.table({title: _array(cells) for title, cells in columns.items()})


def _array(cells: Any) -> Any:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    try:
        return pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers among text
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
