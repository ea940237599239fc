"""Samples that are collected block by block, and move to a temporary file when they grow."""

import tempfile
import weakref
from bisect import bisect_right
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MEMORY_BYTES = 16 << 20


class Scratch:
    """One nameless temporary file, shared by the spools of a read so that memory stays bounded."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class Spool:
    """A growing array in a `Scratch`, read back by slices."""

    def __init__(self, scratch: Scratch, dtype: DTypeLike = np.float64) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._scratch = scratch
        self._offsets: list[int] = []
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)

    def append(self, block: NDArray[Any]) -> None:
        if len(block):
            self._offsets.append(self._scratch.file.seek(0, 2))
            self._scratch.file.write(np.ascontiguousarray(block, self.dtype).data)
            self._starts.append(len(self) + len(block))

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(len(self))
        block = np.empty(max(stop - start, 0), self.dtype)
        part = bisect_right(self._starts, start) - 1
        at = start
        while at < stop:
            end = min(stop, self._starts[part + 1])
            skipped_bytes = (at - self._starts[part]) * self.dtype.itemsize
            self._scratch.file.seek(self._offsets[part] + skipped_bytes)
            target = block[at - start : end - start].view(np.uint8)
            self._scratch.file.readinto(target)  # type: ignore[attr-defined]
            at, part = end, part + 1
        return block[::step]
