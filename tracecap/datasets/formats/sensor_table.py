"""Tables with a row for each sensor and time, such as `time,sensor,value`."""

from dataclasses import replace

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.channels.gpus import METRICS
from tracecap.datasets.text import power, titles
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.devices import find_columns
from tracecap.datasets.text.layout import Column, Table
from tracecap.datasets.text.plan import ColumnPlan, read_table
from tracecap.datasets.text.scope import value_columns
from tracecap.datasets.text.sensors import Sensors, find_sensors, naming_columns
from tracecap.errors import unknown_name

_VALUE_KEYS = ("value", "metric_value", "sensor_value", "reading", "val")


def recognises(table: Table) -> bool:
    return _sensors(table) is not None


def read(table: Table) -> list[Channel]:
    source, sensors = table.source, _sensors(table)
    assert sensors
    named = [column for column in sensors.columns.values() if column.title]
    readings = power.readings_of(table, list(filter(titles.is_power, named)), among=named)
    asked = [each for each in readings if each.column.is_called(source.options.channel)]
    readings = asked or [each for each in readings if not each.auxiliary]
    if not readings:
        known = [column.title for column in named]
        if source.options.channel:
            raise unknown_name("sensor", source.options.channel, known)
        raise source.error(
            f"mixes several metrics ({', '.join(known[:12])}), and none is named as power; "
            "pass `channel=...`"
        )
    splitter = find_columns(table)
    by_gpu = splitter or any(reading.gpu for reading in readings)
    plan = ColumnPlan(readings, find_clock(table), "telemetry" if by_gpu else "unknown")
    return read_table(table, replace(plan, splitter=splitter, sensors=sensors))


def _sensors(table: Table) -> Sensors | None:
    splitter = find_columns(table)
    of_gpus = splitter.texts if splitter else ()
    if not (naming := naming_columns(table, of_gpus)):
        return None
    numbers = [c for c in value_columns(table, find_clock(table)) if c not in (*naming, *of_gpus)]
    powers = list(filter(titles.is_power, numbers))
    chosen = [each.column for each in power.readings_of(table, powers) if not each.auxiliary]
    candidates = chosen or [c for c in numbers if c.key in _VALUE_KEYS] or numbers
    if len(candidates) != 1:
        if len(set(zip(*(column.cells for column in naming), strict=True))) < 2:
            return None
        raise table.source.error(
            f"has a row for each {naming[-1].title or naming[-1].position!r} and several columns "
            "of readings; keep one such column, or the rows of one sensor"
        )
    sensors = find_sensors(table, naming, values := candidates[0])
    named = [column for column in sensors.columns.values() if column.title]
    if len(named) < 2 and (powers or not any(map(titles.is_power, named))):
        return None
    columns = {name: _with_unit(each, values) for name, each in sensors.columns.items()}
    return replace(sensors, columns=columns)


def _with_unit(sensor: Column, values: Column) -> Column:
    """A sensor with no unit of its own has that of the column, which may also say "power"."""
    if sensor.unit is None and titles.is_power(values) and not titles.mentions_power(sensor):
        sensor = replace(sensor, name=f"{sensor.name} power")
    if sensor.key in METRICS and sensor.key.startswith(("dcgm", "power_draw")):
        return power.in_watts(sensor)
    # Where cells carry their units, the column's is only that of most sensors.
    return replace(sensor, unit=sensor.unit or values.unit)
