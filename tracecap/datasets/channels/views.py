"""Samples that are read from a file, or computed from others, a block at a time."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.options import Pairs
from tracecap.trace import Samples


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


@dataclass(frozen=True)
class Converted:
    """`convert` of each run of `width` items of `base`."""

    base: Samples
    convert: Callable[[NDArray[Any]], NDArray[Any]]
    dtype: np.dtype[Any]
    width: int = 1

    def __len__(self) -> int:
        return len(self.base) // self.width

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(len(self))
        block = self.base[start * self.width : max(start, stop) * self.width]
        return self.convert(block).astype(self.dtype, copy=False)[::step]


@dataclass(frozen=True)
class Envelope:
    """One value for each min/max pair of a peak-detect record."""

    first: Samples
    second: Samples
    keep: Pairs

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.first.dtype, np.float32)

    def __len__(self) -> int:
        return min(len(self.first), len(self.second))

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        index = slice(*index.indices(len(self)))
        first, second = self.first[index].astype(self.dtype), self.second[index].astype(self.dtype)
        block: NDArray[Any] = (first + second) / 2
        if self.keep != "mean":
            block = (np.minimum if self.keep == "min" else np.maximum)(first, second)
        return block


def every_other(samples: Samples) -> tuple[Samples, Samples]:
    """The even and the odd samples."""
    even, odd = (itemgetter(slice(first, None, 2)) for first in (0, 1))
    return Converted(samples, even, samples.dtype, 2), Converted(samples, odd, samples.dtype, 2)
