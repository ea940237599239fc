"""What a growing log's columns hold. It is found once, from the top, and kept for every new row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa

from tracecap.datasets import formats
from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.options import ReadOptions
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import find_columns
from tracecap.datasets.text.dialect import split_line
from tracecap.datasets.text.layout import open_table
from tracecap.types import Doubles

_NUMBER = re.compile(rb'(?:^|[\s,;"])[-+]?\d')
_WORD = re.compile(rb'[^\s,;"]+')
_USUAL_TITLES = {b"timestamp", b"power.draw"}


class Layout:
    """`top` is a file that holds the log's header and its first rows."""

    def __init__(self, top: Path, options: ReadOptions) -> None:
        source = ForeignFile(top, options)
        if any(_reader(name).recognises(source) for name in formats.LOG_FORMATS):
            raise source.error(
                "is not a table, so it can't be followed; log CSV, or audit it later"
            )
        self._table = open_table(source)
        self.header_lines = len(self._table.header)
        self._clock = find_clock(self._table)
        self._gpu_columns = found.texts if (found := find_columns(self._table)) else ()
        self._format: str | None = None

    def read(self, source: ForeignFile) -> tuple[str, list[Channel]]:
        """The channels of a file that holds the header and any rows."""
        if self._format in formats.TABLE_FORMATS:
            return self._format, _reader(self._format).read(replace(self._table, source=source))
        self._format, channels = formats.read_channels(source)
        return self._format, channels

    def place(self, lines: Sequence[bytes]) -> tuple[list[str], Doubles]:
        """The GPU that each of the next lines names, if any, and its Unix time, or NaN."""
        clock, unknown = self._clock, np.full(len(lines), np.nan)
        if clock is None or not lines:
            return [""] * len(lines), unknown
        blanks = [""] * len(self._table.columns)
        rows = [
            split_line(line.decode(errors="replace"), self._table.delimiter) + blanks
            for line in lines
        ]
        columns = (each.index for each in (*clock.numbers, *clock.texts))
        times_s = clock.seconds({at: pa.array([row[at] for row in rows]) for at in columns})
        gpus = [" ".join(row[each.index] for each in self._gpu_columns) for row in rows]
        return gpus, clock.start.timestamp() + times_s if clock.start else unknown


def _reader(name: str) -> ModuleType:
    return import_module(f"{formats.__name__}.{name}")


def find_new_header(lines: Sequence[bytes], header: Sequence[bytes]) -> int:
    """Where a restarted logger's other titles begin among `lines`, or else their count.

    Titles hold no number, and share half their words with those in `header`. Error text does not.
    """
    known = [words for line in header if (words := _words(line))] or [_USUAL_TITLES]
    for at, line in enumerate(lines):
        words = set() if line in header else _words(line)
        if words and any(
            2 * len(words & each) >= max(min(len(words), len(each)), 3) for each in known
        ):
            return at
    return len(lines)


def first_part(lines: Sequence[bytes]) -> Sequence[bytes]:
    """The lines at the top of a log, down to any other header."""
    titles = next((at for at, line in enumerate(lines) if not _words(line)), len(lines))
    return lines[: titles + find_new_header(lines[titles:], lines[:titles])]


def _words(line: bytes) -> set[bytes]:
    return set() if _NUMBER.search(line) else set(_WORD.findall(line.lower()))
