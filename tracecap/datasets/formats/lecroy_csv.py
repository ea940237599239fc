"""Teledyne LeCroy text exports: `Time,Ampl`. In a sequence, time starts again in each segment."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.scope import number_in, read_scope, settings_of


def recognises(table: Table) -> bool:
    return table.find("ampl") is not None or "LECROY" in table.source.head_text[:16].upper()


def read(table: Table) -> list[Channel]:
    segments = settings_of(table).get("segments")
    return read_scope(table, rows=number_in(table, segments, 3))
