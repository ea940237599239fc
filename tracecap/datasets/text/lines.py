"""A text file as chunks of whole lines, in UTF-8 with LF endings, whatever it was saved as."""

import codecs
import re
from collections.abc import Iterator

from tracecap.datasets.channels.foreign_file import ForeignFile
from tracecap.datasets.limits import MAX_LINE_BYTES

CHUNK_BYTES = 4 << 20

_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]*m")


def chunks(source: ForeignFile, size_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Every chunk ends in LF, but for a last line that has none, which comes on its own."""
    rest = b""
    for piece in _utf8_pieces(source, size_bytes):
        text = rest + piece if rest else piece
        held = b"\r" if text.endswith(b"\r") else b""  # its LF may open the next piece
        text = _tidy(text.removesuffix(held))
        _refuse_long_lines(source, text)
        end = text.rfind(b"\n") + 1
        rest = text[end:] + held
        if end:
            yield text[:end]
    if rest:
        yield _tidy(rest)


def _utf8_pieces(source: ForeignFile, size_bytes: int) -> Iterator[bytes]:
    encoding = source.encoding
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for piece in source.pieces(size_bytes):
        plain = not encoding.startswith("utf-16") and piece.isascii()
        # Joined files leave byte-order marks in the middle.
        yield piece if plain else decoder.decode(piece).replace("\ufeff", "").encode()


def _tidy(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in text:
        text = re.sub(rb"\0+", b"\0", text)
    return _COLOUR_CODE.sub(b"", text) if b"\x1b" in text else text


def _refuse_long_lines(source: ForeignFile, text: bytes) -> None:
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        start = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if start == 0:
            raise source.error(
                f"has a line of over {MAX_LINE_BYTES >> 10} KB; expected one sample per line"
            )


def single_spaced(chunk: bytes) -> bytes:
    """Lines whose columns were aligned with blanks, with one space between columns."""
    chunk = chunk.replace(b"\t", b" ")
    while b"  " in chunk:
        chunk = chunk.replace(b"  ", b" ")
    return chunk.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
