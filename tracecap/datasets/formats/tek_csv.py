"""Tektronix CSV, with its settings above the table (MSO, MDO) or to its left (TDS, TBS, DPO)."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.channels.views import every_other
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.scope import number_in, read_scope, settings_of
from tracecap.datasets.text.units import fold

SIDE_COLUMNS = 4
"""In the older layout each channel's settings start this many columns before its samples."""


def recognises(table: Table) -> bool:
    return {"record_length", "sample_interval"} <= set(settings_of(table))


def read(table: Table) -> list[Channel]:
    settings = settings_of(table)
    beside = table.columns[0].kind == "blank"

    def setting(name: str, column: Column) -> str:
        row = settings.get(name, [])
        own = column.index - SIDE_COLUMNS + 1 if beside else column.index
        return next(filter(None, [*row[max(own, 1) : own + 1], *row[1:2]]), "")

    def describe(column: Column) -> tuple[str, str]:
        return column.name or setting("source", column), setting("vertical_units", column)

    if fold(setting("horizontal_units", table.columns[0])) == "hz":
        raise table.source.error("is a spectrum; expected a waveform over time")
    interval_s, rows = (
        number_in(table, settings[key]) for key in ("sample_interval", "record_length")
    )
    channels = read_scope(table, describe, interval_s=interval_s, rows=rows)
    point_format = setting("point_format", table.columns[0]) or setting("pt_fmt", table.columns[0])
    for channel in channels:
        channel.auxiliary = fold(channel.name).endswith("peak detect")
        if fold(point_format).startswith("env") and channel.paired is None:
            channel.samples, channel.paired = every_other(channel.samples)
            channel.interval_s = channel.interval_s and 2 * channel.interval_s
    return channels
