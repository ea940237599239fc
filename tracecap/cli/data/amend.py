"""Changing what a corpus says about its traces, on record, without touching their samples."""

from pathlib import Path
from typing import Any

import click

from tracecap.cli.common import EXISTING_PATH, json_option
from tracecap.cli.data.labels import label_options
from tracecap.cli.output import echo_json, printable

_paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
_where = click.option(
    "--where",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Only the traces with this label, family, device, group and so on.",
)
_reason = click.option("--reason", default="", metavar="TEXT", help="Why, for the record.")


@click.command()
@_paths
@label_options
@click.option("--device", metavar="NAME", help="The GPU.")
@click.option("--start", metavar="TIME", help="When it began, as 2026-03-01T14:00:00Z.")
@click.option("--timezone", metavar="ZONE", help="Of --start, or else of the log's own local time.")
@_where
@_reason
@json_option
def relabel(
    paths: tuple[Path, ...],
    labels: dict[str, Any],
    device: str | None,
    start: str | None,
    timezone: str | None,
    where: tuple[str, ...],
    reason: str,
    as_json: bool,
) -> None:
    """Change the labels of stored traces. An empty value clears one.

    The trace file is not touched. The change, with its time, user and reason, is kept beside it.
    """
    from tracecap.datasets.selection import new_start, select_files
    from tracecap.datasets.store.amendments import amend

    if device is not None:
        labels["device"] = device or None
    if not labels and start is None and timezone is None:
        raise click.UsageError("name something to change, such as --label training")
    files = select_files(paths, where)
    changes = [{**labels, **new_start(file, start, timezone)} for file in files]
    done = [f.path for f, each in zip(files, changes, strict=True) if amend(f, each, reason)]
    _report("relabelled", done, len(files), as_json)


@click.command()
@_paths
@click.option("--undo", is_flag=True, help="Take excluded traces back in.")
@_where
@_reason
@json_option
def exclude(
    paths: tuple[Path, ...], undo: bool, where: tuple[str, ...], reason: str, as_json: bool
) -> None:
    """Leave stored traces out of fitting, evaluation and audits.

    Nothing is deleted. The exclusion, with its time, user and reason, is kept beside the trace.
    """
    from tracecap.datasets.selection import select_files
    from tracecap.datasets.store.amendments import amend

    if not undo and not where and any(path.is_dir() for path in paths):
        raise click.UsageError("that would exclude a whole corpus; name files, or pass --where")
    files = select_files(paths, where)
    done = [file.path for file in files if amend(file, {}, reason, excluded=not undo)]
    _report("taken back in" if undo else "excluded", done, len(files), as_json)


def _report(verb: str, changed: list[Path], selected: int, as_json: bool) -> None:
    if as_json:
        echo_json({"changed": changed, "unchanged": selected - len(changed)})
        return
    for path in changed:
        click.echo(printable(str(path)))
    click.echo(f"{len(changed)} {verb}, {selected - len(changed)} already so")


COMMANDS = [relabel, exclude]
