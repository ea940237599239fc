"""A table's columns, a block of rows at a time. Clean blocks are parsed by Arrow alone."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tracecap.datasets.channels.rows import RowCount
from tracecap.datasets.text.dialect import is_comment, split_line
from tracecap.datasets.text.layout import Column, Table, as_text, column_of
from tracecap.datasets.text.lines import CHUNK_BYTES, chunks, single_spaced
from tracecap.datasets.text.numbers import is_missing, split_number
from tracecap.datasets.text.units import fold

Block = dict[int, Any]
"""Arrow arrays by column index: floats where a column was clean, and strings otherwise."""

TAIL_BYTES = 16 << 10
TITLES, BLANK = "titles and comments", "blank"


def read_blocks(
    table: Table,
    numbers: Sequence[Column],
    texts: Sequence[Column] = (),
    rows: RowCount | None = None,
) -> Iterator[Block]:
    """Every line of the file is added to `rows`, with a reason if it is in no block."""
    types = {column.index: pa.float64() for column in numbers}
    types |= {column.index: pa.string() for column in texts}
    rows = rows or RowCount()
    if table.batches:
        for batch in filter(len, table.batches()):
            rows.total += len(batch)
            yield {i: _typed(column_of(batch, table.columns[i].title), t) for i, t in types.items()}
        return
    header = {line.strip() for line in table.header}
    header |= {" ".join(line.split()) for line in header}
    skip, tail = len(table.header), b""
    for chunk in chunks(table.source):
        count = _count_lines(chunk)
        rows.total += count
        if skip:
            above = min(skip, count)
            chunk = b"".join(chunk.split(b"\n", above)[above:])
            rows.skip(TITLES, above)
            skip, count = skip - above, count - above
        if table.delimiter == " ":
            chunk = single_spaced(chunk)
        if not chunk or chunk.isspace():
            rows.skip(BLANK, count)
            continue
        if not chunk.endswith(b"\n") and _is_cut_short(table, chunk, tail, set(types)):
            rows.drop("cut short")
            return
        tail = chunk[-TAIL_BYTES:]
        block = None if texts else _parse(table, chunk, types)
        if block is None or any(a.null_count or len(a) != count for a in block.values()):
            block = _parse_untidy(table, chunk, types, header, rows)
        if block is not None:
            yield block


def _count_lines(chunk: bytes) -> int:
    """NumPy counts several times faster than `bytes.count`."""
    ends = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
    return ends + (chunk[-1:] not in b"\n")


def _typed(cells: Any, wanted: Any) -> Any:
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    return cells.cast(wanted, safe=False) if is_number and wanted != pa.string() else as_text(cells)


def _parse(table: Table, chunk: bytes, types: dict[int, Any]) -> Block | None:
    quoted = b'"' in chunk
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(chunk),
            pyarrow.csv.ReadOptions(
                column_names=[str(column.index) for column in table.columns],
                use_threads=len(chunk) > CHUNK_BYTES // 2,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=table.delimiter, quote_char='"' if quoted else False
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(index): kind for index, kind in types.items()},
                include_columns=[str(index) for index in types],
                null_values=[""],
                decimal_point=table.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    # A stray quote swallows the lines after it, and Arrow takes a quote after a blank as text.
    if quoted and (parsed.num_rows != len(chunk.splitlines()) or b' "' in chunk):
        return None
    return {index: parsed[str(index)].combine_chunks() for index in types}


def _parse_untidy(
    table: Table, chunk: bytes, types: dict[int, Any], header: set[str], rows: RowCount
) -> Any:
    """Drop blank lines, comments and repeated headers, then try ever slower ways to parse."""
    filler = " \t" + (table.delimiter + '"' if len(table.columns) > 1 else "")
    every = chunk.decode(errors="replace").removesuffix("\n").split("\n")
    filled = [line for line in every if line.strip(filler)]
    lines = [
        line
        for line in filled
        if line.strip() not in header and (line[0].isdigit() or not _is_remark(table, line))
    ]
    rows.skip(BLANK, len(every) - len(filled))
    rows.skip(TITLES, len(filled) - len(lines))
    if not lines:
        return None
    chunk = "\n".join(lines).encode()
    block = _parse(table, chunk, types) or _parse(table, chunk, dict.fromkeys(types, pa.string()))
    if block is not None:
        return block
    width, needed = len(table.columns), _needed_width(table)
    cells: dict[int, list[str]] = {index: [] for index in types}
    for line in lines:
        row = split_line(line, table.delimiter)
        if len(row) < needed:
            row = row[:-1]  # where a line breaks off, its last cell may have too
        elif any(row[width:]):
            row = []  # two lines run together
        for index, column in cells.items():
            column.append(row[index] if index < len(row) else "")
    return {index: pa.array(column, pa.string()) for index, column in cells.items()}


def _is_remark(table: Table, line: str) -> bool:
    """Whether a line is a comment or the titles again. Titles in new places are refused."""
    lowered = line.lower()
    if not any(column.title.lower() in lowered for column in table.titled):
        return is_comment(line)
    cells = [fold(cell) for cell in split_line(line, table.delimiter)]
    titled = [column for column in table.titled if fold(column.title) in cells]
    if len(titled) < 2:
        return is_comment(line)
    if any(cells[column.index : column.index + 1] != [fold(column.title)] for column in titled):
        raise table.source.error(f"changes its columns at {line.strip()[:80]!r}; split it there")
    return True


def _needed_width(table: Table) -> int:
    return max(column.index for column in table.columns if column.kind != "blank") + 1


def _is_cut_short(table: Table, line: bytes, tail: bytes, used: set[int]) -> bool:
    """Whether a last line with no line ending broke off, judged by the lines before it."""
    row = split_line(line.decode(errors="replace"), table.delimiter)
    last = len(row) - 1
    if len(row) < _needed_width(table) or (last in used and not row[-1]):
        return any(map(str.isdigit, "".join(row)))
    if last not in used or is_missing(row[-1]):
        return False
    lines = tail.decode(errors="replace").split("\n")[len(tail) == TAIL_BYTES :]
    rows = (split_line(each, table.delimiter) for each in lines)
    above = [each[last] for each in rows if len(each) > last]
    shape, shapes = _shape(row[-1]), set(map(_shape, above))
    longer = [each for each in shapes if each.startswith(shape) and each != shape]
    if not longer:
        return False
    if shape not in shapes:
        return True
    # Cells vary in length here, so only the value can tell.
    if table.decimal in shape and not any("e" in each for each in longer):
        return False
    number = split_number(row[-1], table.decimal)
    values = [found[0] for cell in above if (found := split_number(cell, table.decimal))]
    return number is not None and not min(values, default=0) <= number[0] <= max(values, default=0)


def _shape(cell: str) -> str:
    return re.sub(r"\d", "9", re.sub(r"[+-]", "", cell.lower()))
