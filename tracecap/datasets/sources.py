"""Finding the traces in whatever a user names: trace files, corpora and foreign files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracecap.datasets.store import open_trace_file
from tracecap.errors import InputError
from tracecap.trace import Trace, TraceMeta


@dataclass(frozen=True)
class ReadOptions:
    """What a foreign file may not say about itself."""

    rate_hz: float | None = None
    channel: str | None = None


@dataclass(frozen=True)
class TraceRef:
    """A small, picklable handle on one trace. Workers open it for themselves."""

    path: Path
    index: int
    meta: TraceMeta
    rate_hz: float
    duration_s: float
    digest: str | None
    """The trace file's digest; None for a foreign file."""

    def open(self, *, verify: bool = True) -> Trace:
        file = open_trace_file(self.path)
        if verify:
            file.verify(self.index)
        return file.trace(self.index)


def find_traces(paths: Sequence[Path], options: ReadOptions | None = None) -> list[TraceRef]:
    """The traces to analyse under `paths`, in order, less auxiliary and excluded ones."""
    refs = []
    for path in paths:
        files = sorted(path.rglob("*.h5")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: holds no traces; fill it with `tracecap import`")
        for file in map(open_trace_file, files):
            refs += [
                TraceRef(file.path, index, trace.meta, trace.rate_hz, trace.duration_s, file.digest)
                for index, trace in enumerate(file.traces)
                if not trace.meta.auxiliary
            ]
    return refs
