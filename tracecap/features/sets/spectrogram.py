"""Log-frequency spectrograms of a fixed size, in log10 of amplitude, for the network."""

import numpy as np
from numpy.typing import NDArray

from tracecap.errors import require_extra
from tracecap.features.frontend import Summary
from tracecap.features.sets.passes import slow_band
from tracecap.types import Doubles

WAVEFORM_BANDS, WAVEFORM_FRAMES = 64, 128
TELEMETRY_BANDS, TELEMETRY_FRAMES = 5, 16
_WAVEFORM_OCTAVES = 6.4
_FRAME_S = 0.06


def _names(bands: int, frames: int, *extra_rows: str) -> tuple[str, ...]:
    rows = [*extra_rows, *(f"band_{band}" for band in range(bands))]
    return tuple(f"{row}@{frame}" for row in rows for frame in range(frames))


WAVEFORM_NAMES = _names(WAVEFORM_BANDS, WAVEFORM_FRAMES)
TELEMETRY_NAMES = _names(TELEMETRY_BANDS, TELEMETRY_FRAMES, "level")


def _band_power(
    signal: NDArray[np.floating], size: int, bands: int, frames: int, octaves: float
) -> Doubles:
    """Power in triangular bands that span the top `octaves` below the Nyquist limit."""
    require_extra("lab", "librosa")
    import librosa

    size = min(size, signal.shape[-1])
    hop = max((signal.shape[-1] - size) // (frames - 1), 1)
    power = np.abs(librosa.stft(signal, n_fft=size, hop_length=hop, center=False)) ** 2
    bins_per_octave = bands / octaves
    centres = librosa.cqt_frequencies(
        bands, fmin=size / 2 ** (octaves + 1), bins_per_octave=bins_per_octave
    )
    widths = np.maximum(centres * (2 ** (1 / bins_per_octave) - 1), 1)
    bins = np.arange(power.shape[-2])
    weights = np.maximum(1 - np.abs(bins - centres[:, None]) / widths[:, None], 0)
    columns = np.linspace(0, power.shape[-1] - 1, frames).round().astype(int)
    return np.asarray(weights @ power[..., columns])


def of_waveform(summary: Summary) -> Doubles:
    """Relative to its own mean, so it does not depend on gain."""
    signal, rate_hz = slow_band(summary)
    size = max(round(_FRAME_S * rate_hz), 16)
    power = _band_power(signal, size, WAVEFORM_BANDS, WAVEFORM_FRAMES, _WAVEFORM_OCTAVES)
    return np.asarray(np.log10(power / (power.mean() or 1) + 1e-5).ravel() / 2)


def of_telemetry(power_w: Doubles, rate_hz: float) -> Doubles:
    """In watts, with the level as the first row."""
    count = power_w.shape[-1]
    size = max(round(count / 4), 4)
    changes = np.diff(power_w, prepend=power_w[:, :1])
    power = _band_power(changes, size, TELEMETRY_BANDS, TELEMETRY_FRAMES, np.log2(size / 2))
    at = np.linspace(0, count - 1, TELEMETRY_FRAMES).round().astype(int)
    rows = np.concatenate([power_w[:, None, at] ** 2, power / size], axis=1)
    return np.asarray(np.log10(rows + 0.01).reshape(len(power_w), -1) / 2)
