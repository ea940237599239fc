"""Lowering the rate of one segment as its samples come in."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from tracecap.chunks import CHUNK_SAMPLES, Chunk
from tracecap.datasets.decimate import EDGE_SAMPLES
from tracecap.resample import PASSBAND, Decimator

_FACTORS = range(4, 65)


class Decimation:
    """The stages of `features.cascade.resample`, pushed and not pulled.

    The filters see the first and the last level continued beyond the ends, so nothing rings there.
    """

    def __init__(self, rate_hz: float, new_rate_hz: float) -> None:
        self._ratio = rate_hz / new_rate_hz
        self._stages = []
        while (factor := min(int(2 * PASSBAND * rate_hz / new_rate_hz), _FACTORS[-1])) in _FACTORS:
            self._stages.append(Decimator(factor))
            rate_hz /= factor
        self._last_stage = soxr.ResampleStream(rate_hz, new_rate_hz, 1, "float32", quality="HQ")
        self._first_level = self._last_level = np.float32(0)
        self._taken = self._given = 0

    def push(self, samples: NDArray[Any]) -> Chunk:
        edge = int(self._ratio) + 1
        if not self._taken:
            self._first_level = np.float32(samples[:edge].mean())
        self._last_level = np.float32(samples[-edge:].mean())
        self._taken += len(samples)
        starts = range(0, len(samples), CHUNK_SAMPLES)
        slow = np.concatenate([self._filtered(samples[at : at + CHUNK_SAMPLES]) for at in starts])
        self._given += len(slow)
        return slow

    def finish(self) -> Chunk:
        """What the filters still hold."""
        padding = np.full(int(EDGE_SAMPLES * self._ratio), self._last_level)
        return self._filtered(padding, last=True)[: round(self._taken / self._ratio) - self._given]

    def _filtered(self, samples: NDArray[Any], *, last: bool = False) -> Chunk:
        chunk = samples.astype(np.float32)
        chunk -= self._first_level
        for stage in self._stages:
            chunk = stage.push(chunk)
        slow: Chunk = self._last_stage.resample_chunk(chunk, last=last) + self._first_level
        return slow
