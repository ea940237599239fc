"""Samples that are computed from other samples, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.options import Pairs
from tracecap.trace import Samples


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
    return Converted(samples, _even, samples.dtype, 2), Converted(samples, _odd, samples.dtype, 2)


def _even(block: NDArray[Any]) -> NDArray[Any]:
    return block[::2]


def _odd(block: NDArray[Any]) -> NDArray[Any]:
    return block[1::2]
