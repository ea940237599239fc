"""Power spectra: Welch's method on a baseband, and a sampled estimate of the band above it."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tracecap.chunks import Chunk
from tracecap.types import Doubles

SEGMENT_S = 0.2
SAMPLED_SEGMENTS = 512
_CACHED_SAMPLES = 1 << 17
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True)
class Spectrum:
    """`power[i]` is the variance between `edges_hz[i]` and `edges_hz[i + 1]`."""

    edges_hz: Doubles
    power: Doubles

    @cached_property
    def cumulative(self) -> Doubles:
        return np.concatenate([[0.0], np.cumsum(self.power)])

    @cached_property
    def centres_hz(self) -> Doubles:
        return (self.edges_hz[:-1] + self.edges_hz[1:]) / 2

    def between(self, edges_hz: ArrayLike) -> Doubles:
        """The power in each band. A bin that straddles an edge is shared in proportion."""
        below: Doubles = np.interp(np.asarray(edges_hz, float), self.edges_hz, self.cumulative)
        return below[1:] - below[:-1]

    def within(self, low_hz: float, high_hz: float) -> "Spectrum":
        inner = self.edges_hz[(self.edges_hz > low_hz) & (self.edges_hz < high_hz)]
        edges_hz = np.concatenate([[low_hz], inner, [min(high_hz, self.edges_hz[-1])]])
        return Spectrum(edges_hz, self.between(edges_hz))


def _one_sided(summed: Doubles, size: int, rate_hz: float) -> Spectrum:
    """From squared FFT magnitudes, of `size` points under a window of unit energy."""
    edges_hz = np.clip((np.arange(len(summed) + 1) - 0.5) * rate_hz / size, 0, rate_hz / 2)
    return Spectrum(edges_hz, summed * 2 * np.diff(edges_hz) / rate_hz)


@cache
def sine_window(size: int) -> Chunk:
    """At half overlap its squares sum to a constant, so every moment counts equally."""
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size)
    return (window / np.linalg.norm(window)).astype(np.float32)  # type: ignore[no-any-return]


def _summed_power(windowed: Chunk, size: int) -> Doubles:
    parts = scipy.fft.rfft(windowed, size, overwrite_x=True).view(np.float32)
    squares = np.einsum("ij,ij->j", parts, parts)
    return np.add(squares[::2], squares[1::2], dtype=np.float64)  # type: ignore[no-any-return]


def segment_samples(count: int, rate_hz: float) -> int:
    """Welch's segment length: the power of two nearest 0.2 s, if the record is that long."""
    return min(count, max(2 ** round(float(np.log2(SEGMENT_S * rate_hz))), 64))


def welch(signal: Chunk, rate_hz: float) -> Spectrum:
    """The spectrum of a signal whose mean has been removed."""
    size = segment_samples(len(signal), rate_hz)
    segments = sliding_window_view(signal, size)[:: size - size // 2]
    batch = max(_CACHED_SAMPLES // size, 8)  # the transform takes several rows at once
    summed = np.zeros(size // 2 + 1)
    for first in range(0, len(segments), batch):
        summed += _summed_power(segments[first : first + batch] * sine_window(size), size)
    return _one_sided(summed / len(segments), size, rate_hz)


class SampledWelch:
    """Welch's estimate from about 512 segments, drawn in proportion to their energy.

    Weighting each by the inverse of its probability (Horvitz and Thompson) leaves no bias, and a
    burst is never missed, as it would be by taking every n-th segment.
    """

    def __init__(self, hop_samples: int, total_samples: int, rate_hz: float) -> None:
        self._hop, self._rate_hz = hop_samples, rate_hz
        self._size: int = scipy.fft.next_fast_len(2 * hop_samples, real=True)
        self._share = SAMPLED_SEGMENTS * hop_samples / total_samples
        self._summed = np.zeros(self._size // 2 + 1)
        self._segments = self._pushes = 0
        self._waiting: list[Chunk] = []
        self._last_hop = np.empty(0, np.float32)
        self._last_energy = np.empty(0)

    def push(self, hops: Chunk, energy: Doubles) -> None:
        """Add rows of `hop_samples`, with each row's energy in the band of interest."""
        joined = np.concatenate([self._last_energy, np.maximum(energy, 0)])
        drawn, weights = self._draw(joined[:-1] + joined[1:])
        drawn -= len(self._last_energy)
        segments = hops[drawn[:, None] + (0, 1)].reshape(len(drawn), 2 * self._hop)
        if len(drawn) and drawn[0] < 0:
            segments[0, : self._hop] = self._last_hop
        segments *= sine_window(2 * self._hop)
        segments *= np.sqrt(weights, dtype=np.float32)[:, None]
        self._waiting.append(segments)
        if sum(map(len, self._waiting)) * self._size > _CACHED_SAMPLES:
            self._transform()
        self._segments += len(joined) - 1
        self._last_hop, self._last_energy = hops[-1].copy(), joined[-1:]

    def _draw(self, energy: Doubles) -> tuple[NDArray[np.intp], Doubles]:
        count = int(np.ceil(self._share * len(energy)))
        if count >= len(energy) or not energy.sum() > 0:
            return np.arange(len(energy)), np.ones(len(energy))
        odds = energy / energy.mean() + 0.1
        expected = odds * count / odds.sum()
        # An offset that never repeats keeps the draws out of step with periodic work.
        self._pushes += 1
        draws = np.floor(expected.cumsum() + self._pushes * _GOLDEN % 1)
        draws[1:] = draws[1:] - draws[:-1]
        drawn = np.flatnonzero(draws > 0)
        return drawn, draws[drawn] / expected[drawn]

    def _transform(self) -> None:
        if self._waiting:
            rows = np.zeros((sum(map(len, self._waiting)), self._size), np.float32)
            np.concatenate(self._waiting, out=rows[:, : 2 * self._hop])
            self._summed += _summed_power(rows, self._size)
            self._waiting = []

    def spectrum(self) -> Spectrum:
        self._transform()
        return _one_sided(self._summed / self._segments, self._size, self._rate_hz)


def splice(low: Spectrum, high: Spectrum, crossover_hz: float) -> Spectrum:
    """`low` fading into `high`, slowly enough that a line near the join counts once."""
    fade_hz = [0.8 * crossover_hz, crossover_hz]
    low = Spectrum(low.edges_hz, low.power * np.interp(low.centres_hz, fade_hz, [1, 0]))
    high = Spectrum(high.edges_hz, high.power * np.interp(high.centres_hz, fade_hz, [0, 1]))
    edges_hz = np.concatenate(
        [low.edges_hz[low.edges_hz <= crossover_hz], high.edges_hz[high.edges_hz > crossover_hz]]
    )
    return Spectrum(edges_hz, low.between(edges_hz) + high.between(edges_hz))
