"""Changing the sample rate of a stream: for features, imports, `watch` and `Trace.resample`."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal

import numpy as np
import soxr
from numpy.typing import NDArray

from tracecap.chunks import CHUNK_SAMPLES, Chunk

TAPS_PER_PHASE = 8
PASSBAND = 0.2
"""The share of a decimator's output rate that is flat and free of aliases, to about -75 dB."""
LARGEST_SOXR_RATIO = 10_000
_SOXR_REACH = 128  # its filter reaches about 100 of the slower samples either way
_KAISER_BETA = 7.6
_LARGEST_STAGE = 64


@cache
def _phases(factor: int, centred: bool) -> Chunk:
    taps = TAPS_PER_PHASE * factor + centred  # only an odd filter is centred on a sample
    lowpass = np.sinc((np.arange(taps) - (taps - 1) / 2) / factor) * np.kaiser(taps, _KAISER_BETA)
    phases = lowpass[: taps - centred].reshape(TAPS_PER_PHASE, factor)
    return np.asarray(phases / (factor * phases.sum(axis=0)), np.float32)


class Decimator:
    """A polyphase low-pass filter, run as one matrix product per chunk.

    It gives only the outputs whose taps all lie on real samples, so it has no edge transient.
    If `centred`, zeros go first instead, so that output `i` falls at input `i * factor`.
    """

    def __init__(self, factor: int, *, centred: bool = False) -> None:
        self.factor, self._phases = factor, _phases(factor, centred)
        self._spare = np.zeros(TAPS_PER_PHASE * factor // 2 if centred else 0, np.float32)
        self._unfinished = np.zeros(TAPS_PER_PHASE - 1, np.float32)
        self._early = TAPS_PER_PHASE - 1  # outputs whose first taps lie before the start
        self._products = np.empty((TAPS_PER_PHASE, 0), np.float32)

    def push(self, chunk: Chunk) -> Chunk:
        if len(self._spare):
            chunk = np.concatenate([self._spare, chunk])
        whole = len(chunk) - len(chunk) % self.factor
        self._spare = chunk[whole:].copy()
        self._products = self._phases @ chunk[:whole].reshape(-1, self.factor).T
        count, overlap = whole // self.factor, TAPS_PER_PHASE - 1
        sums = np.zeros(count + overlap, np.float32)
        sums[:overlap] = self._unfinished
        for tap, products in enumerate(self._products):
            sums[overlap - tap : overlap - tap + count] += products
        self._unfinished = sums[count:].copy()
        early, self._early = self._early, max(self._early - count, 0)
        return sums[early:count]

    def block_means(self) -> Chunk:
        """The mean of each `factor` samples of the last push: each phase sums to 1 / factor."""
        means: Chunk = self._products.sum(axis=0)
        return means


class Resampler:
    """Cheap stages while the rate is far too high, then soxr for the sharp last one.

    - `exact` has cheap stages only where soxr alone could not manage the ratio.
    - `fast` has them wherever they fit, to keep up with a live probe. Both keep the timing.
    - `features` is `fast` less the stages' first outputs, so it runs up to two samples early.
      Stored models were fitted on it.
    """

    def __init__(
        self,
        rate_hz: float,
        new_rate_hz: float,
        mode: Literal["exact", "fast", "features"] = "exact",
    ) -> None:
        self._ratio, self._stages = rate_hz / new_rate_hz, []
        while (factor := min(int(2 * PASSBAND * rate_hz / new_rate_hz), _LARGEST_STAGE)) >= 4:
            if mode == "exact" and rate_hz / new_rate_hz <= LARGEST_SOXR_RATIO:
                break
            self._stages.append(Decimator(factor, centred=mode != "features"))
            rate_hz /= factor
        self._last_stage = soxr.ResampleStream(rate_hz, new_rate_hz, 1, "float32", quality="HQ")
        self._first_level = self._last_level = np.float32(0)
        self._taken = self._given = 0

    def filter(self, chunk: Chunk, *, last: bool = False) -> Chunk:
        """The bare filters, which take the signal to be zero beyond its ends."""
        for stage in self._stages:
            chunk = stage.push(chunk)
        slow: Chunk = self._last_stage.resample_chunk(chunk, last=last)
        return slow

    def push(self, samples: NDArray[Any]) -> Chunk:
        """The first and the last level are continued beyond the ends, so nothing rings there."""
        edge = int(self._ratio) + 1
        if not self._taken:
            self._first_level = np.float32(samples[:edge].mean(dtype=np.float64))
        self._last_level = np.float32(samples[-edge:].mean(dtype=np.float64))
        self._taken += len(samples)
        return self._about_first_level(samples)

    def finish(self) -> Chunk:
        """What the filters still hold."""
        owed = max(round(self._taken / self._ratio) - self._given, 0)
        padding = np.broadcast_to(self._last_level, int(_SOXR_REACH * max(self._ratio, 1)))
        held = self._about_first_level(padding)
        rest = self.filter(np.empty(0, np.float32), last=True) + self._first_level
        return np.concatenate([held, rest])[:owed]

    def run(self, blocks: Iterable[NDArray[Any]]) -> Iterator[Chunk]:
        yield from map(self.push, blocks)
        yield self.finish()

    def _about_first_level(self, samples: NDArray[Any]) -> Chunk:
        chunks = (samples[at : at + CHUNK_SAMPLES] for at in range(0, len(samples), CHUNK_SAMPLES))
        parts = [self.filter(chunk.astype(np.float32) - self._first_level) for chunk in chunks]
        self._given += sum(map(len, parts))
        return np.concatenate(parts) + self._first_level


def resample(chunks: Iterable[Chunk], rate_hz: float, new_rate_hz: float) -> Iterator[Chunk]:
    """For features and fingerprints, which leave out the ends."""
    resampler = Resampler(rate_hz, new_rate_hz, "features")
    yield from map(resampler.filter, chunks)
    yield resampler.filter(np.empty(0, np.float32), last=True)


def trim(chunks: Iterable[Chunk], skip: int, keep: int) -> Iterator[Chunk]:
    """`keep` samples of a stream, after its first `skip`."""
    for chunk in chunks:
        yield chunk[skip : skip + keep]
        keep -= len(chunk[skip : skip + keep])
        skip = max(skip - len(chunk), 0)
