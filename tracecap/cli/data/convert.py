"""Files in and out."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from tracecap.cli.data.amend import label_options
from tracecap.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FOLDER,
    POSITIVE,
    all_read_options,
    given,
    json_option,
    option,
    workers_options,
)
from tracecap.cli.output import echo_result, report_error
from tracecap.errors import ExitCode
from tracecap.words import count


@click.command("import")
@click.argument("sources", metavar="[SRC]...", nargs=-1, type=click.Path(path_type=Path))
@option("-o --output CORPUS", kind=OUTPUT_FOLDER, required=True)
@option("--manifest CSV", "Files and labels: path,label,family,...", EXISTING_FILE)
@option("--decimate-to decimate_to_hz HZ", "Store at this lower rate.", POSITIVE)
@all_read_options
@label_options
@workers_options
@json_option
def import_(as_json: bool, **arguments: Any) -> None:
    """Add scope files, telemetry logs or folders to a corpus.

    Formats are told by content. Running it again adds nothing twice. A bad file is reported and
    the others are imported. With both SRC and --manifest, a file that is listed takes its row.
    """
    from tracecap.api.data import import_traces

    result = import_traces(**given(arguments))
    for failure in result["failed"]:
        report_error(failure["error"])
    counts = f"{result['imported']} imported, {result['already_present']} already there"
    columns = Counter(each["column"] for each in result["traces"] if each["column"])
    taken = [f"{count(n, 'trace')} from the column {name!r}" for name, n in columns.items()]
    outcome = f"{result['corpus']}: {counts}, {len(result['failed'])} failed"
    echo_result(as_json, result, outcome, *taken)
    if result["failed"]:
        raise click.exceptions.Exit(ExitCode.BAD_INPUT)


@click.command()
@click.argument("traces", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
@option(
    "-o --output PATH",
    "FILE.csv, .npy, .sigmf or .sigmf-meta; for several traces, a folder.",
    click.Path(path_type=Path),
    required=True,
)
@option("--format", "[default: the output's suffix, or csv]", click.Choice(["csv", "npy", "sigmf"]))
@all_read_options
@json_option
def export(as_json: bool, **arguments: Any) -> None:
    """Write traces as CSV, .npy or SigMF, in their own unit.

    Origin and labels go with them, in FILE.tracecap.json or in the SigMF metadata.
    """
    from tracecap.api import data

    written = data.export(**given(arguments))
    echo_result(as_json, {"files": written}, *map(str, written))


COMMANDS = [import_, export]
