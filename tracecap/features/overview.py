"""Spectra on a log axis, for pictures. They sample the trace, so any length is quick."""

from dataclasses import dataclass

import numpy as np

from tracecap.features import windows
from tracecap.features.frontend import FRAME_S
from tracecap.trace import Trace
from tracecap.types import Doubles

_SPECTROGRAM_COLUMNS = 240
_SPECTRUM_WINDOWS = 8
_FEWEST_SAMPLES = 16


@dataclass(frozen=True)
class Spectra:
    """Power density, in the trace's unit squared per hertz, in log-spaced cells."""

    edges_hz: Doubles
    times_s: Doubles
    density: Doubles
    """One row per time; NaN where it would overlap a gap."""


def spectrum(trace: Trace) -> Spectra | None:
    """Of a few windows spread over the trace. None if it is too short for one."""
    longest_s = max((end - start for start, end in windows.stretches(trace, 0.0)), default=0)
    length_s = min(max(5.0, 512 / trace.rate_hz), longest_s)
    count = min(_SPECTRUM_WINDOWS, round(trace.duration_s / (length_s or 1)))
    return _spectra(trace, length_s, count, 5.0, cells=500)


def spectrogram(trace: Trace) -> Spectra | None:
    length_s = min(trace.duration_s / _SPECTROGRAM_COLUMNS, 0.5)
    length_s = max(length_s, 2 * _FEWEST_SAMPLES / trace.rate_hz, 2 * FRAME_S)
    return _spectra(trace, length_s, _SPECTROGRAM_COLUMNS, 1 / length_s, cells=120)


def _spectra(
    trace: Trace, length_s: float, count: int, lowest_hz: float, cells: int
) -> Spectra | None:
    too_short = length_s * trace.rate_hz < _FEWEST_SAMPLES or length_s < 2 * FRAME_S
    if too_short or length_s > trace.duration_s:
        return None
    spans = windows.stretches(trace, 0.0)
    lowest_hz = max(min(lowest_hz, trace.rate_hz / 64), 1 / length_s)
    edges_hz = np.geomspace(lowest_hz, trace.rate_hz / 2, cells + 1)
    if count <= _SPECTRUM_WINDOWS:
        bounds_s = windows.cut(spans, length_s, length_s)
        starts_s = bounds_s[np.linspace(0, len(bounds_s) - 1, max(count, 1)).astype(int), 0]
    else:
        starts_s = np.linspace(0, trace.duration_s - length_s, count)
    density = np.full((len(starts_s), cells), np.nan)
    for row, start_s in enumerate(starts_s):
        end_s = start_s + length_s
        if any(first <= start_s and end_s <= last + 1e-9 for first, last in spans):
            summary = windows.read_waveform(trace, start_s, end_s, trace.rate_hz)
            density[row] = summary.spectrum.between(edges_hz) / np.diff(edges_hz)
    if not (density > 0).any():
        return None
    return Spectra(edges_hz, starts_s + length_s / 2, density * trace.meta.scale**2)
