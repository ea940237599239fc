"""The lines of a file as it grows, across renaming and truncation."""

import codecs
import os
from pathlib import Path

READ_BYTES = 1 << 20
_REMEMBERED_BYTES = 256
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Tail:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._restart()
        self.caught_up = False
        self.modified_s = 0.0

    def close(self) -> None:
        self._file.close()

    def _restart(self) -> None:
        self._file.seek(0)
        self._unfinished = self._last_bytes = b""
        self._at_top = True

    def read(self) -> tuple[list[bytes], bool]:
        """The next whole lines, and whether they are the first of a file."""
        if self._was_truncated():
            self._restart()
        replaced = self._was_replaced()  # asked first, so that the old file is read to its end
        content = self._file.read(READ_BYTES)
        if not content and replaced:
            file = self.path.open("rb", buffering=0)
            self._file.close()
            self._file = file
            self._restart()
            content, replaced = self._file.read(READ_BYTES), False
        self.modified_s = os.fstat(self._file.fileno()).st_mtime
        self.caught_up = len(content) < READ_BYTES and not replaced
        self._last_bytes = (self._last_bytes + content)[-_REMEMBERED_BYTES:]
        # A writer that doesn't append leaves zeros where a file was truncated. UTF-16 has them too.
        text = self._unfinished + content.replace(b"\0", b"")
        for mark in _MARKS:
            text = text.removeprefix(mark)
        *lines, rest = text.replace(b"\r", b"\n").split(b"\n")
        self._unfinished = rest[-READ_BYTES:]
        lines = [line for line in lines if line.strip()]
        at_top, self._at_top = self._at_top, self._at_top and not lines
        return lines, at_top and bool(lines)

    def _was_truncated(self) -> bool:
        """The size would not show it, if the file has since grown past where we were."""
        self._file.seek(-len(self._last_bytes), os.SEEK_CUR)
        return self._file.read(len(self._last_bytes)) != self._last_bytes

    def _was_replaced(self) -> bool:
        """Not until the new file holds something: the logger may still be writing the old one."""
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self._file.fileno()))
