"""Keysight CSV: `x-axis,1,2` from InfiniiVision, or a list of settings from Infiniium."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.scope import number_in, read_scope, settings_of


def recognises(table: Table) -> bool:
    return table.find("x_axis") is not None or "xinc" in settings_of(table)


def read(table: Table) -> list[Channel]:
    settings = settings_of(table)

    def describe(column: Column) -> tuple[str, str]:
        if "xinc" not in settings:
            return column.name, ""
        place = max(column.index, 1)
        name, unit = ("".join(settings.get(key, [])[place : place + 1]) for key in ("", "yunits"))
        return name, unit

    interval_s, rows = (number_in(table, settings.get(key)) for key in ("xinc", "points"))
    return read_scope(table, describe, interval_s=interval_s, rows=rows)
