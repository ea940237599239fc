"""Finding the traces in whatever a user names: trace files, corpora and foreign files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracecap.datasets.folders import files_to_analyse
from tracecap.datasets.foreign import open_foreign
from tracecap.datasets.options import ReadOptions
from tracecap.datasets.store.amendments import Amendment, amended, is_excluded, read_amendments
from tracecap.datasets.store.trace_file import TraceFile, is_trace_file, open_trace_file
from tracecap.datasets.sums import sum_of
from tracecap.errors import InputError, unknown_name, warn
from tracecap.files import is_disk_full
from tracecap.signals.summing import SUM
from tracecap.trace import Trace, TraceMeta

__all__ = ["Failure", "Listing", "ReadOptions", "TraceRef"]
__all__ += ["find_traces", "list_traces", "open_traces", "summed_files"]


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
    source: str = ""
    amendments: tuple[Amendment, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    held: Trace | None = None
    """The trace itself, if it was given as one. With no `digest`, `path` is only its name."""

    def open(self, *, verify: bool = True) -> Trace:
        if self.held is not None and self.digest is None:
            return replace(self.held, meta=self.meta)
        if self.digest is None:
            trace = _foreign(self.path, self.options, reuse=True)[self.index]
            return replace(trace, meta=self.meta)
        file = self._file()
        if verify:
            file.verify(self.index)
        return replace(file.trace(self.index), meta=self.meta)

    @contextmanager
    def verifying(self) -> Iterator[Trace]:
        """As `open`, but stored samples are hashed as they are read, and refused on leaving."""
        if self.digest is None:
            yield self.open()
            return
        with self._file().verifying(self.index) as trace:
            yield replace(trace, meta=self.meta)

    def _file(self) -> TraceFile:
        file = open_trace_file(self.path)
        if file.digest != self.digest:
            raise InputError(f"{self.path}: was replaced while it was being read; run again")
        return file


@dataclass(frozen=True)
class Failure:
    """A file that could not be read. The message names it."""

    path: Path
    message: str

    @classmethod
    def of(cls, path: Path, error: InputError | OSError) -> "Failure":
        if is_disk_full(error):  # no fault of this file's, so it must not be passed over
            raise error
        if isinstance(error, OSError):
            return cls(path, f"{path}: {error.strerror or error}")
        return cls(path, str(error) if str(path) in str(error) else f"{path}: {error}")


@dataclass
class Listing:
    refs: list[TraceRef] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    excluded: list[TraceRef] = field(default_factory=list)


def find_traces(
    paths: Sequence[Path | Trace], options: ReadOptions | None = None
) -> list[TraceRef]:
    """The traces to analyse under `paths`, in order, less auxiliary and excluded ones."""
    listing = list_traces(paths, options, stop_at_failure=True)
    if listing.failures:
        raise InputError(listing.failures[0].message)
    if listing.excluded and not listing.refs:
        raise InputError(
            f"{listing.excluded[0].path}: is excluded, and no other trace is left; "
            "`tracecap exclude` with `undo=True` takes it back"
        )
    if listing.excluded:
        warn(f"left out {len(listing.excluded)} excluded traces; `tracecap info` gives the reasons")
    return listing.refs


def list_traces(
    paths: Sequence[Path | Trace],
    options: ReadOptions | None = None,
    *,
    stop_at_failure: bool = False,
) -> Listing:
    """As `find_traces`, but a file that cannot be read is listed, and stops nothing else."""
    listing, options = Listing(), options or ReadOptions()
    for index, path in enumerate(paths):
        if isinstance(path, Trace):
            listing.refs.append(_held(path, index, options))
            continue
        try:
            files = files_to_analyse(path)
            if not files:
                raise InputError(f"{path}: holds no traces; fill it with `tracecap import`")
        except InputError as error:
            files = []
            listing.failures.append(Failure.of(path, error))
        for file in files:
            if stop_at_failure and listing.failures:
                return listing
            try:
                for ref in _refs(file, options):
                    (listing.excluded if is_excluded(ref.amendments) else listing.refs).append(ref)
            except (InputError, OSError) as error:
                listing.failures.append(Failure.of(file, error))
    if options.sums:
        runs, listing.refs = _recorded_together(listing.refs), []
        for refs in runs:
            try:
                listing.refs.append(_summed(refs, options))
            except InputError as error:
                listing.failures.append(Failure.of(refs[0].path, error))
    return listing


def summed_files(files: Sequence[Path]) -> list[list[Path]]:
    """The stored files that `channel='sum'` adds up, for each sum."""
    stored = list_traces([file for file in files if file.suffix == ".h5"])
    runs = _recorded_together([ref for ref in stored.refs if ref.digest])
    return [list(dict.fromkeys(ref.path for ref in refs)) for refs in runs]


def _recorded_together(refs: Sequence[TraceRef]) -> list[list[TraceRef]]:
    """`import` stores each GPU of a log in a file of its own, and their run ties them together."""
    runs: dict[object, list[TraceRef]] = {}
    for at, ref in enumerate(refs):
        key: object = ref.meta.known.segment, ref.meta.run or ref.digest
        runs.setdefault(key if ref.digest or ref.held is not None else at, []).append(ref)
    return list(runs.values())


def _summed(refs: Sequence[TraceRef], options: ReadOptions) -> TraceRef:
    first = refs[0]
    is_foreign = first.digest is None and first.held is None  # and so summed as it was read
    if len(refs) == 1 and (is_foreign or first.meta.name.lower() == SUM):
        return first
    name = first.path.with_name(Path(first.meta.known.source_file or first.path).name)
    total = sum_of([ref.open() for ref in refs], name, options)
    if len(refs) == 1:
        return replace(first, meta=total.meta)
    history = tuple(each for ref in refs for each in ref.amendments)
    about = (total.meta, total.rate_hz, total.duration_s, None, total.source, history)
    return TraceRef(first.path, 0, *about, held=total)


def open_traces(path: Path, options: ReadOptions | None = None) -> list[Trace]:
    """Every channel of one file of any format, or those that `options.channel` names."""
    options = options or ReadOptions()
    if not _is_stored(path):
        return open_foreign(path, options)
    file = open_trace_file(path)
    traces = list(_stored(file, read_amendments(file), options).values())
    return [sum_of(traces, path, options)] if options.sums else traces


def require_choice(path: Path, traces: Sequence[Trace], options: ReadOptions) -> None:
    """Refuse a foreign file in which more than one channel could be a GPU's power."""
    rivals: dict[object, list[str]] = {}
    for meta in (trace.meta for trace in traces if not trace.meta.auxiliary):
        known = meta.known
        rivals.setdefault((known.gpu, known.segment), []).append(known.metric or meta.name)
    if not rivals and not traces[0].meta.known.store:
        raise InputError(f"{path}: has only logic or auxiliary channels; pass `channel=...`")
    names = max(rivals.values(), key=len, default=[])
    if len(names) > 1 and options.channel is None:
        raise InputError(
            f"{path}: has {len(names)} channels that could be the power trace "
            f"({', '.join(names[:12])}); pass `channel=...`, or `channel='all'` for a trace of each"
        )


def _is_stored(path: Path) -> bool:
    return path.is_file() and is_trace_file(path)


def _held(trace: Trace, position: int, options: ReadOptions) -> TraceRef:
    """One that came from a trace file stays in that file's run, even once cut or resampled."""
    if trace.source == Trace.source:  # unnamed traces must not pass for one run
        trace = replace(trace, source=f"{trace.source} {position + 1}")
    path = Path(re.sub(r"(?<=\.h5) \[.*\]$", "", trace.source))
    meta, index, digest = _supplied(trace.meta, options), position, None
    if _is_stored(path):
        file = open_trace_file(path)
        if (found := file.index_of(trace)) is None:
            meta = meta.updated(run=meta.run or file.digest)
        else:
            index, digest = found, file.digest
    about = (meta, trace.rate_hz, trace.duration_s, digest, trace.source)
    return TraceRef(path, index, *about, held=trace)


def _refs(path: Path, options: ReadOptions) -> list[TraceRef]:
    digest = None
    history: tuple[Amendment, ...] = ()
    if _is_stored(path):
        file = open_trace_file(path)
        digest, history = file.digest, read_amendments(file)
        traces = _stored(file, history, options)
    else:
        traces = dict(enumerate(_foreign(path, options, reuse=False)))
        require_choice(path, list(traces.values()), options)
    return [
        TraceRef(path, index, t.meta, t.rate_hz, t.duration_s, digest, t.source, history, options)
        for index, t in traces.items()
        if not t.meta.auxiliary
    ]


def _stored(
    file: TraceFile, history: Sequence[Amendment], options: ReadOptions
) -> dict[int, Trace]:
    traces = {
        index: replace(trace, meta=_supplied(amended(trace.meta, history, trace.source), options))
        for index, trace in enumerate(file.traces)
    }
    wanted = (options.channel or "all").lower()
    if wanted == "all" or len(traces) == 1:
        return traces
    named = {
        index: trace.with_meta(auxiliary=False)
        for index, trace in traces.items()
        if trace.meta.name.lower() == wanted
    }
    if not named and options.sums:
        return traces
    if not named:
        error = unknown_name("channel", wanted, (trace.meta.name for trace in traces.values()))
        raise InputError(f"{file.path}: {error}")
    return named


def _supplied(meta: TraceMeta, options: ReadOptions) -> TraceMeta:
    """The user may fill in what a stored trace does not say, but not replace what it does."""
    if options.rig and not meta.rig:
        meta = meta.updated(rig=options.rig)
    if options.gpu_count and meta.gpu_count == 1:
        meta = meta.updated(gpu_count=options.gpu_count)
    for name in ("rig", "gpu_count"):
        if getattr(options, name) not in (None, kept := getattr(meta, name)):
            warn(f"`{name}=` was not applied to traces that say {kept}; `tracecap relabel` them")
    if options.device and not meta.device:
        meta = meta.updated(device=options.device)
    if meta.start is None and options.start:
        return meta.updated(start=options.start_utc)
    if meta.start is None and options.zone and (local := meta.known.local_start):
        return meta.updated(start=local.replace(tzinfo=options.zone))
    return meta


# The GPUs of one log are opened in a row, so the last foreign file is kept, and parsed only once.
_latest: dict[object, list[Trace]] = {}


def _foreign(path: Path, options: ReadOptions, *, reuse: bool) -> list[Trace]:
    status = path.stat() if path.is_file() else None
    key = (path.absolute(), options, status and (status.st_size, status.st_ctime_ns))
    if reuse and (traces := _latest.get(key)):
        return traces
    _latest.clear()
    traces = _latest[key] = open_foreign(path, options)
    return traces
