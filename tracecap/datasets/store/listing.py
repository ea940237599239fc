"""Finding a corpus's files by their IDs, without listing the folder for each one that is added.

While a batch is added, a hidden journal takes the name of every new file, whoever writes it. A
process then lists the folder once, and after that reads only the journal's new lines. With no
journal it lists the folder every time, so losing one costs nothing but time.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from tracecap.files import locked

_JOURNAL = ".added"


@dataclass
class _Listing:
    batch: bytes = b""
    """The journal's first line."""
    read_bytes: int = 0
    names: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self.names[name.rpartition("-")[2]].add(name)


_latest = _Listing()


@contextmanager
def adding_many(corpus: Path) -> Iterator[None]:
    is_new = not corpus.exists()
    with suppress(OSError), locked(corpus, "adding"):
        (corpus / _JOURNAL).unlink(missing_ok=True)
        with (corpus / _JOURNAL).open("x") as journal:
            journal.write(f"{uuid4()}\n")
    try:
        yield
    finally:
        with suppress(OSError):
            (corpus / _JOURNAL).unlink()
            if is_new:
                corpus.rmdir()  # only if nothing was added


def names_with_id(corpus: Path, content_id: str) -> list[str]:
    """The caller holds the lock for adding, as for `note_name`."""
    global _latest
    listing, batch, lines = _latest, b"", b""
    with suppress(OSError), (corpus / _JOURNAL).open("rb") as journal:
        if (batch := journal.readline()) == listing.batch:
            journal.seek(listing.read_bytes)
        lines = journal.read()
    if not batch or batch != listing.batch:
        listing = _Listing(batch, len(batch))
        listing.add(os.listdir(corpus))  # noqa: PTH208 - much quicker than paths
    listing.add(lines.decode(errors="replace").split("\n"))
    listing.read_bytes += len(lines)
    _latest = listing
    names = listing.names.get(f"{content_id}.h5", ())
    return sorted(name for name in names if "/" not in name and os.path.lexists(corpus / name))


def note_name(path: Path) -> None:
    """Before the file is written, so that a kill can't leave one that the journal lacks."""
    journal = path.with_name(_JOURNAL)
    with suppress(FileNotFoundError):
        if not journal.is_symlink():
            with journal.open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(f"\n{path.name}\n".encode())
