"""Labelled traces, reduced to their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.sources import TraceRef
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.features.cache import cached_extract
from tracecap.features.extract import (
    WindowFeatures,
    extract,
    require_signal,
    run_of,
    shows_label,
)
from tracecap.features.logger import Logger
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import LABELS, Label, Trace, TraceMeta
from tracecap.types import Doubles, Indices

ABSENT = -1.0
"""What a classifier sees for a band above the Nyquist limit. No share is negative."""


@dataclass(frozen=True)
class Example:
    source: str
    meta: TraceMeta
    rate_hz: float
    """The trace's own rate, before any decimation."""
    windows: WindowFeatures
    digest: str = ""
    """Of its trace file, or else of its features."""
    weight: float = 1.0
    logger: Logger | None = None
    """None for a waveform."""

    @property
    def label(self) -> Label:
        assert self.meta.label is not None
        return self.meta.label


def example_of(trace: Trace, analysis: Analysis) -> Example:
    """From a trace in memory. It has no windows if it is labelled training and shows none."""
    example = _example(trace.source, trace.meta, trace.rate_hz, extract(trace, analysis))
    return replace(example, logger=logger_of(trace, analysis))


def logger_of(trace: Trace, analysis: Analysis) -> Logger | None:
    return Logger.of(trace) if analysis.is_telemetry else None


def _load(analysis: Analysis, ref: TraceRef) -> Example:
    meta = ref.meta.updated(run=run_of(ref))
    example = _example(ref.source, meta, ref.rate_hz, cached_extract(ref, analysis), ref.digest)
    return replace(example, logger=logger_of(ref.open(verify=False), analysis))


def _example(
    source: str, meta: TraceMeta, rate_hz: float, windows: WindowFeatures, digest: str | None = None
) -> Example:
    require_signal(windows, source)
    windows = windows.select(shows_label(meta, windows))
    digest = digest or windows.digest()
    meta = meta.updated(phases=(), settings={}, run=meta.run or digest)
    return Example(source, meta, rate_hz, windows, digest)


def how_to_label(ref: TraceRef) -> str:
    if ref.held is not None:
        return "trace.with_meta(label='training', family=...)"
    return "a manifest at `tracecap import`, or with `tracecap relabel`"


def labelled(refs: Sequence[TraceRef]) -> list[TraceRef]:
    """The traces that have a label, each once."""
    unique = {(ref.digest or ref.path.resolve(), ref.index): ref for ref in refs}
    kept = [ref for ref in unique.values() if ref.meta.label]
    if not kept:
        raise InputError(
            f"{refs[0].source}: has no label, nor has any other trace given; "
            f"label them with {how_to_label(refs[0])}"
        )
    if len(kept) < len(unique):
        warn(f"left out {len(unique) - len(kept)} traces that have no label")
    return kept


def load_examples(
    refs: Sequence[TraceRef], analysis: Analysis, workers: Workers = IN_PROCESS
) -> list[Example]:
    examples = workers.map(partial(_load, analysis), refs, "Features")
    kept = [example for example in examples if len(example.windows)]
    if len(kept) < len(examples):
        warn(f"left out {len(examples) - len(kept)} training traces whose marks show no training")
    return kept


def classes_of(examples: Sequence[Example | TraceRef]) -> tuple[Label, ...]:
    """In alphabetical order, as scikit-learn has them."""
    return tuple(sorted({example.meta.label for example in examples if example.meta.label}))


def require_classes(examples: Sequence[Example | TraceRef], source: str) -> None:
    classes = classes_of(examples)
    if len(classes) < 2:
        raise InputError(
            f"{source}: holds only one class ({', '.join(classes) or 'none'}); "
            f"expected at least two of {', '.join(LABELS)}"
        )


def present(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(np.isnan(values), np.float32(ABSENT), values)


def stack(examples: Sequence[Example]) -> tuple[NDArray[np.float32], Indices]:
    """Every window's features, and the example that each belongs to."""
    values = np.concatenate([example.windows.values for example in examples])
    counts = [len(example.windows) for example in examples]
    return present(values), np.repeat(np.arange(len(examples)), counts)


def window_weights(examples: Sequence[Example], analysis: Analysis) -> Doubles:
    """In the order of `stack`. Each example's sum to 1."""
    weigh = analysis.features.window_weights
    return np.concatenate([weigh(example.windows.mean) for example in examples])


def pooled(rows: Doubles, examples: Sequence[Example], analysis: Analysis) -> Doubles:
    """From one row per window to one per example."""
    firsts = np.cumsum([0, *(len(example.windows) for example in examples[:-1])])
    return np.asarray(np.add.reduceat(rows * window_weights(examples, analysis)[:, None], firsts))
