"""Rohde & Schwarz CSV: `in s,C1 in V`, or bare columns in NAME.Wfm.csv described by NAME.csv."""

import re

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.scope import read_scope
from tracecap.datasets.text.units import fold

PAYLOAD_SUFFIX = ".wfm.csv"


def recognises(table: Table) -> bool:
    titled = any(fold(column.title) == "in s" for column in table.columns)
    return titled or _header_name(table) is not None


def _header_name(table: Table) -> str | None:
    name = table.source.path.name
    return (
        name[: -len(PAYLOAD_SUFFIX)] + name[-4:] if name.lower().endswith(PAYLOAD_SUFFIX) else None
    )


def read(table: Table) -> list[Channel]:
    name = _header_name(table)
    if name is None or not table.source.path.with_name(name).is_file():
        return read_scope(table)
    settings = dict(re.findall(r"(?m)^(\w+):([^:\r\n]*)", table.source.companion(name).text()))
    if int(settings.get("InterleavedTraceCount", 1)) > 1:
        raise table.source.error("holds min/max pairs; export it as .bin, which `pairs=` can read")
    if int(settings.get("NumberOfAcquisitions", 1)) > 1:
        raise table.source.error("holds separate segments; export it as .bin, and pass `segment=`")
    interval_s = settings.get("SignalResolution") or settings.get("Resolution")
    return read_scope(table, interval_s=float(interval_s) if interval_s else None)
