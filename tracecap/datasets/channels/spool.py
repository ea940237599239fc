"""Samples that are collected block by block, and move to a temporary file when they grow."""

import tempfile
import weakref
from bisect import bisect_right
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MEMORY_BYTES = 16 << 20
GRID_ROWS = 10_000
GRID_TOLERANCE = 1e-6


class Scratch:
    """One nameless temporary file, shared by the spools of a read so that memory stays bounded."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _close, self.file)

    def append(self, content: memoryview) -> int:
        """Returns where it starts."""
        offset = self.file.seek(0, 2)
        try:
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            error.filename = f"{tempfile.gettempdir()} (temporary files; TMPDIR moves them)"
            raise
        return offset


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # it tries again to write what a full disk refused
        file.close()


class ScratchArray:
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
            self._offsets.append(self._scratch.append(np.ascontiguousarray(block, self.dtype).data))
            self._starts.append(len(self) + len(block))

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(len(self))
        block = np.empty(max(stop - start, 0), self.dtype)
        part = bisect_right(self._starts, start) - 1
        at = start
        while at < stop:
            end = min(stop, self._starts[part + 1])
            self._fill(block[at - start : end - start], part, at - self._starts[part])
            at, part = end, part + 1
        return block[::step]

    def _fill(self, target: NDArray[Any], part: int, skipped: int) -> None:
        self._scratch.file.seek(self._offsets[part] + skipped * self.dtype.itemsize)
        self._scratch.file.readinto(target.view(np.uint8))  # type: ignore[attr-defined]


class ScratchTimes(ScratchArray):
    """Times. A long block that lies on a grid is kept as its first time and its step."""

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._grids: dict[int, tuple[float, float]] = {}
        self._ramp = np.empty(0)

    def append(self, block: NDArray[Any]) -> None:
        if len(block) >= GRID_ROWS:
            if len(block) > len(self._ramp):
                self._ramp = np.arange(len(block), dtype=np.float64)
            first, step = block[0], (block[-1] - block[0]) / (len(block) - 1)
            strays = self._ramp[: len(block)] * step
            strays -= block
            if np.ptp(strays) < GRID_TOLERANCE * step:
                self._grids[len(self._offsets)] = first, step
                self._offsets.append(-1)
                self._starts.append(len(self) + len(block))
                return
        super().append(block)

    def _fill(self, target: NDArray[Any], part: int, skipped: int) -> None:
        if part not in self._grids:
            return super()._fill(target, part, skipped)
        first, step = self._grids[part]
        np.multiply(self._ramp[skipped : skipped + len(target)], step, out=target)
        target += first
        return None
