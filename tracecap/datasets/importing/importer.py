"""Importing a batch of files into a corpus. A bad file is reported, and stops nothing else."""

import errno
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tracecap.datasets.decimate import add_decimated
from tracecap.datasets.folders import files_under
from tracecap.datasets.foreign import stem
from tracecap.datasets.importing.manifest import ImportEntry, read_manifest
from tracecap.datasets.options import ReadOptions
from tracecap.datasets.sources import Failure, open_traces, require_choice
from tracecap.datasets.statistics import is_constant
from tracecap.datasets.store.amendments import is_excluded, read_amendments
from tracecap.datasets.store.corpus import Added, add_written, plain_name
from tracecap.datasets.store.listing import adding_many
from tracecap.datasets.store.trace_file import TraceWriter, is_trace_file, open_trace_file
from tracecap.errors import InputError, warn
from tracecap.files import is_disk_full
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.records import KnownSettings
from tracecap.trace import HealthFinding, Trace

_FLAT = HealthFinding(check="flat", severity="error", message="every sample has the same value")


@dataclass
class Imported:
    added: list[tuple[Path, Added, KnownSettings]] = field(default_factory=list)
    """Each capture's source, where it is stored, and how it was read."""
    failures: list[Failure] = field(default_factory=list)


def list_entries(
    sources: Sequence[Path], manifest: Path | None, options: ReadOptions, labels: dict[str, Any]
) -> list[ImportEntry]:
    """The manifest's rows, then whatever `sources` hold that it does not list."""
    entries = read_manifest(manifest, options, labels) if manifest else []
    listed = {entry.path.resolve() for entry in entries}
    for source in sources:
        paths = files_under(source) if manifest else [source]
        entries += [
            ImportEntry(path, options, labels)
            for path in paths
            if not listed & {path.resolve(), *path.resolve().parents}
            and not (manifest and path.resolve() == manifest.resolve())
        ]
    return entries


def import_entries(
    entries: Sequence[ImportEntry],
    corpus: Path,
    *,
    decimate_to_hz: float | None = None,
    workers: Workers = IN_PROCESS,
) -> Imported:
    result = Imported()
    files: list[ImportEntry] = []
    for entry in entries:
        try:
            files += _expanded(entry, corpus)
        except (InputError, OSError) as error:
            result.failures.append(Failure(entry.path, entry.problem or str(error)))
    one = partial(_import_file, corpus=corpus, decimate_to_hz=decimate_to_hz)
    with adding_many(corpus) if len(files) > 1 else nullcontext():
        outcomes = workers.map(one, files, "Importing")
    for outcome in outcomes:
        result.added += outcome.added
        result.failures += outcome.failures
    return result


def _expanded(entry: ImportEntry, corpus: Path) -> list[ImportEntry]:
    if entry.problem:
        raise InputError(entry.problem)
    paths = files_under(entry.path)
    if entry.path.is_dir() and entry.path.resolve() in corpus.resolve().parents:
        paths = [path for path in paths if corpus.resolve() not in path.resolve().parents]
    if not paths:
        raise InputError(f"{entry.path}: holds no files to import")
    return [replace(entry, path=path) for path in paths]


def _import_file(entry: ImportEntry, corpus: Path, decimate_to_hz: float | None) -> Imported:
    result = Imported()
    try:
        for name, traces in _captures(entry):
            with TraceWriter(corpus) as writer:
                channels = [
                    add_decimated(writer, trace, decimate_to_hz or trace.rate_hz)
                    for trace in traces
                ]
                decimated = len(channels[0]) < len(traces[0])
                originals = traces if decimated else ()
                added = add_written(corpus, writer, channels, name, originals=originals)
            result.added.append((entry.path, added, traces[0].meta.known))
    except (InputError, OSError) as error:
        if is_disk_full(error) or getattr(error, "errno", None) == errno.EROFS:
            raise
        result.failures.append(Failure.of(entry.path, error))
    return result


def _captures(entry: ImportEntry) -> list[tuple[str, list[Trace]]]:
    """What becomes each file of the corpus, with its name: a trace and its auxiliary channels."""
    path = entry.path
    traces = [_labelled(trace, entry.labels) for trace in open_traces(path, entry.options)]
    if is_trace_file(path):
        return _copied(path, traces)
    require_choice(path, traces, entry.options)
    primaries = [trace for trace in traces if not trace.meta.auxiliary]
    flat = [is_constant(trace) for trace in primaries]
    if primaries and all(flat):
        found = "one sample" if len(primaries[0]) == 1 else f"all {primaries[0].values(0, 1)[0]:g}"
        raise InputError(f"{path}: is constant ({found}); check the probe, or pass `channel=`")
    if any(t.meta.sensor == "telemetry" and _has_no_zone(t) for t in primaries):
        warn(
            "some logs are in local time, so their start is unknown; pass `timezone=` to audit them"
        )
    captures = []
    for trace, is_flat in zip(primaries, flat, strict=True):
        if is_flat:
            warn(f"{trace.source}: is constant, and is marked as flat")
            trace = trace.with_meta(health=(*trace.meta.health, _FLAT))
        beside = [each for each in traces if each.meta.auxiliary and _place(each) == _place(trace)]
        store = trace.meta.known.store
        name = f"{store}-{stem(path)}" if store else stem(path)
        captures.append(
            (f"{name}-{trace.meta.name}" if len(primaries) > 1 else name, [trace, *beside])
        )
    return captures


def _has_no_zone(trace: Trace) -> bool:
    return trace.meta.start is None and trace.meta.known.local_start is not None


def _place(trace: Trace) -> tuple[object, object]:
    return trace.meta.known.gpu, trace.meta.known.segment


def _copied(path: Path, traces: list[Trace]) -> list[tuple[str, list[Trace]]]:
    """A trace file from another corpus comes with its amendments applied, and on record."""
    file = open_trace_file(path)
    file.verify()
    history = read_amendments(file)
    if is_excluded(history):
        warn(f"{path}: is excluded, so it was not imported")
        return []
    if history:
        record = [amendment.model_dump(mode="json") for amendment in history]
        traces = [t.with_meta(settings={**t.meta.settings, "amendments": record}) for t in traces]
    return [(plain_name(path), traces)]


def _labelled(trace: Trace, labels: dict[str, Any]) -> Trace:
    origin = trace.meta.origin
    if origin != "measured" and labels.get("origin", origin) != origin:
        raise InputError(f"{trace.source}: is {origin}, and its origin cannot be changed")
    if labels.get("sensor") == "telemetry" and trace.meta.coupling == "unknown":
        labels = {"coupling": "dc", **labels}
    return trace.with_meta(**{**labels, "groups": trace.meta.groups | labels.get("groups", {})})
