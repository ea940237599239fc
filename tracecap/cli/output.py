"""Printing. Every command prints through here, so that no text from a file can forge a line."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from tracecap.words import one_line

MOST_ROWS = 20
_TRACEBACK = "Traceback (most recent call last):"
_ARGUMENT = re.compile(r"`([a-z_]+)=([^`]*)`")


def as_flags(text: str) -> str:
    """A message with each Python argument that it names spelt as the running command's flag."""
    return _ARGUMENT.sub(_flag, text)


def _flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if not (context := click.get_current_context(silent=True)):
        return match[0]
    root = context.find_root()
    every = getattr(root.command, "commands", {})
    # Advice may be about another command, most often `import`.
    first = (every[each] for each in (root.invoked_subcommand, "import") if each in every)
    commands = [*first, *every.values()]
    for command in commands:
        parts = [command, *getattr(command, "commands", {}).values()]
        for param in (each for part in parts for each in part.params if each.name == name):
            if isinstance(param, click.Argument):
                return param.human_readable_name.rstrip(".")
            shown = {"...": param.metavar or "", "True": ""}.get(value, value.strip("[]'"))
            return f"{max(param.opts, key=len)} {shown}".rstrip()
    return match[0]


def echo(*lines: object, err: bool = False, marked: str = "", **style: Any) -> None:
    """Print each of `lines` as exactly one line, whatever a file has put into it.

    `style` is as for `click.style`, and applies to the word `marked` or else to the whole line.
    """
    for line in map(_printable, lines or [""]):
        if style:
            line = line.replace(marked or line, click.style(marked or line, **style), 1)
        _write(line, err=err)


def _printable(text: object) -> str:
    return one_line(as_flags(str(text)))


def _write(text: str, *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout  # looked up now, since a progress bar swaps them
    try:
        click.echo(text, stream)
    except OSError as error:
        error.filename = "standard error" if err else "standard output"
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or it fails again at exit
        raise


def report_error(message: str) -> None:
    """A plug-in's traceback keeps its lines, behind a bar so that none passes for one of ours."""
    first, mark, rest = message.partition(f"\n{_TRACEBACK}")
    quoted = (f"  | {line}" for line in (mark + rest).split("\n")[1:])
    echo(f"error: {first}", *quoted, err=True)


def echo_json(document: object) -> None:
    """Print one strict JSON document: NaN becomes null, and paths and times become strings."""
    _write(json.dumps(_plain(document), indent=2, allow_nan=False))


def echo_result(as_json: bool, document: object, *lines: object) -> None:
    if as_json:
        echo_json(document)
    else:
        echo(*lines)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump(mode="json"))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return as_flags(str(value)) if isinstance(value, str | Path) else value


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never wrapped or cut, so paths can be copied."""
    lines = [[*map(_printable, row)] for row in (header, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        echo(text.rstrip(), bold=number == 0)


def echo_some(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A table that may be long, and whose rows are all in the command's JSON."""
    echo_table(header, rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        echo(f"and {len(rows) - MOST_ROWS:,} more; --json lists them")
