"""`features`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import (
    EXISTING_PATH,
    OUTPUT_FILE,
    analysis_options,
    json_option,
    workers_options,
)
from tracecap.cli.output import echo_json
from tracecap.cli.reading import read_options

if TYPE_CHECKING:
    from tracecap.datasets.sources import ReadOptions
    from tracecap.parallel import Workers


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@click.option(
    "--set",
    "name",
    metavar="NAME",
    help="paper, mechanism or telemetry [default: paper, or telemetry for slow logs].",
)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The CSV file to write.")
@analysis_options
@read_options
@workers_options
@json_option
def features(
    paths: tuple[Path, ...],
    name: str | None,
    output: Path,
    analysis_rate_hz: float | None,
    window_s: float | None,
    read: "ReadOptions",
    workers: "Workers",
    as_json: bool,
) -> None:
    """Write a table of features, one row per window.

    Each waveform is analysed at its own rate; a band above its Nyquist limit is left empty.
    """
    from tracecap.datasets.sources import find_traces
    from tracecap.features.table import feature_rows, write_table

    rows = feature_rows(find_traces(paths, read), name, analysis_rate_hz, window_s, workers)
    write_table(output, rows)
    count, name = sum(len(row.windows) for row in rows), rows[0].analysis.feature_set
    if as_json:
        echo_json({"path": output, "feature_set": name, "traces": len(rows), "windows": count})
    else:
        click.echo(f"{output}: the {name} features of {count} windows from {len(rows)} traces")


COMMANDS = (features,)
