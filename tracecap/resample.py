"""Lowering the sample rate of a stream."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import soxr

from tracecap.chunks import Chunk

TAPS_PER_PHASE = 8
PASSBAND = 0.2
"""The share of a decimator's output rate that is flat and free of aliases, to about -75 dB."""
_KAISER_BETA = 7.6
_LARGEST_STAGE = 64


@cache
def _phases(factor: int) -> Chunk:
    taps = TAPS_PER_PHASE * factor
    lowpass = np.sinc((np.arange(taps) - (taps - 1) / 2) / factor) * np.kaiser(taps, _KAISER_BETA)
    phases = lowpass.reshape(TAPS_PER_PHASE, factor)
    return np.asarray(phases / (factor * phases.sum(axis=0)), np.float32)


class Decimator:
    """A polyphase low-pass filter, run as one matrix product per chunk.

    It gives only the outputs whose taps all lie on real samples, so it has no edge transient.
    """

    def __init__(self, factor: int) -> None:
        self.factor = factor
        self._spare = np.empty(0, np.float32)
        self._history = np.empty((TAPS_PER_PHASE, 0), np.float32)
        self._products = self._history

    def push(self, chunk: Chunk) -> Chunk:
        if len(self._spare):
            chunk = np.concatenate([self._spare, chunk])
        whole = len(chunk) - len(chunk) % self.factor
        self._spare = chunk[whole:].copy()
        self._products = _phases(self.factor) @ chunk[:whole].reshape(-1, self.factor).T
        products = np.concatenate([self._history, self._products], axis=1)
        count = max(products.shape[1] - TAPS_PER_PHASE + 1, 0)
        self._history = products[:, count:]
        output: Chunk = products[0, :count].copy()
        for tap in range(1, TAPS_PER_PHASE):
            output += products[tap, tap : tap + count]
        return output

    def block_means(self) -> Chunk:
        """The mean of each `factor` samples of the last push: each phase sums to 1 / factor."""
        means: Chunk = self._products.sum(axis=0)
        return means


def resample(chunks: Iterable[Chunk], rate_hz: float, new_rate_hz: float) -> Iterator[Chunk]:
    """Cheap stages while the rate is far too high, then soxr for the sharp last one."""
    while (factor := min(int(2 * PASSBAND * rate_hz / new_rate_hz), _LARGEST_STAGE)) >= 4:
        chunks = map(Decimator(factor).push, chunks)
        rate_hz /= factor
    stream = soxr.ResampleStream(rate_hz, new_rate_hz, 1, dtype="float32", quality="HQ")
    for chunk in chunks:
        yield stream.resample_chunk(chunk)
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)


def trim(chunks: Iterable[Chunk], skip: int, keep: int) -> Iterator[Chunk]:
    """`keep` samples of a stream, after its first `skip`."""
    for chunk in chunks:
        yield chunk[skip : skip + keep]
        keep -= len(chunk[skip : skip + keep])
        skip = max(skip - len(chunk), 0)
