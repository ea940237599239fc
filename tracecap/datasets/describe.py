"""What `info` says about a file or a corpus."""

from collections import Counter
from pathlib import Path
from typing import Any

from tracecap.datasets.options import ReadOptions
from tracecap.datasets.sources import TraceRef, list_traces, open_traces
from tracecap.datasets.statistics import levels
from tracecap.datasets.store.amendments import is_excluded, read_amendments
from tracecap.datasets.store.trace_file import is_trace_file, open_trace_file
from tracecap.errors import warn
from tracecap.trace import Trace

COUNTED = ("label", "family", "strategy", "rig", "origin", "sensor")


def describe_file(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Every channel's metadata and levels. A stored trace is checked against its hashes."""
    traces = open_traces(path, options)
    summary: dict[str, Any] = {"path": path, "kind": "trace"}
    if is_trace_file(path):
        file = open_trace_file(path)
        file.verify()
        history = read_amendments(file)
        summary |= {"format": "tracecap", "format_version": file.format_version}
        summary |= {"sha256": file.digest, "excluded": is_excluded(history), "amendments": history}
    else:
        summary["format"] = traces[0].meta.known.format
    summary["reading"] = traces[0].meta.known.model_dump()["reading"]
    return summary | {"channels": [_describe_channel(trace) for trace in traces]}


def _describe_channel(trace: Trace) -> dict[str, Any]:
    found = levels(trace)
    if found.min == found.max and not trace.meta.auxiliary:
        warn(f"{trace.source}: is constant, as from a probe that is not connected")
    return {
        "name": trace.meta.name,
        "column": trace.meta.known.column,
        "unit": trace.meta.unit,
        "samples": len(trace),
        "sample_rate_hz": trace.rate_hz,
        **found._asdict(),
        "duration_s": trace.duration_s,
        "evenly_sampled": trace.times_s is None,
        "dtype": trace.samples.dtype.name,
        **trace.meta.model_dump(mode="json", exclude={"rate_hz"}),
        "gpu_count": trace.meta.gpu_count,
    }


def describe_folder(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Counts by label and the like, from headers alone."""
    survey = list_traces([path], options)
    refs = survey.refs
    counts = {name: Counter(getattr(ref.meta, name) or "none" for ref in refs) for name in COUNTED}
    counts["gpu_count"] = Counter(str(ref.meta.gpu_count) for ref in refs)
    groups = sorted({name for ref in refs for name in ref.meta.groups})
    return {
        "path": path,
        "kind": "corpus",
        "traces": len(refs),
        "duration_s": sum(ref.duration_s for ref in refs),
        "min_rate_hz": min((ref.rate_hz for ref in refs), default=None),
        "max_rate_hz": max((ref.rate_hz for ref in refs), default=None),
        "counts": {name: dict(counter.most_common()) for name, counter in counts.items()},
        "groups": {
            name: dict(Counter(ref.meta.groups.get(name, "none") for ref in refs).most_common())
            for name in groups
        },
        "amended": [_history(ref) for ref in refs if ref.amendments],
        "excluded": [_history(ref) for ref in survey.excluded],
        "failed": [{"path": each.path, "error": each.message} for each in survey.failures],
    }


def _history(ref: TraceRef) -> dict[str, Any]:
    return {"path": ref.path, "amendments": ref.amendments}
