"""Parquet, by the rules for a table's columns. It is read a batch of rows at a time."""

from functools import partial

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile

BATCH_ROWS = 1 << 15


def recognises(source: ForeignFile) -> bool:
    return source.head.startswith(b"PAR1")


def read(source: ForeignFile) -> list[Channel]:
    import pyarrow as pa
    import pyarrow.parquet

    from tracecap.datasets.formats.columns import read_columns
    from tracecap.datasets.formats.logs.flatten import names_power
    from tracecap.datasets.formats.logs.json_records import read_records

    try:
        with pyarrow.parquet.ParquetFile(source.local, buffer_size=1 << 20) as file:
            fields = [field for field in file.schema_arrow if "binary" not in str(field.type)]
            titles = [field.name for field in fields]
            batches = partial(file.iter_batches, BATCH_ROWS, columns=titles, use_threads=False)
            if not any(pa.types.is_nested(f.type) and names_power(str(f)) for f in fields):
                return read_columns(source, batches)
            records = (record for batch in batches() for record in batch.to_pylist())
            return read_records(source, ((record, None) for record in records))
    except (pa.ArrowException, OSError) as error:
        raise source.error(f"is a damaged or truncated Parquet file ({error})") from error
