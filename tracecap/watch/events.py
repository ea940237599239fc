"""What happens during a watch, as JSON Lines, and for what matters as evidence, in the chain."""

import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, ConfigDict

from tracecap.trace import Record
from tracecap.watch.recording.archive import Archive
from tracecap.words import one_line

NAME = "events.jsonl"
ROTATE_BYTES = 16 << 20
SIGNED = ("started", "gap", "fault", "alarm", "cleared", "verdict", "stopped")


class WatchEvent(Record):
    """docs/watch.md lists the further keys of each."""

    model_config = ConfigDict(extra="allow")

    format_version: int = 1
    time: AwareDatetime
    event: str
    message: str


class Journal:
    """Writes to the archive's folder, and with `to_stdout`, there too."""

    def __init__(
        self, archive: Archive, show: Callable[[WatchEvent], None], to_stdout: bool
    ) -> None:
        self._archive, self._show, self._to_stdout = archive, show, to_stdout
        self._path = archive.folder / NAME
        self._rotate_bytes = min(ROTATE_BYTES, archive.budget_bytes // 100)

    def emit(self, name: str, message: str, **details: Any) -> None:
        event = WatchEvent(time=datetime.now(UTC), event=name, message=message, **details)
        line = one_line(event.model_dump_json()) + "\n"
        self._show(event)
        if name in SIGNED:
            left_out = {"format_version", "time", "event"}
            self._archive.note(name, event.model_dump(mode="json", exclude=left_out))
        self._archive.attempt(lambda: self._append(line.encode()))
        if self._to_stdout:
            sys.stdout.write(line)
            sys.stdout.flush()

    def _append(self, line: bytes) -> None:
        if self._path.exists() and self._path.stat().st_size > self._rotate_bytes:
            self._path.replace(Path(f"{self._path}.1"))
        with self._path.open("ab", buffering=0) as file:
            size_bytes = os.fstat(file.fileno()).st_size
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size_bytes)
                raise
