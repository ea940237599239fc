"""A nested record as the flat rows of a table."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tracecap.datasets.text.clocks import TIME_WORDS
from tracecap.datasets.text.units import words

Row = dict[str, Any]

_POWER = re.compile(r"(?i)power|pwr|watt|(?:^|[\W_])m?w\W?$")
_GPU_KEY = re.compile(r"(?i)(?:card|gpu|cuda|nvidia|device)?[ :_-]?(\d{1,4})|(GPU-[\da-f-]{8,})")
_NAMES_GPU = re.compile(r"(?i)(?:gpu|device|card)?[_. ]?(?:index|idx|id|uuid)|gpu|device|card")
# Keys that only group fields, and so say nothing of them.
_WRAPPERS = {"tags", "labels", "fields", "metrics", "data", "values", "attributes", "payload"}


def names_power(title: str) -> bool:
    return bool(_POWER.search(title))


def names_time(title: str) -> bool:
    return bool(TIME_WORDS & set(words(title)))


def rows_of(record: Mapping[str, Any]) -> Iterator[Row]:
    """One row, or one for each item of the lists in it that hold power, with the rest repeated.

    Nested keys are joined by dots. A list within a timed record is of GPUs; any other is of times.
    """
    if isinstance(titles := record.get("columns"), list) and isinstance(record.get("data"), list):
        yield from (dict(zip(map(str, titles), row, strict=False)) for row in record["data"])
        return
    row: Row = {}
    lists: dict[str, dict[Any, Any]] = {}
    _gather(record, "", row, lists)
    columns = {title: items for title, items in lists.items() if not _holds_records(items)}
    nested = {title: items for title, items in lists.items() if title not in columns}
    nested = {title: items for title, items in nested.items() if _holds_power(items)}
    nested = {title: items for title, items in nested.items() if "gpu" in title.lower()} or nested
    if powers := [items for title, items in columns.items() if names_power(title)]:
        keys = powers[0].keys()
        alike = {title: items for title, items in columns.items() if items.keys() == keys}
        nested = {"": {key: {title: each[key] for title, each in alike.items()} for key in keys}}
    if not nested:
        yield row
    timed = any(map(names_time, row))
    for title, items in nested.items():
        for key, item in items.items():
            for inner in rows_of(item) if isinstance(item, Mapping) else ():
                yield _joined(row, inner, title, key, timed=timed)


def _joined(row: Row, inner: Row, title: str, key: Any, *, timed: bool) -> Row:
    if part := re.search(r"(?i)cpu|core|socket|dram|psu|process", title):
        inner = {f"{part[0]} {k}" if names_power(k) else k: cell for k, cell in inner.items()}
    own_time = any(map(names_time, inner))
    outer = {k: cell for k, cell in row.items() if not (own_time and names_time(k))}
    if any(map(_NAMES_GPU.fullmatch, inner)):
        return {k: cell for k, cell in outer.items() if not _NAMES_GPU.fullmatch(k)} | inner
    if isinstance(key, str) and (named := _GPU_KEY.fullmatch(key)):
        # pandas keys each column by the row's number.
        if title or not own_time or not key.isdigit():
            outer |= {"gpu_index": int(named[1])} if named[1] else {"uuid": key}
    elif "gpu" in title.lower() or (timed and not own_time):
        outer["gpu_index"] = key
    return outer | inner


def _gather(record: Mapping[str, Any], prefix: str, row: Row, lists: dict[str, Any]) -> None:
    for key, value in record.items():
        title = prefix + key
        if isinstance(value, list):
            lists[title] = dict(enumerate(value))
        elif not isinstance(value, Mapping):
            row[title] = value
        elif value.keys() == {"value", "unit"}:
            row[title] = f"{value['value']} {value['unit']}"
        elif _GPU_KEY.fullmatch(key):
            lists.setdefault(prefix or "gpus", {})[key] = value
        elif value and all(map(_GPU_KEY.fullmatch, value)):
            lists[title] = value
        else:
            _gather(value, prefix if key.lower() in _WRAPPERS else f"{title}.", row, lists)


def _holds_records(items: Mapping[Any, Any]) -> bool:
    return any(isinstance(item, Mapping | list) for item in items.values())


def _holds_power(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(names_power(str(key)) or _holds_power(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_holds_power, value))
