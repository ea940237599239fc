"""Replay fingerprints of probes and fast meters.

Honest periodic work resembles itself, so resemblance accuses nobody. A peak counts as copied only
if it is much closer to the peak at one fixed lag than to any of that peak's neighbours, which
include the other cycles of the same work.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from tracecap import resample as cascade
from tracecap.checks.replay.marks import (
    SNIPPET_SAMPLES,
    Marks,
    Match,
    best_run,
    novelty_of,
    to_bytes,
    unit_rows,
)
from tracecap.checks.replay.rules import ReplayRules
from tracecap.chunks import ChunkReader, NotFinite
from tracecap.errors import InputError
from tracecap.trace import Trace
from tracecap.types import Doubles

RATE_HZ = 4000
BAND_HZ = (40, 800)
SPREAD_S = 0.2
PEAK_RADIUS = RATE_HZ // 8
RIVAL_RADIUS = 10 * RATE_HZ

_SLAB_S = 60.0
_MARGIN_S = 0.4
_EDGE = 300
_FILTER_BLOCK = 8192
_INTERVAL_BITS = 12
_PEAKS_AT_ONCE = 128
# Which of the following peaks each key describes. Noise replaces some peaks, so keys skip some.
_KEYED_PEAKS = ((1, 2, 3, 4, 5), (1, 3, 4, 5, 6), (2, 3, 4, 5, 6), (2, 4, 5, 6, 7))
# Dense near the peak for its shape, and out to 70 ms for the timing jitter of what surrounds it.
_STEPS = np.arange(SNIPPET_SAMPLES) - SNIPPET_SAMPLES // 2
_OFFSETS = 2 * _STEPS + _STEPS**3 // 17


@dataclass(frozen=True, eq=False)
class WaveformMarks(Marks):
    """The highest peak of each quarter second or so; positions are samples at `RATE_HZ`."""

    TABLES: ClassVar[int] = len(_KEYED_PEAKS)
    KEY_PREFIX_BITS: ClassVar[int] = 2 * _INTERVAL_BITS
    TOLERANCE: ClassVar[float] = 1.0
    REACH: ClassVar[float] = 5 * RATE_HZ

    knots: Doubles
    """Rows of position and time, since a meter's timestamps may wander from its sample count."""

    def keys(self, table: int) -> NDArray[np.int64]:
        """The intervals between this peak and some that follow, in half milliseconds."""
        ahead = np.array([0, *_KEYED_PEAKS[table]])
        count = len(self.positions)
        places = self.positions[np.minimum(np.arange(count) + ahead[:, None], count - 1)]
        keys = np.zeros(count, np.int64)
        for interval in np.minimum(np.diff(places, axis=0) / 2, (1 << _INTERVAL_BITS) - 1):
            keys = keys << _INTERVAL_BITS | interval.astype(np.int64)
        keys[-ahead[2] :] = -1
        return keys

    def seconds(self, position: float) -> float:
        return float(np.interp(position, *self.knots.T))

    def confirm(
        self, original: Self, lag: float, start: float, end: float, rules: ReplayRules
    ) -> Match | None:
        first, stop = self.positions.searchsorted([start, end])
        expected = self.positions[first:stop] - lag
        twins = original.positions.searchsorted(expected - self.TOLERANCE)
        twins = twins.clip(max=len(original.positions) - 1)
        slips = original.positions[twins] - expected
        paired = np.flatnonzero(np.abs(slips) <= self.TOLERANCE)
        if len(paired) < rules.min_score:
            return None
        # In a loop, the rivals one lap away are copies too.
        looped = original is self and lag < RIVAL_RADIUS + PEAK_RADIUS
        radius = lag - PEAK_RADIUS if looped else RIVAL_RADIUS
        distances = np.full(stop - first, np.inf)
        for some in np.array_split(paired, len(paired) // _PEAKS_AT_ONCE + 1):
            near, rival = original._distances(self.snippets[first + some], twins[some], radius)
            back = self._distances(original.snippets[twins[some]], first + some, radius)[1]
            limit = rules.closer_by * np.minimum(rival, back)
            distances[some] = np.where(near < limit, near, np.inf)
        copied = np.isfinite(distances)
        begin, finish, score = best_run(np.where(copied, 1, -rules.miss_cost))
        if score < rules.min_score:
            return None
        wins = begin + np.flatnonzero(copied[begin:finish])
        distance, jitter = float(np.median(distances[wins])), slips[wins].std()
        if jitter > (rules.loop_jitter_samples if looped else rules.max_jitter_samples):
            return None
        exact = bool(
            distance < rules.exact_waveform_distance and jitter < rules.loop_jitter_samples
        )
        # With the other laps left out, one honest cycle against the next can win too.
        slight = lag < rules.shortest_noisy_loop_s * RATE_HZ or score < 2 * rules.min_score
        if looped and not exact and slight:
            return None
        ends = self.positions[[first + begin, first + finish - 1]]
        return Match(float(ends[0]), float(ends[1]), 1 - distance, exact)

    def _distances(
        self, snippets: NDArray[np.int8], twins: NDArray[np.intp], radius: float
    ) -> tuple[Doubles, Doubles]:
        """One less the correlation of each snippet with its twin here, and with its best rival."""
        places = self.positions[twins]
        first, stop = self.positions.searchsorted([places[0] - radius, places[-1] + radius])
        first, stop = min(first, twins[0]), max(stop, twins[-1] + 1)
        distances = 1 - unit_rows(snippets) @ unit_rows(self.snippets[first:stop]).T
        rows = np.arange(len(twins))
        near = distances[rows, twins - first]
        distances[rows, twins - first] = 1
        distances[np.abs(self.positions[first:stop] - places[:, None]) > radius] = 1
        return near, distances.min(axis=1)


def waveform_marks(trace: Trace) -> WaveformMarks:
    # Timestamps give a slightly different rate for each part of one recording.
    rate_hz = trace.meta.rate_hz or float(f"{trace.rate_hz:.2g}")
    slab, margin = round(_SLAB_S * rate_hz), round(_MARGIN_S * rate_hz)
    steps_per_sample = RATE_HZ / rate_hz
    positions, snippets = [], []
    for start in range(0, len(trace), slab):
        first = max(start - margin, 0)
        places, shapes = _peaks(
            _band(trace, first, min(start + slab + margin, len(trace)), rate_hz)
        )
        places += first * steps_per_sample
        own = (places >= start * steps_per_sample) & (places < (start + slab) * steps_per_sample)
        positions.append(places[own])
        snippets.append(shapes[own])
    indices = [*range(0, len(trace) - 1, slab), len(trace) - 1]
    knots = np.array([(at * steps_per_sample, trace.times(at, at + 1)[0]) for at in indices])
    places = np.concatenate(positions)
    times_s = np.interp(places, *knots.T)
    keep = np.ones(len(places), bool)
    for start_s, end_s in trace.gaps_s:
        keep[slice(*times_s.searchsorted([start_s - _MARGIN_S, end_s + _MARGIN_S]))] = False
    kept = np.concatenate(snippets)[keep]
    return WaveformMarks(places[keep], kept, novelty_of(kept), knots)


def _band(trace: Trace, start: int, stop: int, rate_hz: float) -> Doubles:
    try:
        chunks = ChunkReader(trace.samples, start, stop).chunks()
        slow = np.concatenate(list(cascade.resample(chunks, rate_hz, RATE_HZ)), dtype=np.float64)
        if not np.isfinite(slow).all():
            raise NotFinite
    except NotFinite as error:
        raise InputError(f"{trace.source}: holds samples that are not finite") from error
    if len(slow) <= 2 * _EDGE:
        return np.zeros(0)
    band = _filtered(slow - slow.mean())
    # What is left of a constant is rounding error, which would repeat.
    band[np.abs(band) < 1e-5 * np.abs(slow).max()] = 0
    return band


def _filtered(values: Doubles) -> Doubles:
    """By overlap-save. Importing SciPy's `oaconvolve` costs as much as an hour of fingerprints."""
    taps = _band_filter()
    step = _FILTER_BLOCK - len(taps) + 1
    padded = np.pad(values, (len(taps) // 2, _FILTER_BLOCK))
    blocks = sliding_window_view(padded, _FILTER_BLOCK)[: len(values) : step]
    spectra = fft.rfft(blocks) * fft.rfft(taps, _FILTER_BLOCK)
    return np.asarray(fft.irfft(spectra)[:, -step:].ravel()[: len(values)])


@cache
def _band_filter() -> Doubles:
    """A band-pass that also smears, as a chirp does.

    The peaks of periodic work are all of one height, and the least noise would choose others.
    Smeared, each depends on the timing of many kernels, which is never the same twice.
    """
    low, high = np.sinc(np.outer(BAND_HZ, np.arange(-100, 101)) * 2 / RATE_HZ) * np.hamming(201)
    times_s = np.arange(0, SPREAD_S, 1 / RATE_HZ)
    chirp = np.cos(np.pi * 1.1 * BAND_HZ[1] / SPREAD_S * times_s**2)
    from_end = np.minimum(times_s, times_s[::-1]) / times_s[-1]
    tukey = np.sin(np.pi / 2 * np.minimum(from_end / 0.05, 1)) ** 2
    taps: Doubles = np.convolve(high / high.sum() - low / low.sum(), chirp * tukey)
    return taps / np.linalg.norm(taps)


def _peaks(band: Doubles) -> tuple[Doubles, NDArray[np.int8]]:
    """Each peak's position, to a fraction of a sample, and the signal around it."""
    size = np.abs(band)
    inner = np.flatnonzero((size[1:-1] > size[:-2]) & (size[1:-1] >= size[2:])) + 1
    before, top, after = band[inner - 1], band[inner], band[inner + 1]
    shifts = ((before - after) / (2 * (before - 2 * top + after))).clip(-0.5, 0.5)
    # Heights between samples, so that the choice doesn't depend on where sampling began.
    heights = np.zeros(len(band))
    heights[inner] = np.abs(top - (before - after) * shifts / 4)
    highest = ndimage.maximum_filter1d(heights, 2 * PEAK_RADIUS + 1)[inner] == heights[inner]
    chosen = highest & (inner >= _EDGE) & (inner < len(band) - _EDGE)
    chosen[chosen] = np.diff(inner[chosen], prepend=-np.inf) > PEAK_RADIUS  # ties
    peaks, shifts = inner[chosen], shifts[chosen]
    taps = np.arange(-3, 4)
    apart = taps - shifts[:, None]
    weights = np.sinc(apart) * np.sinc(apart / 3.5) ** 2
    around = band[peaks[:, None, None] + _OFFSETS[:, None] + taps]
    snippets = np.vecdot(around, weights[:, None]) * np.sign(band[peaks])[:, None]
    return peaks + shifts, to_bytes(snippets)
