"""Tables with a row for each sensor and time. A sensor's name stands in for a column's title."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tracecap.datasets.limits import MAX_CHANNELS
from tracecap.datasets.text.blocks import Block, read_blocks
from tracecap.datasets.text.devices import groups_of, in_rounds, names_a_model
from tracecap.datasets.text.layout import TYPING_ROWS, Column, Table, column_from
from tracecap.datasets.text.numbers import is_missing
from tracecap.types import Indices

_NAME_KEYS = {"metric", "metric_name", "field", "field_name", "field_id", "variable", "rail"}
_NAME_KEYS |= {"sensor", "sensor_name", "sensor_id", "measurement", "component"}
_QUALIFYING_KEYS = {"", "name", "type", "sensor_type", "hardware", "hardware_name", "identifier"}

Name = tuple[str, ...]


@dataclass(frozen=True)
class Sensors:
    """`texts` name each row's sensor, and `columns` has the readings of each as a column."""

    texts: Sequence[Column]
    columns: dict[Name, Column]

    def split(self, block: Block, rows: Indices) -> Iterator[tuple[Column, Indices]]:
        for name, group in groups_of(block, self.texts, rows):
            yield self.columns[name], group


def naming_columns(table: Table, of_gpus: Sequence[Column]) -> list[Column]:
    """The columns that tell sensors apart: by their titles, or since rows take them in turn."""
    free = [column for column in table.columns if column not in of_gpus and column.key != "phase"]
    titled = [c for c in free if c.key in _NAME_KEYS and c.kind in ("text", "number")]
    titled = [c for c in titled if c.kind == "text" or c.key.endswith("id") or in_rounds(c.cells)]
    texts = [column for column in free if column.kind == "text"]
    # A column that only follows the GPU, as its model does, tells nothing more apart.
    gpus = len(set(zip(*(column.cells for column in of_gpus), strict=True))) or 1
    turning = [
        column
        for column in texts
        if in_rounds(column.cells)
        and not names_a_model(column)
        and len(set(zip(column.cells, *(each.cells for each in of_gpus), strict=True))) > gpus
    ]
    if not (naming := titled or turning[:1]):
        return []
    qualifying = [column for column in texts if column.key in _QUALIFYING_KEYS]
    return [column for column in table.columns if column in naming + qualifying]


def find_sensors(table: Table, naming: Sequence[Column], values: Column) -> Sensors:
    """The whole file is searched, since it may be sorted by sensor."""
    units = table.find("unit", "units")
    texts = [column for column in naming if column is not units] + ([units] if units else [])
    samples: dict[Name, list[str]] = {}
    for block in read_blocks(table, (), [*texts, values]):
        cells = block[values.index]
        for name, rows in groups_of(block, texts, np.arange(len(cells))):
            if name not in samples:
                table.source.require_channels(min(len(samples), MAX_CHANNELS) + 1, "sensors")
                samples[name] = [c.strip() for c in cells.take(rows[:TYPING_ROWS]).to_pylist()]
    columns = {}
    for name, sample in samples.items():
        title = " ".join(cell for cell in name[: -1 if units else None] if not is_missing(cell))
        if units and title and not is_missing(name[-1]):
            title += f" ({name[-1]})"
        columns[name] = column_from(values.index, title, "", "number", sample, values.decimal)
    return Sensors(texts, columns)
