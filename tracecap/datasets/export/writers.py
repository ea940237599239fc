"""Writing a trace as CSV, .npy or SigMF, a block at a time, in its own unit."""

import hashlib
import json
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from tracecap.datasets.channels.spool import Scratch, ScratchArray
from tracecap.datasets.exported import Description, description_path
from tracecap.datasets.foreign import stem
from tracecap.datasets.formats.sigmf import DATA_SUFFIX, EXPORTED_KEY, META_SUFFIX
from tracecap.datasets.sources import TraceRef
from tracecap.datasets.statistics import finite_blocks
from tracecap.errors import InputError, warn
from tracecap.files import atomic_path, note_input, partial_in, refuse_loss, write_text
from tracecap.trace import BLOCK_SAMPLES, Trace

SIGMF_VERSION = "1.2.0"
MAX_HOLD_GROWTH = 100

_KINDS = {
    ".csv": "csv",
    ".npy": "npy",
    ".sigmf": "sigmf",
    META_SUFFIX: "sigmf",
    DATA_SUFFIX: "sigmf",
}


def export_traces(refs: Sequence[TraceRef], output: Path, kind: str | None) -> list[Path]:
    """Write one trace to a file, or any number to a folder. Returns the files to open them by."""
    named = _KINDS.get(output.suffix.lower())
    if named and kind not in (None, named):
        raise InputError(f"{output}: is named as {named}, but `format=` is {kind}")
    if named and len(refs) > 1:
        raise InputError(
            f"found {len(refs)} traces, but {output} holds one; "
            "name a folder for `output=`, or choose one with `channel=`"
        )
    if output.suffix and not (named or kind or output.is_dir()):
        raise InputError(f"{output}: expected a folder, or a name ending {', '.join(_KINDS)}")
    kind = kind or named or "csv"
    targets = [output] if named else [output / f"{name}.{kind}" for name in _names(refs)]
    for ref in refs:
        note_input(ref.path)
    for target in targets:
        is_pair = target.suffix.lower() in (DATA_SUFFIX, META_SUFFIX)
        for path in map(target.with_suffix, (DATA_SUFFIX, META_SUFFIX)) if is_pair else [target]:
            refuse_loss(path)
    written = []
    for ref, target in zip(refs, targets, strict=True):
        trace = ref.open()
        if trace.meta.gaps and kind != "csv":
            warn(f"{trace.source}: has gaps, which only the metadata beside the samples marks")
        written.append(WRITERS[kind](trace, target))
    return written


def _names(refs: Sequence[TraceRef]) -> list[str]:
    """After each source file, with the channel or a number added where that is not enough."""
    shared = Counter(ref.path for ref in refs)
    seen: Counter[str] = Counter()
    names = []
    for ref in refs:
        name = stem(ref.path) + (f"-{ref.meta.name}" if shared[ref.path] > 1 else "")
        name = re.sub(r"[^\w.+]+", "-", name).strip("-.")[:120]
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}~{seen[name]}")
    return names


def _dtype(trace: Trace) -> np.dtype[Any]:
    """Single precision where that loses nothing that the instrument measured."""
    return np.dtype("<f8") if trace.samples.dtype.itemsize > 4 else np.dtype("<f4")


def _blocks(trace: Trace) -> Iterator[tuple[int, NDArray[Any]]]:
    for start, block in finite_blocks(trace):
        values = block.astype(np.float64) * trace.meta.scale + trace.meta.offset
        yield start, values.astype(_dtype(trace))


def _describe(trace: Trace) -> Description:
    return Description(samples=len(trace), meta=trace.meta.updated(scale=1.0, offset=0.0))


def _write_description(trace: Trace, path: Path) -> None:
    write_text(description_path(path), _describe(trace).model_dump_json(indent=2) + "\n")


def _write_csv(trace: Trace, path: Path) -> Path:
    import pyarrow as pa
    import pyarrow.csv

    title = {"W": "power_w", "A": "current_a", "V": "voltage_v"}.get(trace.meta.unit, "value")
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(f"time_s,{title}\n".encode())
        for start, values in _blocks(trace):
            stop = start + len(values)
            columns = [trace.times(start, stop), pa.array(values, mask=trace.in_gaps(start, stop))]
            table = pa.table(columns, names=["time_s", title])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
        _write_description(trace, path)
    return path


def _write_npy(trace: Trace, path: Path) -> Path:
    """One row of values; for an uneven trace, two columns: time in seconds, and value."""
    even = trace.times_s is None
    shape, dtype = ((len(trace),), _dtype(trace).str) if even else ((len(trace), 2), "<f8")
    with atomic_path(path) as partial, partial.open("wb") as file:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(file, header)
        for start, values in _blocks(trace):
            if not even:
                values = np.column_stack([trace.times(start, start + len(values)), values])
            file.write(values.data)
        _write_description(trace, path)
    return path


def _write_sigmf(trace: Trace, path: Path) -> Path:
    """An archive if `path` ends in .sigmf, and otherwise the pair of files that one holds."""
    if path.suffix.lower() != ".sigmf":
        return _write_sigmf_pair(trace, path)
    with atomic_path(path) as partial, partial_in(path.parent, folder_mode=0o700) as folder:
        _write_sigmf_pair(trace, folder / path.name)
        with tarfile.open(partial, "w", format=tarfile.PAX_FORMAT) as archive:
            archive.add(folder, arcname=path.stem)
    return path


def _write_sigmf_pair(trace: Trace, path: Path) -> Path:
    if trace.times_s is not None:
        warn(f"{trace.source}: SigMF has no timestamps, so each reading is held until the next")
        trace = _held(trace)
    name = path.stem
    digest = hashlib.sha512()
    with atomic_path(path.with_name(name + DATA_SUFFIX)) as partial, partial.open("wb") as file:
        for _, values in _blocks(trace):
            file.write(values.data)
            digest.update(values.data)
    meta, rate_hz = trace.meta, trace.rate_hz
    spans = [(phase, phase.name) for phase in meta.phases] + [(gap, "gap") for gap in meta.gaps]
    marks = sorted(
        (max(round(span.start_s * rate_hz), 0), min(round(span.end_s * rate_hz), len(trace)), label)
        for span, label in spans
    )
    started = {"core:datetime": f"{meta.start:%Y-%m-%dT%H:%M:%S.%fZ}"} if meta.start else {}
    document = {
        "global": {
            "core:datatype": f"rf{8 * _dtype(trace).itemsize}_le",
            "core:sample_rate": rate_hz,
            "core:version": SIGMF_VERSION,
            "core:sha512": digest.hexdigest(),
            "core:recorder": "tracecap",
            "core:description": f"{meta.name} in {meta.unit or 'unknown units'}, {meta.origin}",
            "core:extensions": [{"name": "tracecap", "version": "1.0.0", "optional": True}],
            EXPORTED_KEY: _describe(trace).model_dump(mode="json"),
        },
        "captures": [{"core:sample_start": 0, **started}],
        "annotations": [
            {"core:sample_start": first, "core:sample_count": end - first, "core:label": label}
            for first, end, label in marks
            if end > first
        ],
    }
    write_text(path.with_name(name + META_SUFFIX), json.dumps(document, indent=2) + "\n")
    return path.with_name(name + META_SUFFIX)


def _held(trace: Trace) -> Trace:
    """An uneven trace at its typical rate, each sample being the last reading before it."""
    if trace.duration_s * trace.rate_hz > MAX_HOLD_GROWTH * len(trace):
        raise InputError(f"{trace.source}: is mostly gaps; export it as CSV, which keeps its times")
    held = ScratchArray(Scratch(), trace.samples.dtype)
    for start in range(0, len(trace), BLOCK_SAMPLES):
        stop = start + BLOCK_SAMPLES
        rows = np.round(trace.times(start, stop + 1) * trace.rate_hz, 6)
        end = int(np.ceil(rows[-1])) if stop < len(trace) else int(rows[-1]) + 1
        samples = trace.samples[start:stop]
        for first in range(len(held), end, BLOCK_SAMPLES):
            wanted = np.arange(first, min(first + BLOCK_SAMPLES, end))
            held.append(samples[np.maximum(np.searchsorted(rows, wanted, "right") - 1, 0)])
    return replace(
        trace, samples=held, times_s=None, meta=trace.meta.updated(rate_hz=trace.rate_hz)
    )


WRITERS: dict[str, Callable[[Trace, Path], Path]] = {
    "csv": _write_csv,
    "npy": _write_npy,
    "sigmf": _write_sigmf,
}
