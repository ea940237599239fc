"""A trace reduced to about as many points as a plot has pixels, in bounded memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tracecap.chunks import CHUNK_SAMPLES, ChunkReader, NotFinite
from tracecap.errors import InputError
from tracecap.signals.signal import Signal
from tracecap.signals.timing import PAUSE_S, Bridged, silences
from tracecap.types import Doubles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = 2500


@dataclass(frozen=True)
class Outline:
    """Each column's extremes, and its RMS about its mean (the trace's, if narrow). NaN in a gap."""

    times_s: Doubles
    low: Doubles
    high: Doubles
    rms: Doubles


def outline(trace: Signal) -> Outline:
    scale, offset, width = trace.meta.scale, trace.meta.offset, -(-len(trace) // COLUMNS)
    filler_s = trace.gaps_s if trace.times_s is None else np.empty((0, 2))
    parts = []
    try:
        reader = ChunkReader(Bridged(trace) if len(filler_s) else trace.samples, 0, len(trace))
        # Each column is a whole number of pieces, and each chunk too.
        piece = min(width, CHUNK_SAMPLES)
        for chunk in reader.chunks(CHUNK_SAMPLES // piece * piece):
            rows = chunk[: len(chunk) // piece * piece].reshape(-1, piece)
            squares = np.vecdot(rows, rows) / piece
            parts.append([rows.min(axis=1), rows.max(axis=1), rows.mean(axis=1), squares])
        low, high, mean, squares = np.concatenate(parts, axis=1, dtype=np.float64)
        if not np.isfinite(squares).all():
            raise NotFinite
    except NotFinite:
        raise InputError(f"{trace.source}: holds values that are not finite") from None
    firsts = range(0, len(low) * piece, piece)
    times_s = np.array([trace.times(at, at + 1)[0] for at in firsts])
    real = np.array([not trace.in_gaps(at, at + piece).any() for at in firsts])
    level = mean[real].mean() if piece < 4 and real.any() else mean
    ends = np.sort((np.array([low, high]) + reader.reference) * scale + offset, axis=0)
    rms = np.sqrt(np.maximum(squares - 2 * level * mean + level**2, 0)) * abs(scale)
    columns = np.array([times_s, *np.where(real, [*ends, rms], np.nan)])
    if trace.times_s is not None:  # it has no filler, so a blank column breaks the line
        breaks_s = np.unique([span[0] for span in [*trace.gaps_s, *silences(trace, PAUSE_S)]])
        blanks = [breaks_s, *np.full((3, len(breaks_s)), np.nan)]
        columns = np.insert(columns, times_s.searchsorted(breaks_s, "right"), blanks, axis=1)
    return Outline(*columns)


def draw_outline(axes: "Axes", columns: Outline, colour: str | None = None) -> None:
    (line,) = axes.plot(columns.times_s, columns.high, color=colour, linewidth=0.7)
    band = columns.times_s, columns.low, columns.high
    axes.fill_between(*band, color=line.get_color(), linewidth=0.7)
    axes.margins(x=0)


def plot(trace: Signal, ax: "Axes | None") -> "Axes":
    from matplotlib import pyplot
    from matplotlib.axes import Axes

    if not isinstance(ax, Axes | None):
        raise InputError(f"expected `ax=` as Matplotlib axes, and found {type(ax).__name__}")
    meta, columns = trace.meta, outline(trace)
    axes = ax or pyplot.subplots(figsize=(9, 3), layout="constrained")[1]
    draw_outline(axes, columns)
    axes.set_xlabel("Time, s")
    axes.set_ylabel(f"{meta.name}, {meta.unit or 'raw'}", parse_math=False)
    axes.set_title(f"{trace.source[-70:]} ({meta.origin})", parse_math=False)
    return axes
