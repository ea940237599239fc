"""The feature table: one CSV row per window."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tracecap.datasets.sources import TraceRef
from tracecap.features.analysis import Analysis, choose_analysis, is_telemetry_rate
from tracecap.features.cache import cached_extract
from tracecap.features.extract import WindowFeatures, require_signal
from tracecap.files import as_cell, atomic_path
from tracecap.parallel import Workers

_ABOUT = ("label", "family", "workload", "strategy", "rig", "device", "run", "origin", "sensor")


class TraceRows(NamedTuple):
    ref: TraceRef
    analysis: Analysis
    windows: WindowFeatures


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


def write_table(path: Path, rows: Sequence[TraceRows]) -> None:
    """An absent band is an empty cell."""
    names = rows[0].analysis.features.names
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "channel", *_ABOUT, "rate_hz", "start_s", "end_s", *names])
        for ref, analysis, windows in rows:
            about = [ref.path, ref.meta.name, *(getattr(ref.meta, key) or "" for key in _ABOUT)]
            cells = [*(as_cell(str(text)) for text in about), f"{analysis.rate_hz:.10g}"]
            for row, values in enumerate(windows.values):
                bounds = (f"{times[row]:.10g}" for times in (windows.start_s, windows.end_s))
                numbers = ("" if math.isnan(value) else f"{value:.7g}" for value in values)
                writer.writerow([*cells, *bounds, *numbers])
