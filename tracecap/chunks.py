"""Samples that may be on disk, and reading them in chunks that stay in the processor's cache."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Chunk = NDArray[np.float32]

BLOCK_SAMPLES = 1 << 20
CHUNK_SAMPLES = 1 << 19
_HALF_OVERFLOW = 65536.0


class Samples(Protocol):
    """A one-dimensional array that may live on disk. NumPy arrays qualify."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Excerpt:
    """`count` samples of `base` from `first` on, less `zero`. They are read only when asked for."""

    base: Samples
    first: int
    count: int
    zero: float = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.zero else self.base.dtype

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        start, stop, step = index.indices(self.count)
        block = self.base[self.first + start : self.first + max(start, stop)][::step]
        return block.astype(np.float64) - self.zero if self.zero else block


class NotFinite(ValueError):
    """A sample is NaN or infinite."""


class ChunkReader:
    """Samples `start` to `stop`, less `reference`, which keeps float32 exact on a large offset."""

    def __init__(self, samples: Samples, start: int, stop: int) -> None:
        self._samples, self._start, self._stop = samples, start, stop
        head = samples[start : min(stop, start + 4096)].astype(np.float64)
        if not np.isfinite(head).all():
            raise NotFinite
        # Where the offset is small, subtracting it would only cost a pass.
        self.reference = float(head[0]) if abs(head.mean()) > 4 * head.std() else 0.0

    def chunks(self, size: int = CHUNK_SAMPLES) -> Iterator[Chunk]:
        """Each chunk overwrites the one before."""
        buffer = np.empty(min(size, self._stop - self._start), np.float32)
        for start in range(self._start, self._stop, size):
            raw = self._samples[start : min(start + size, self._stop)]
            chunk = buffer[: len(raw)]
            if raw.dtype == np.float16:
                _widen_halves(raw, chunk)
            elif raw.dtype.itemsize > 2:
                with np.errstate(over="ignore"):
                    np.subtract(raw, self.reference, out=chunk, casting="unsafe")
                yield chunk
                continue
            else:
                np.copyto(chunk, raw)
            if self.reference:
                chunk -= np.float32(self.reference)
            yield chunk


def _widen_halves(halves: NDArray[Any], out: Chunk) -> None:
    """float16 to float32 by moving bits, several times faster than NumPy's scalar cast."""
    bits = out.view(np.int32)
    np.copyto(bits, halves.view(np.int16))
    bits <<= 13
    bits &= ~np.int32(0x70000000)  # the copies of the sign that widening left in the exponent
    out *= np.float32(2.0**112)  # the difference between the two exponent biases
    # NaN and infinity have become 65536 or more. The dot product is the cheap first look.
    if out @ out >= _HALF_OVERFLOW**2 and max(out.max(), -out.min()) >= _HALF_OVERFLOW:
        raise NotFinite


def rechunk(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """The same samples in chunks of `size`, but for the last. Each overwrites the one before."""
    buffer = np.empty(size, np.float32)
    filled = 0
    for chunk in chunks:
        while len(chunk):
            taken = min(size - filled, len(chunk))
            buffer[filled : filled + taken] = chunk[:taken]
            filled, chunk = filled + taken, chunk[taken:]
            if filled == size:
                yield buffer
                filled = 0
    if filled:
        yield buffer[:filled]
