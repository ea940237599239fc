"""SigMF recordings of real samples: NAME.sigmf-meta with NAME.sigmf-data, or a .sigmf archive."""

import hashlib
import json
import re
import tarfile
from datetime import datetime
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.limits import MAX_DOCUMENT_BYTES, MAX_MARKS
from tracecap.datasets.text.stamps import parse_moment
from tracecap.trace import Phase

META_SUFFIX, DATA_SUFFIX = ".sigmf-meta", ".sigmf-data"
EXPORTED_KEY = "tracecap:export"


def recognises(source: ForeignFile) -> bool:
    """Samples have no signature, so they alone are known by their name."""
    described = source.head_text.lstrip().startswith("{") and '"core:' in source.head_text
    return described or _is_archive(source) or source.path.suffix == DATA_SUFFIX


def _is_archive(source: ForeignFile) -> bool:
    return source.head[257:262] == b"ustar" and b".sigmf-" in source.head


def read(source: ForeignFile) -> list[Channel]:
    document, data, at, size = _open(source)
    settings = document["global"]
    datatype = re.fullmatch(r"r([fiu])(8|16|32|64)(_[lb]e)?", settings["core:datatype"])
    if datatype is None:
        raise source.error(f"holds {settings['core:datatype']} samples; expected real, not IQ")
    order = ">" if datatype[3] == "_be" else "<"
    dtype = np.dtype(f"{order}{datatype[1]}{int(datatype[2]) // 8}")
    count = settings.get("core:num_channels", 1)
    rate_hz = settings.get("core:sample_rate")
    if digest := settings.get("core:sha512"):
        _verify(data, at, size, digest)
    captures = document.get("captures") or [{}]
    source.require_channels(count * len(captures))
    row_bytes, first_row = count * dtype.itemsize, settings.get("core:offset", 0)
    size -= settings.get("core:trailing_bytes", 0)
    size -= sum(capture.get("core:header_bytes", 0) for capture in captures)
    if size % row_bytes:
        raise data.error(f"is truncated: its {size} bytes are no whole number of samples")

    segments = _segments(captures, first_row, size // row_bytes, rate_hz)
    channels = []
    for number, (capture, first, end) in enumerate(segments, 1):
        at += capture.get("core:header_bytes", 0)
        for index in range(count):
            offset = at + first * row_bytes + index * dtype.itemsize
            channel = Channel(
                f"channel {index + 1}",
                data.samples(offset, dtype, end - first, row_bytes),
                interval_s=1 / rate_hz if rate_hz else None,
                start=_start(capture),
                segment=number if len(segments) > 1 else None,
                aliases=(str(index + 1),),
                exported=settings.get(EXPORTED_KEY),
            )
            if rate_hz:
                marks = document.get("annotations", [])
                channel.meta["phases"] = _phases(marks, first_row + first, end - first, rate_hz)
            channels.append(channel)
    return channels


def _open(source: ForeignFile) -> tuple[Any, ForeignFile, int, int]:
    """The metadata, and the file, offset and size of the samples."""
    if source.path.suffix == DATA_SUFFIX:
        document = source.companion(source.path.stem + META_SUFFIX).json()
        return document, source, 0, source.size_bytes
    if not _is_archive(source):
        document = source.json()
        name = document["global"].get("core:dataset", source.path.stem + DATA_SUFFIX)
        data = source.companion(Path(name).name)
        return document, data, 0, data.size_bytes
    try:
        with tarfile.open(source.local, "r:") as archive:
            members = list(islice(archive, 100))
    except tarfile.TarError as error:
        raise source.error(f"is a damaged or truncated archive ({error})") from error
    metas, datas = ([m for m in members if m.name.endswith(s)] for s in (META_SUFFIX, DATA_SUFFIX))
    if len(metas) != 1 or len(datas) != 1:
        raise source.error(f"holds {len(datas)} recordings; expected one, so unpack it with tar")
    text = source.read(metas[0].offset_data, min(metas[0].size, MAX_DOCUMENT_BYTES))
    return json.loads(text), source, datas[0].offset_data, datas[0].size


def _verify(data: ForeignFile, at: int, size: int, expected: str) -> None:
    data.require(at, size)
    digest = hashlib.sha512()
    for offset in range(at, at + size, 1 << 20):
        digest.update(data.read(offset, min(1 << 20, at + size - offset)))
    if digest.hexdigest() != expected.lower():
        raise data.error("is damaged or truncated: it does not match its SHA-512")


def _start(capture: dict[str, Any]) -> datetime | None:
    return parse_moment(capture["core:datetime"]) if capture.get("core:datetime") else None


def _segments(
    captures: list[dict[str, Any]], first_row: int, rows: int, rate_hz: float | None
) -> list[tuple[dict[str, Any], int, int]]:
    """The first and last rows of each capture. Those that provably follow on are joined."""

    def row(capture: dict[str, Any]) -> int:
        return int(max(capture.get("core:sample_start", 0) - first_row, 0))

    def follows(before: dict[str, Any], after: dict[str, Any]) -> bool:
        distance = row(after) - row(before)
        if after.get("core:header_bytes"):
            return False
        if "core:global_index" in before and "core:global_index" in after:
            return bool(after["core:global_index"] - before["core:global_index"] == distance)
        first, second = _start(before), _start(after)
        if not (first and second and rate_hz):
            return False
        return abs((second - first).total_seconds() - distance / rate_hz) < max(1 / rate_hz, 2e-6)

    leading = captures[:1] + [b for a, b in pairwise(captures) if not follows(a, b)]
    ends = [*map(row, leading[1:]), rows]
    return [(capture, row(capture), end) for capture, end in zip(leading, ends, strict=True)]


def _phases(marks: list[dict[str, Any]], first: int, rows: int, rate_hz: float) -> list[Phase]:
    return [
        Phase(
            name=mark["core:label"],
            start_s=start / rate_hz,
            end_s=min(start + mark.get("core:sample_count", rows), rows) / rate_hz,
        )
        for mark in marks[:MAX_MARKS]
        if mark.get("core:label") and 0 <= (start := mark["core:sample_start"] - first) < rows
    ]
