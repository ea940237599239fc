"""Siglent CSV: `Source,CH1` over `Second,Volt`, with or without a list of settings."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.scope import number_in, read_scope, settings_of
from tracecap.datasets.text.units import fold


def recognises(table: Table) -> bool:
    source = table.find("source")
    length = settings_of(table).get("record_length", [])
    return bool(source and source.base_unit == "s") or "analog:" in fold("".join(length))


def read(table: Table) -> list[Channel]:
    settings = settings_of(table)

    def describe(column: Column) -> tuple[str, str]:
        def own(key: str) -> list[str]:
            place = max(column.index, 1)
            return "".join(settings.get(key, [])[place : place + 1]).split(":")

        name = column.name if table.find("source") else own("vertical_scale")[0]
        return name if name[:1].isalpha() else "", own("vertical_units")[-1][:1]

    rate_hz = number_in(table, settings.get("sample_rate"))
    interval_s = 1 / rate_hz if rate_hz else number_in(table, settings.get("sample_interval"))
    rows = number_in(table, settings.get("record_length"))
    return read_scope(table, describe, interval_s=interval_s, rows=rows)
