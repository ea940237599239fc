"""Rigol CSV. Time is a column, or a row number with an Increment, or a tInc in the titles."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.clocks import NumberClock
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.scope import number_in, read_scope
from tracecap.datasets.text.units import Unit, fold

_INTERVAL = re.compile(r"(?i)tInc\s*=\s*([\d.]+(?:,\d+(?=e))?(?:e[+-]?\d+)?)")
_TITLE = re.compile(r"(?i)(CH\d) ?(?:[VAW]|\([VAW]\))?")


def recognises(table: Table) -> bool:
    named = any(_TITLE.fullmatch(column.title) for column in table.columns)
    timing = fold(table.columns[0].title) in ("x", "", "time(s)")
    counted = any("increment" in map(fold, row) for row in table.header_rows[-2:-1])
    return (timing and (named or counted)) or any(map(_INTERVAL.search, table.header))


def read(table: Table) -> list[Channel]:
    if stated := _INTERVAL.search("\n".join(table.header)):
        return read_scope(table, _describe, interval_s=float(stated[1].replace(",", ".")))
    titles, below = ([[], [], *table.header_rows])[-2:]
    places = {fold(title): place for place, title in enumerate(titles)}
    if "increment" not in places:
        return read_scope(table, _describe)
    interval_s = number_in(table, below, places["increment"])
    if not interval_s:
        raise table.source.error("has no number below Increment; expected the sample interval")
    clock = NumberClock(table.columns[0], Unit("s", interval_s))
    channels = read_scope(table, _describe, clock=clock)
    for channel in channels:
        channel.settings["t0_s"] += number_in(table, below, places.get("start", 0)) or 0.0
    return channels


def _describe(column: Column) -> tuple[str, str]:
    match = _TITLE.fullmatch(column.title)
    return (match[1], column.title[len(match[1]) :].strip(" ()")) if match else (column.name, "")
