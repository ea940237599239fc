"""Choosing the stored traces that an amendment is for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracecap.datasets.folders import files_to_analyse
from tracecap.datasets.options import ReadOptions
from tracecap.datasets.store.amendments import current_meta
from tracecap.datasets.store.trace_file import TraceFile, is_trace_file, open_trace_file
from tracecap.datasets.text.stamps import parse_moment
from tracecap.errors import InputError, unknown_name
from tracecap.trace import TraceMeta

_FIELDS = ("label", "family", "workload", "strategy", "rig", "run", "device", "sensor", "origin")


def select_files(paths: Sequence[Path], conditions: Sequence[str]) -> list[TraceFile]:
    """The trace files under `paths`, excluded or not, that meet every FIELD=VALUE."""
    files = []
    for path in (file for each in paths for file in files_to_analyse(each)):
        if not is_trace_file(path):
            raise InputError(f"{path}: is not a stored trace; `tracecap import` it first")
        files.append(open_trace_file(path))
    fields = [_fields(current_meta(file)) for file in files]
    kept = list(range(len(files)))
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition}: expected FIELD=VALUE")
        if fields and not any(name in each for each in fields):
            raise unknown_name("field", name, {known for each in fields for known in each})
        kept = [index for index in kept if fields[index].get(name, "") == value]
    if not kept:
        wanted = f" with {' and '.join(conditions)}" if conditions else ""
        raise InputError(f"{', '.join(map(str, paths))}: holds no trace{wanted}")
    return [files[index] for index in kept]


def _fields(meta: TraceMeta) -> dict[str, str]:
    own = {name: getattr(meta, name) or "" for name in _FIELDS}
    return {**meta.groups, "source_file": meta.known.source_file or "", **own}


def new_start(file: TraceFile, start: str | None, timezone: str | None) -> dict[str, Any]:
    """The change that --start and --timezone ask for. A zone alone places the log's local time."""
    if start is None and timezone is None:
        return {}
    if start == "":
        return {"start": None}
    local = current_meta(file).known.local_start
    if start is None and not local:
        raise InputError(f"{file.path}: has no local time for --timezone to place; pass --start")
    moment = parse_moment(start) if start else local
    return {"start": ReadOptions(start=moment, timezone=timezone).start_utc}
