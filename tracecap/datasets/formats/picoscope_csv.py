"""PicoScope text exports, in any language: `Time,Channel A` over `(ms),(V)`."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.scope import read_scope


def recognises(table: Table) -> bool:
    lettered = any(re.fullmatch(r"(?i)\w+ [A-H]", column.title) for column in table.columns)
    units = table.header_rows[-1] if table.header_rows else []
    return lettered and any(cell.startswith("(") for cell in units)


def read(table: Table) -> list[Channel]:
    if any("hz)" in cell.lower() for cell in table.header_rows[-1]):
        raise table.source.error("is a spectrum; expected a waveform over time")
    return read_scope(table, lambda column: (column.title, ""))
