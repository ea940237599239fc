"""Files in and out."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.common import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FOLDER,
    POSITIVE,
    json_option,
    workers_options,
)
from tracecap.cli.data.labels import label_options
from tracecap.cli.output import echo_json, printable, report_error
from tracecap.cli.reading import all_read_options
from tracecap.errors import ExitCode

if TYPE_CHECKING:
    from tracecap.datasets.options import ReadOptions
    from tracecap.parallel import Workers


@click.command("import")
@click.argument("sources", metavar="[SRC]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=OUTPUT_FOLDER, required=True, metavar="CORPUS")
@click.option(
    "--manifest", type=EXISTING_FILE, metavar="CSV", help="Files and labels: path,label,family,..."
)
@click.option("--decimate-to", type=POSITIVE, metavar="HZ", help="Store at this lower rate.")
@all_read_options
@label_options
@workers_options
@json_option
def import_(
    sources: tuple[Path, ...],
    output: Path,
    manifest: Path | None,
    decimate_to: float | None,
    read: "ReadOptions",
    labels: dict[str, Any],
    workers: "Workers",
    as_json: bool,
) -> None:
    """Add scope files, telemetry logs or whole folders to a corpus.

    Formats are told by content. Running it again adds nothing twice. A bad file is reported and
    the others are imported. With both SRC and --manifest, a file that is listed takes its row.
    """
    from tracecap.datasets.importing.importer import import_entries, list_entries

    if not sources and manifest is None:
        raise click.UsageError("name files or folders to import, or pass --manifest")
    entries = list_entries(sources, manifest, read, labels)
    result = import_entries(entries, output, decimate_to_hz=decimate_to, workers=workers)
    for failure in result.failures:
        report_error(failure.message)
    new = sum(added.new for _, added in result.added)
    present = len(result.added) - new
    if as_json:
        traces = [{"source": source, **vars(added)} for source, added in result.added]
        failed = [{"path": each.path, "error": each.message} for each in result.failures]
        summary = {"corpus": output, "imported": new, "already_present": present}
        echo_json({**summary, "traces": traces, "failed": failed})
    else:
        click.echo(
            f"{output}: {new} imported, {present} already there, {len(result.failures)} failed"
        )
    if result.failures:
        raise click.exceptions.Exit(ExitCode.BAD_INPUT)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    metavar="PATH",
    help="FILE.csv, .npy, .sigmf or .sigmf-meta; for several traces, a folder.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "npy", "sigmf"]),
    help="[default: the output's suffix, or csv]",
)
@all_read_options
@json_option
def export(
    paths: tuple[Path, ...], output: Path, kind: str | None, read: "ReadOptions", as_json: bool
) -> None:
    """Write traces as CSV, .npy or SigMF, in their own unit.

    Origin and labels go with them, in FILE.tracecap.json or in the SigMF metadata.
    """
    from tracecap.datasets.export.writers import export_traces
    from tracecap.datasets.sources import find_traces

    written = export_traces(find_traces(paths, read), output, kind)
    if as_json:
        echo_json({"files": written})
    else:
        click.echo(printable("\n".join(map(str, written))))


COMMANDS = [import_, export]
