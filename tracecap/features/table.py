"""The feature table: one row per window."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.sources import TraceRef
from tracecap.features.analysis import Analysis, choose_analysis, is_telemetry_rate
from tracecap.features.cache import cached_extract
from tracecap.features.extract import WindowFeatures, require_signal
from tracecap.files import as_cell, atomic_path
from tracecap.parallel import Workers

_NUMBERS = ("rate_hz", "start_s", "end_s")
_ABOUT = ("label", "family", "workload", "strategy", "rig", "device", "run", "origin", "sensor")


class TraceRows(NamedTuple):
    ref: TraceRef
    analysis: Analysis
    windows: WindowFeatures

    @property
    def about(self) -> dict[str, str]:
        meta = self.ref.meta
        labels = {key: getattr(meta, key) or "" for key in _ABOUT}
        return {"path": str(self.ref.path), "channel": meta.name, **labels}


def feature_rows(
    refs: Sequence[TraceRef],
    name: str | None,
    rate_hz: float | None,
    window_s: float | None,
    workers: Workers,
) -> list[TraceRows]:
    """Waveforms keep their own rate and may be shorter than a window; logs share one analysis."""
    name = name or ("telemetry" if is_telemetry_rate(refs, rate_hz) else "paper")
    shared = choose_analysis(refs, name, rate_hz, window_s)
    tasks = [
        (ref, shared if shared.is_telemetry else choose_analysis([ref], name, rate_hz, window_s))
        for ref in refs
    ]
    return workers.map(_rows, tasks, "Features")


def _rows(task: tuple[TraceRef, Analysis]) -> TraceRows:
    return TraceRows(*task, require_signal(cached_extract(*task), task[0].source))


def as_array(rows: Sequence[TraceRows]) -> NDArray[Any]:
    """A structured array with the columns of the CSV."""
    names = rows[0].analysis.features.names
    counts = [len(row.windows) for row in rows]
    windows = WindowFeatures.join([row.windows for row in rows])
    about = np.array([list(row.about.values()) for row in rows], object).repeat(counts, axis=0)
    rates_hz = np.repeat([row.analysis.rate_hz for row in rows], counts)
    columns = [*about.T, rates_hz, windows.start_s, windows.end_s, *windows.values.T]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    # A spectrogram with dips has a column of each dip for every frame.
    names = tuple(
        f"{n}@{at - names.index(n)}" if n in repeated else n for at, n in enumerate(names)
    )
    header = [*rows[0].about, *_NUMBERS, *names]
    dtype = [(name, column.dtype) for name, column in zip(header, columns, strict=True)]
    return np.asarray(np.rec.fromarrays(columns, dtype))


def write_table(path: Path, rows: Sequence[TraceRows]) -> None:
    """An absent band is an empty cell."""
    names = rows[0].analysis.features.names
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*rows[0].about, *_NUMBERS, *names])
        for each in rows:
            windows = each.windows
            cells = [*map(as_cell, each.about.values()), f"{each.analysis.rate_hz:.10g}"]
            for row, values in enumerate(windows.values):
                bounds = (f"{times[row]:.10g}" for times in (windows.start_s, windows.end_s))
                numbers = ("" if math.isnan(value) else f"{value:.7g}" for value in values)
                writer.writerow([*cells, *bounds, *numbers])
