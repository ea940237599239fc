"""Samples that stay on disk until a block is asked for."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MappedSamples:
    """`count` samples in a binary file, `stride_bytes` apart.

    Each block is mapped on its own. One map of the whole file would keep every page that was
    read in the process's resident memory.
    """

    path: Path
    offset_bytes: int
    dtype: np.dtype[Any]
    count: int
    stride_bytes: int
    owner: object = None
    """Keeps the expanded copy of a gzipped file on disk for as long as the samples are in use."""

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(self.count)
        if stop <= start:
            return np.empty(0, self.dtype)
        stride = self.stride_bytes
        first = self.offset_bytes + start * stride
        lead = first % mmap.ALLOCATIONGRANULARITY
        length = lead + (stop - start - 1) * stride + self.dtype.itemsize
        with self.path.open("rb") as file:
            block = mmap.mmap(file.fileno(), length, offset=first - lead, access=mmap.ACCESS_READ)
        return np.ndarray(stop - start, self.dtype, block, lead, (stride,))[::step]
