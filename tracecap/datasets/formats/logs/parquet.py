"""Parquet, by the rules for a table's columns. It is read a batch of rows at a time."""

from collections.abc import Iterator
from typing import Any

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile

BATCH_ROWS = 1 << 15


def recognises(source: ForeignFile) -> bool:
    return source.head.startswith(b"PAR1")


def read(source: ForeignFile) -> list[Channel]:
    import pyarrow as pa
    import pyarrow.parquet

    from tracecap.datasets.formats.columns import read_columns
    from tracecap.datasets.formats.logs.json_records import read_records

    def batches() -> Iterator[Any]:
        return iter(file.iter_batches(BATCH_ROWS))

    try:
        with pyarrow.parquet.ParquetFile(source.local, buffer_size=1 << 20) as file:
            if not any(pa.types.is_nested(field.type) for field in file.schema_arrow):
                return read_columns(source, batches)
            lists = (batch.to_pylist(maps_as_pydicts="lossy") for batch in batches())
            return read_records(source, ((record, None) for each in lists for record in each))
    except (pa.ArrowException, OSError) as error:
        raise source.error(f"is a damaged or truncated Parquet file ({error})") from error
