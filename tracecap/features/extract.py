"""The features of every window of a trace."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from tracecap.chunks import NotFinite
from tracecap.datasets.sources import TraceRef
from tracecap.errors import InputError
from tracecap.features import windows
from tracecap.features.analysis import Analysis, not_finite, watts_per_unit
from tracecap.features.sets.registry import TelemetrySet
from tracecap.trace import BLOCK_SAMPLES, Phase, Trace, TraceMeta
from tracecap.types import Doubles, Indices

TRAINING_PHASES = ("backward", "optimizer", "train")
_BATCH_READINGS = 1 << 15


@dataclass(frozen=True)
class WindowFeatures:
    """One row per window. `mean` and `rms` (about the mean) are in the trace's unit."""

    start_s: Doubles
    end_s: Doubles
    mean: Doubles
    rms: Doubles
    values: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.values)

    def digest(self) -> str:
        return hashlib.sha256(self.values.tobytes()).hexdigest()

    def arrays(self) -> dict[str, NDArray[np.floating]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def join(cls, parts: Sequence["WindowFeatures"]) -> "WindowFeatures":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def select(self, keep: NDArray[np.bool_]) -> "WindowFeatures":
        return WindowFeatures(*(getattr(self, field.name)[keep] for field in fields(self)))


def extract(trace: Trace, analysis: Analysis, most: int | None = None) -> WindowFeatures:
    """Features of each window, or the first `most`. A flat one has `rms` 0: `require_signal`."""
    analysis.check(trace)
    bounds_s = analysis.bounds_s(trace)[:most]
    if not len(bounds_s):
        raise analysis.too_short(trace)
    levels = np.empty((2, len(bounds_s)))
    values = np.empty((len(bounds_s), len(analysis.features.names)), np.float32)
    own = len(analysis.own.names) if analysis.own else 0
    for rows in _batches(bounds_s, analysis):
        levels[:, rows], values[rows, own:] = _finite(trace, bounds_s[rows], analysis)
        for row in rows if own else ():
            values[row, :own] = analysis.own_row(trace, *bounds_s[row])
    return WindowFeatures(
        bounds_s[:, 0].copy(), bounds_s[:, 1].copy(), levels[0], levels[1], values
    )


def _batches(bounds_s: Doubles, analysis: Analysis) -> Iterator[Indices]:
    """Windows of one length, so few that their arrays stay in the processor's cache."""
    counts = windows.tick_counts(bounds_s, analysis.rate_hz)
    for count in dict.fromkeys(counts.tolist()):
        rows, most = np.flatnonzero(counts == count), max(_BATCH_READINGS // max(count, 1), 1)
        yield from (rows[first : first + most] for first in range(0, len(rows), most))


def _finite(trace: Trace, bounds_s: Doubles, analysis: Analysis) -> tuple[Doubles, Doubles]:
    """`_compute`, or an error that names the first window with a value that is not finite."""
    try:
        return _compute(trace, bounds_s, analysis)
    except NotFinite:
        for row in range(len(bounds_s) - 1):
            _finite(trace, bounds_s[row : row + 1], analysis)
        raise not_finite(trace, *bounds_s[-1]) from None


def _compute(trace: Trace, bounds_s: Doubles, analysis: Analysis) -> tuple[Doubles, Doubles]:
    """The mean and RMS, shaped (2, windows), and the built-in features, (windows, features)."""
    features, meta, rate_hz = analysis.features, trace.meta, analysis.rate_hz
    if isinstance(features, TelemetrySet):
        level = windows.read_spans(trace, bounds_s, rate_hz).reshape(len(bounds_s), -1)
        # A log in another unit, such as amperes, is comparable with its like; models check that.
        values = features.compute(level * (watts_per_unit(meta.unit) or 1), rate_hz)
        rms = np.where(np.ptp(level, axis=1), level.std(axis=1), 0)
        return np.array([level.mean(axis=1), rms]), values
    rate_hz *= features.oversampling
    summaries = [
        windows.read_waveform(trace, start_s, end_s, rate_hz) for start_s, end_s in bounds_s
    ]
    levels = [(s.mean * meta.scale + meta.offset, s.rms * abs(meta.scale)) for s in summaries]
    return np.transpose(levels), np.array([features.compute(each) for each in summaries])


def require_signal(features: WindowFeatures, source: str) -> WindowFeatures:
    """Refuse a trace that never changes: nothing can be told from it."""
    if not features.rms.any():
        raise InputError(
            f"{source}: is constant, at {features.mean[0]:g}; expected a varying signal, "
            "so check the probe, the channel or the column"
        )
    return features


def training_windows(phases: Sequence[Phase], features: WindowFeatures) -> NDArray[np.bool_]:
    """Which windows hold some training, by the phase marks."""
    marks = [(p.start_s, p.end_s) for p in phases if p.name.startswith(TRAINING_PHASES)]
    starts_s, ends_s = np.sort(np.array(marks).reshape(-1, 2), axis=0).T
    begun = np.searchsorted(starts_s, features.end_s)
    finished = np.searchsorted(ends_s, features.start_s, side="right")
    return np.asarray(begun > finished)


def run_of(ref: TraceRef) -> str:
    """The name by which a split knows a recording."""
    if ref.held is not None and not ref.meta.run:  # with no file, it is known by its first samples
        return hashlib.sha256(ref.held.samples[:BLOCK_SAMPLES].tobytes()).hexdigest()
    return ref.meta.run or ref.digest or ref.path.name


def marks_training(phases: Iterable[Phase]) -> bool:
    return any(phase.name.startswith(TRAINING_PHASES) for phase in phases)


def shows_label(meta: TraceMeta, features: WindowFeatures) -> NDArray[np.bool_]:
    """Which windows are fitted on: all, but for those of training whose marks show none."""
    # Marks from other tools ("steady", "warm-up") say nothing of when training happened.
    rolls_out = any(phase.name == "rollout" for phase in meta.phases)
    marked = (meta.strategy and meta.phases) or rolls_out or marks_training(meta.phases)
    if meta.label == "training" and marked:
        return training_windows(meta.phases, features)
    return np.ones(len(features), bool)
