"""Samples that stay on disk until a block is asked for."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.errors import InputError


@dataclass(frozen=True)
class MappedSamples:
    """`count` samples in a binary file, `stride_bytes` apart (default: adjacent).

    Each block is mapped on its own. One map of the whole file would keep every page that was
    read in the process's resident memory.
    """

    path: Path
    offset_bytes: int
    dtype: np.dtype[Any]
    count: int
    stride_bytes: int | None = None

    def __post_init__(self) -> None:
        needed = self.offset_bytes + self._span_bytes(self.count)
        found = self.path.stat().st_size
        if min(self.count, self.offset_bytes) < 0 or needed > found:
            raise InputError(
                f"{self.path}: is truncated: its header promises {self.count} samples, "
                f"which need {needed} bytes, but it holds {found}"
            )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(self.count)
        if stop <= start:
            return np.empty(0, self.dtype)
        stride = self.stride_bytes or self.dtype.itemsize
        first = self.offset_bytes + start * stride
        lead = first % mmap.ALLOCATIONGRANULARITY
        length = lead + self._span_bytes(stop - start)
        with self.path.open("rb") as file:
            block = mmap.mmap(file.fileno(), length, offset=first - lead, access=mmap.ACCESS_READ)
        return np.ndarray(stop - start, self.dtype, block, lead, (stride,))[::step]

    def _span_bytes(self, count: int) -> int:
        size = self.dtype.itemsize
        return (count - 1) * (self.stride_bytes or size) + size if count else 0
