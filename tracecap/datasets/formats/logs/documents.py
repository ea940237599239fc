"""The JSON objects in a file, one at a time: on lines, in an array, or printed by a loop."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tracecap.datasets.channels.foreign_file import ForeignFile
from tracecap.datasets.formats.logs.lines import Moment, shows, split_time
from tracecap.datasets.limits import MAX_DOCUMENT_BYTES

PIECE_BYTES = 1 << 20

_OPENING = re.compile(r'(?m)^([^{}"\n]{0,100})\{\s*"')
_KEY = re.compile(r'"\s*:')
_PUNCTUATION = "[], \t\n\0\ufeff\x1e"
_BETWEEN = re.compile(r"[^{\n]*\n?")


def is_json(source: ForeignFile) -> bool:
    openings = _OPENING.finditer(_plain(source.head_text[:8192]))
    found = any(not split_time(each[1])[1].strip(_PUNCTUATION) for each in openings)
    return found and shows(source, _KEY)


def _plain(text: str) -> str:
    return text.replace("\r", "\n").replace("\xa0", " ")


def documents(
    source: ForeignFile, hook: Callable[[dict[str, Any]], Any] | None = None
) -> Iterator[tuple[dict[str, Any], Moment | None]]:
    """Each object, and any time that a loop printed before it. Only the other rows are counted."""
    decode = json.JSONDecoder(object_hook=hook).raw_decode
    decoder = codecs.getincrementaldecoder(source.encoding)(errors="replace")
    pieces = (_plain(decoder.decode(piece)) for piece in source.pieces(PIECE_BYTES))
    text, at, ended = "", 0, False
    moment, number, whole, damage = None, 0, 0, None

    def read_more() -> None:
        nonlocal text, at, ended
        parts = [text[at:]]
        if len(parts[0]) > MAX_DOCUMENT_BYTES:
            raise source.error(f"holds a JSON object of over {MAX_DOCUMENT_BYTES >> 20} MB")
        while not ended and sum(map(len, parts)) <= min(4 * len(parts[0]), MAX_DOCUMENT_BYTES):
            piece = next(pieces, None)
            ended = piece is None
            parts.append(piece or "")
        text, at = "".join(parts), 0

    resume = None
    while at < len(text) or not ended:
        if resume:  # after damage, at the next object that is indented no further
            if found := resume.search(text, at):
                at, resume = found.start() + 1, None
            elif ended:
                break
            else:
                at = max(at, len(text) - 256)
                read_more()
        elif text[at : at + 1] != "{":
            end = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            if end == len(text) and not ended:
                read_more()
                continue
            between, at = text[at:end].strip(_PUNCTUATION), end
            if between:
                number += 1
                time, _ = split_time(between)
                moment = Moment(time, number) if time else moment
                if not time:
                    source.rows.total += 1
                    note = source.rows.drop if '"' in between else source.rows.skip
                    note("not JSON")
        else:
            try:
                document, at = decode(text, at)
            except json.JSONDecodeError as error:
                if not ended and "\n" not in text[error.pos :]:
                    read_more()
                    continue
                damage = damage or error.msg
                source.rows.total += 1
                source.rows.drop("not JSON")
                margin = text[text.rfind("\n", 0, at) + 1 : at]
                indent = len(margin) if margin.isspace() else 0
                resume = re.compile(rf'\n(?: {{0,{indent}}}\{{|[^\s"}}\]])')
            else:
                whole += 1
                yield document, moment
    if source.rows.dropped["not JSON"] > whole or (damage and not whole):
        raise source.error(f"is truncated or is not valid JSON: {damage or 'expected objects'}")
