"""The statistics of $TRACECAP_DATA/h200_statistics.csv, for its real rows and for twin traces."""

import csv
from typing import NamedTuple

import numpy as np
from scipy import fft, stats

from tracecap.twin import simulate_trace
from tracecap.workloads import Workload, parse_workload

RATE_HZ = 200e3
FRAME_S = 0.002
SEGMENT = 65536
BANDS_HZ = {
    "34_100hz": (34, 100),
    "100hz_1khz": (100, 1e3),
    "1_10khz": (1e3, 10e3),
    "10_20khz": (10e3, 20e3),
    "20_50khz": (20e3, 50e3),
    "50_100khz": (50e3, 100e3),
}


class Row(NamedTuple):
    workload: Workload
    values: dict[str, float]
    tuned_on: bool


def real_rows(folder):
    """Each row, and whether it may be tuned on.

    Model families and non-AI workloads are each sorted by name; the first, third, fifth and so on
    are for tuning.
    """
    with (folder / "h200_statistics.csv").open(newline="") as file:
        records = {parse_workload(record["label"]): record for record in csv.DictReader(file)}
    tuning = set()
    for is_ai in (True, False):
        tuning.update(sorted({w.family for w in records if (w.label != "non_ai") == is_ai})[::2])
    return [
        Row(
            workload,
            {
                key: float(text or "nan")
                for key, text in record.items()
                if key[:4] in ("env_", "wav_")
            },
            workload.family in tuning,
        )
        for workload, record in records.items()
    ]


def statistics(samples, recentred=True):
    """The file's columns, for samples at 200 kS/s.

    The code that made the file (envelope.py in tomkimpson/verifying-declared-ai-workloads) takes
    each frame's own mean out before its RMS. `recentred=False` gives the plain RMS.
    """
    centred = samples.astype(np.float32)
    centred -= centred.mean()
    frame = round(FRAME_S * RATE_HZ)
    frames = centred[: len(centred) // frame * frame].reshape(-1, frame)
    if recentred:
        frames = frames - frames.mean(axis=1, keepdims=True)
    envelope = np.sqrt(np.einsum("ij,ij->i", frames, frames), dtype=float)
    envelope /= envelope.mean()
    p10, p50, p90 = np.percentile(envelope, [10, 50, 90])
    correlation = fft.irfft(np.abs(fft.rfft(envelope - 1, 2 * len(envelope))) ** 2)
    correlation = correlation[: len(envelope) // 2] / correlation[0]
    crossing = int(np.argmax(correlation < 0))
    peak = crossing + int(np.argmax(correlation[crossing:]))

    # Welch's method with a Hann window and half overlap, in single precision for speed.
    segments = np.lib.stride_tricks.sliding_window_view(centred, SEGMENT)[:: SEGMENT // 2]
    windowed = (segments - segments.mean(axis=1, keepdims=True)) * np.hanning(SEGMENT).astype("f4")
    power = (np.abs(fft.rfft(windowed)) ** 2).sum(axis=0, dtype=float)
    power /= power.sum()
    hz = fft.rfftfreq(SEGMENT, 1 / RATE_HZ)
    return {
        "env_cv": envelope.std(),
        "env_skew": stats.skew(envelope),
        "env_kurtosis": stats.kurtosis(envelope),
        "env_p10_over_p50": p10 / p50,
        "env_p90_over_p50": p90 / p50,
        "env_ac_lag1": correlation[1],
        "env_ac_peak": correlation[peak],
        "env_ac_peak_lag_s": peak * FRAME_S,
        "wav_spec_centroid_hz": power @ hz,
        "wav_spec_rolloff95_hz": hz[np.searchsorted(power.cumsum(), 0.95)],
        **{
            f"wav_frac_{name}": power[(hz >= low) & (hz < high)].sum()
            for name, (low, high) in BANDS_HZ.items()
        },
    }


def twin_statistics(workload, rig, seed, recentred=True):
    return statistics(simulate_trace(workload, rig, seed, 5.0, RATE_HZ).samples, recentred)
