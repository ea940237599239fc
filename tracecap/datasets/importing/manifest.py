"""The manifest: a table that lists files, with their labels and whatever they do not state."""

import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tracecap.datasets.channels.foreign_file import ForeignFile
from tracecap.datasets.foreign import blaming
from tracecap.datasets.options import CHOICES, DateOrder, ReadOptions, choice, parse_zone
from tracecap.datasets.text.dialect import titled_rows
from tracecap.datasets.text.numbers import is_missing, split_number
from tracecap.datasets.text.stamps import find_date_order, parse_moment, split_stamp
from tracecap.datasets.text.units import fold
from tracecap.errors import InputError, warn

NAMES = ("family", "workload", "strategy", "rig", "run")
_SYNONYMS = {"file": "path", "filename": "path", "file_name": "path", "file_path": "path"}
_SYNONYMS |= {"rate": "rate_hz", "sample_rate": "rate_hz", "sample_rate_hz": "rate_hz"}
_SYNONYMS |= {"time_zone": "timezone", "start_time": "start", "class": "label"}
_RATE_FACTORS = {"": 1.0, "hz": 1.0, "s/s": 1.0, "khz": 1e3, "ks/s": 1e3, "mhz": 1e6, "ms/s": 1e6}


@dataclass(frozen=True)
class ImportEntry:
    """A file or folder to import. `problem` is set if its row of the manifest is not valid."""

    path: Path
    options: ReadOptions
    labels: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def read_manifest(path: Path, options: ReadOptions, labels: dict[str, Any]) -> list[ImportEntry]:
    """An entry for each row. `options` and `labels` hold where a cell is blank."""
    with blaming(path):
        text = ForeignFile(path, options).text()
        if (found := titled_rows(text, {"path"}, _title)) is None:
            raise InputError("has no `path` column; expected titles such as path,label,family")
        titles, rows, delimiter = found
        order = options.date_order
        if "start" in titles and "date_order" not in titles and order is None:
            cells = (dict(zip(titles, row, strict=False)).get("start", "") for _, row in rows)
            order = find_date_order(stamp.day for cell in cells if (stamp := split_stamp(cell)))
    entries = []
    spellings: dict[tuple[str, str], str] = {}
    for line, row in rows:
        cells_by_title = {
            title: spellings.setdefault((title, fold(cell)), cell) if title in _GROUPED else cell
            for title, cell in zip(titles, row, strict=False)
            if title and (cell if title == "path" else not is_missing(cell))
        }
        name = cells_by_title.pop("path", "")
        entry = ImportEntry(_resolve(path.parent, name), options, labels)
        try:
            if not name:
                raise InputError("names no file")
            if any(row[len(titles) :]):
                raise InputError(f"has {len(row)} cells, but there are {len(titles)} titles")
            if len(row) < len(titles) and line == len(text.splitlines()) and text[-1] not in "\r\n":
                raise InputError("is cut short")
            entries.append(_filled(entry, cells_by_title, order, delimiter))
        except InputError as error:
            entries.append(replace(entry, problem=f"{path}, line {line} ({name}): {error}"))
    if not entries:
        raise InputError(f"{path}: lists no files")
    if "label" not in titles and "label" not in labels:
        warn(f"{path}: has no `label` column, so its traces can't be used to fit a model")
    return entries


# Llama and llama must not land on opposite sides of a split.
_GROUPED = ("family", "workload", "strategy", "rig")


def _title(cell: str) -> str:
    title = "_".join(re.findall(r"\w+", fold(cell)))
    return _SYNONYMS.get(title, title)


def _resolve(folder: Path, name: str) -> Path:
    path = folder / name
    return folder / name.replace("\\", "/") if "\\" in name and not path.exists() else path


def _filled(
    entry: ImportEntry, cells: dict[str, str], order: DateOrder | None, delimiter: str
) -> ImportEntry:
    options: dict[str, Any] = {}
    labels = {**entry.labels, "groups": dict(entry.labels.get("groups", {}))}
    for title, cell in sorted(cells.items()):
        cell = " ".join(unicodedata.normalize("NFC", cell).split())
        value: Any = choice(title, cell) if title in CHOICES else cell
        if title in ("rate_hz", "amps_per_volt", "gpus", "gpu_count"):
            value = _positive(title, cell, delimiter)
            if title == "gpu_count" and not value.is_integer():
                raise InputError(f"gpu_count is {cell!r}; expected a whole number")
        elif title == "start":
            value = parse_moment(cell, options.get("date_order", order))
        elif title == "timezone":
            parse_zone(cell)
        if title in ReadOptions.__dataclass_fields__ and title not in NAMES:
            options[title] = int(value) if title in ("gpus", "gpu_count") else value
        elif title in NAMES or title in CHOICES:
            labels[title] = value
        else:
            labels["groups"][title] = value
    return replace(entry, options=replace(entry.options, **options), labels=labels)


def _positive(title: str, cell: str, delimiter: str) -> float:
    as_point, as_comma = split_number(cell, "."), split_number(cell, ",")
    if as_point and as_comma and as_point != as_comma and ("," in cell or delimiter == ";"):
        raise InputError(
            f"{title} {cell} could be {as_point[0]:g} or {as_comma[0]:g}; write it plainly"
        )
    number, suffix = as_point or as_comma or (math.nan, "")
    factors = _RATE_FACTORS if title == "rate_hz" else {"": 1.0}
    if suffix == "mHz" or not 0 < number * factors.get(suffix.lower(), math.nan) < math.inf:
        raise InputError(f"{title} is {cell!r}; expected a positive number")
    return number * factors[suffix.lower()]
