"""Numbers in cells: decimal commas, grouped digits, units and the spellings of "no value"."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecap.datasets.text.units import Unit, fold, parse_unit
from tracecap.errors import InputError
from tracecap.types import Doubles

ODD_SHARE, ODD_CELLS = 0.2, 5
"""More unreadable cells than both are a spelling that we don't know, and not stray damage."""

_MISSING = re.compile(
    r"|-+|\[?n/?a\]?|[+-]?nan|null|none|not supported|not available|unknown error|err!?|#.*[!?]"
    r"|#n/a|n/a \(.*\)|\[\w+ [a-z ]+\]"
)
_INFINITE = re.compile(r"[+-]?(inf|infinity|∞)")


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+|\d*"
    return re.compile(
        rf"(?=[+-]?[{point}]?\d)([+-]?(?:{whole})(?:[{point}]\d*)?(?:[eE][+-]?\d+)?)"
        r"\s*([^\W\d_]{1,12}(?:/s)?|%|°C)?",
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(fold(cell)) is not None


def split_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """The number in a cell and the unit after it, or None if it holds anything else."""
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    match = _NUMBER[decimal].fullmatch(cell)
    if match is None:
        if _INFINITE.fullmatch(cell.lower()):
            return -math.inf if cell.startswith("-") else math.inf, ""
        return None
    if match[2] in ("e", "E"):  # an exponent that was cut short
        return None
    digits = re.sub(r"[' ,]" if decimal == "." else r"[' .]", "", match[1])
    return float(digits.replace(",", ".")), match[2] or ""


def to_floats(cells: Any, decimal: str, unit: Unit | None) -> Doubles:
    """An Arrow column as numbers in `unit`. A cell that holds no such number becomes NaN."""
    if pa.types.is_string(cells.type) and decimal == ".":
        with suppress(pa.ArrowInvalid):
            cells = pc.ascii_trim_whitespace(cells).cast(pa.float64())
    if not pa.types.is_string(cells.type):
        return np.asarray(cells.to_numpy(zero_copy_only=False), dtype=np.float64)
    # Readings repeat, so each spelling is parsed once.
    coded = cells.dictionary_encode()
    spellings, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    values = np.array([_in_unit(cell, decimal, unit) for cell in spellings], dtype=np.float64)
    odd = [n for n in np.flatnonzero(np.isnan(values)) if not is_missing(spellings[n])]
    if odd and np.isin(rows, odd).sum() > max(ODD_SHARE * len(rows), ODD_CELLS):
        expected = f"a number in {unit.base}" if unit and unit.base else "a number"
        raise InputError(f"has many cells like {spellings[odd[0]][:40]!r}; expected {expected}")
    return np.asarray(values[rows], np.float64)


def _in_unit(cell: str, decimal: str, unit: Unit | None) -> float:
    value, suffix = split_number(cell, decimal) or (math.nan, "")
    if not suffix:
        return value
    written = parse_unit(suffix) or Unit(suffix)
    if unit is None or written.base != unit.base:
        return math.nan
    return value * (written.factor / unit.factor)
