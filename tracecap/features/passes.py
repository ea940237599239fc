"""The two kinds of pass in a training step, told apart by their per-layer lines.

A model's layers are alike, so a pass over them hums at the layer rate. Inference repeats one
such hum. Training alternates it with a second, the backward pass, even when the update is hidden.
"""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracecap.features import series
from tracecap.features.cascade import TAPS_PER_PHASE, Decimator
from tracecap.features.chunks import Chunk
from tracecap.features.frontend import Summary
from tracecap.features.spectrum import Doubles, sine_window

RATE_HZ = 12.5e3
_FRAME_S = 0.041
_LOWEST_HZ = 60.0
_MOST_FRAMES = 400
_SHORTEST_LAYER_S = 0.0004

_OF_A_PASS = ("share", "layer_rate", "clarity", "centroid", "dwell", "recurrence")
NAMES = (
    *(f"{which}_pass_{name}" for which in ("slow", "fast") for name in _OF_A_PASS),
    "pass_likeness",
    "pass_level_ratio",
    "pass_centroid_ratio",
    "pass_rate_ratio",
    "pass_lesser_share",
    "pass_alternations_hz",
    "pass_neither_share",
    "steady_share",
    "steady_likeness_p5",
    "steady_likeness_p25",
    *(f"{name}_p{percent}" for name in ("clarity", "centroid") for percent in (5, 25, 50, 95)),
    "layer_rate_p10",
    "layer_rate_p50",
    "layer_rate_spread",
)


def slow_band(summary: Summary) -> tuple[Chunk, float]:
    """The baseband at about 12.5 kS/s, which holds the layer lines, and its exact rate."""
    factor = round(summary.baseband_rate_hz / RATE_HZ)
    if factor < 2 or len(summary.baseband) < 4 * TAPS_PER_PHASE * factor:
        return summary.baseband, summary.baseband_rate_hz
    return Decimator(factor).push(summary.baseband), summary.baseband_rate_hz / factor


class _Frames:
    """Short overlapping frames: each one's level, spectral shape and layer rate."""

    def __init__(self, signal: Chunk, rate_hz: float) -> None:
        size = min(max(round(_FRAME_S * rate_hz), 16), len(signal))
        hop = max(size // 2, len(signal) // _MOST_FRAMES)
        self.hop_s = hop / rate_hz
        frames = sliding_window_view(signal, size)[::hop]
        frames = (frames - frames.mean(axis=1, keepdims=True)) * sine_window(size)
        padded = scipy.fft.next_fast_len(size * 3 // 2, real=True)
        magnitude = np.abs(scipy.fft.rfft(frames, padded))
        frequencies_hz = np.fft.rfftfreq(padded, 1 / rate_hz).astype(np.float32)
        magnitude[:, frequencies_hz < min(_LOWEST_HZ, rate_hz / 8)] = 0
        power = magnitude * magnitude
        self.level = np.sqrt(power.sum(axis=1))
        self.shape = magnitude / np.maximum(self.level, 1e-30)[:, None]
        self.centroid = np.log10((self.shape * self.shape) @ frequencies_hz + 1)

        first = max(round(_SHORTEST_LAYER_S * rate_hz), 2)
        correlation = scipy.fft.irfft(self.shape * self.shape, padded)[:, : max(size // 2, 3)]
        # Neighbouring samples are alike in any smooth signal; only what follows a trough counts.
        beyond = np.logical_or.accumulate(correlation < 0, axis=1)
        lines = np.where(beyond, correlation, 0)[:, first:]
        self.clarity = lines.max(axis=1) * padded / 2
        self.layer_rate = np.log10(rate_hz / (lines.argmax(axis=1) + first))


def compute(summary: Summary) -> list[float]:
    frames = _Frames(*slow_band(summary))
    likeness = frames.shape @ frames.shape.T
    loud = frames.level >= 0.25 * series.percentiles(frames.level, 90)[0]
    # A frame that straddles two passes is like neither neighbour, and must not count as a third.
    onward = np.diagonal(likeness, 1) if len(loud) > 1 else np.ones(1)
    constancy = np.minimum(np.r_[onward[0], onward], np.r_[onward, onward[-1]])[: len(loud)]
    steady = loud & (constancy >= min(0.9, series.percentiles(constancy[loud], 60)[0]))

    first = _most_typical(likeness, steady)
    unlike = steady & (likeness[first] < 0.9 * series.percentiles(constancy[steady], 50)[0])
    second = _most_typical(likeness, unlike) if unlike.any() else first
    slow, fast = sorted((first, second), key=lambda at: frames.layer_rate[at])
    nearest = np.maximum(likeness[slow], likeness[fast])
    member = loud & (nearest > 0.85)
    in_slow = member & (likeness[slow] >= likeness[fast])
    in_fast = member & (likeness[fast] >= likeness[slow])
    duration_s = len(loud) * frames.hop_s
    rates = series.percentiles(frames.layer_rate[steady], 10, 50, 90)
    return [
        *_describe(frames, slow, in_slow, duration_s),
        *_describe(frames, fast, in_fast, duration_s),
        likeness[slow, fast],
        np.log10((frames.level[slow] + 1e-30) / (frames.level[fast] + 1e-30)),
        frames.centroid[slow] - frames.centroid[fast],
        frames.layer_rate[fast] - frames.layer_rate[slow],
        min(in_slow.mean(), in_fast.mean()) if slow != fast else 0.0,
        np.count_nonzero(np.diff(in_slow[member])) / duration_s,
        np.mean(loud & ~member),
        steady.mean(),
        *series.percentiles(likeness[first, steady], 5, 25),
        *series.percentiles(frames.clarity[loud], 5, 25, 50, 95),
        *series.percentiles(frames.centroid[loud], 5, 25, 50, 95),
        rates[0],
        rates[1],
        rates[2] - rates[0],
    ]


def _most_typical(likeness: Doubles, among: NDArray[np.bool_]) -> int:
    """The frame with the most near copies."""
    chosen = np.flatnonzero(among)
    closeness = np.maximum(likeness[chosen][:, chosen] - 0.8, 0)
    return int(chosen[closeness.sum(axis=1).argmax()])


def _describe(
    frames: _Frames, typical: int, members: NDArray[np.bool_], duration_s: float
) -> list[float]:
    starts, stops = series.runs(members)
    return [
        members.mean(),
        frames.layer_rate[typical],
        frames.clarity[typical],
        frames.centroid[typical],
        series.percentiles(stops - starts, 75)[0] * frames.hop_s,
        len(starts) / duration_s,
    ]
