"""WAV and RF64, in PCM or floating point. Full scale is 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.views import Converted
from tracecap.trace import Samples

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
UNKNOWN_SIZE = 0xFFFFFFFF
MAX_CHUNKS = 1000


def recognises(source: ForeignFile) -> bool:
    return source.head[:4] in (b"RIFF", b"RF64", b"BW64") and source.head[8:12] == b"WAVE"


def read(source: ForeignFile) -> list[Channel]:
    chunks = _chunks(source)
    format_at, (data_at, size) = chunks[b"fmt "][0], chunks[b"data"]
    encoding, count, rate_hz, _, row_bytes, _ = source.unpack("<HHIIHH", format_at)
    if encoding == EXTENSIBLE:
        (encoding,) = source.unpack("<H", format_at + 24)
    source.require_channels(count)
    width = row_bytes // count
    if width not in {PCM: (1, 2, 3, 4), FLOAT: (4, 8)}.get(encoding, ()):
        raise source.error(f"has WAV encoding {encoding}; expected PCM or floating point")
    if b"ds64" in chunks:
        (size,) = source.unpack("<Q", chunks[b"ds64"][0] + 8)
    elif size in (0, UNKNOWN_SIZE):
        source.warn("was not closed by its recorder, so it was read to its end")
        size = source.size_bytes - data_at
    return [
        Channel(
            f"channel {index + 1}",
            _samples(
                source, data_at + index * width, encoding, width, size // row_bytes, row_bytes
            ),
            scale=1.0 if encoding == FLOAT else 2.0 ** (1 - 8 * width),
            offset=-1.0 if width == 1 else 0.0,
            interval_s=1 / rate_hz,
            aliases=(str(index + 1), f"CH{index + 1}"),
            meta={"sensor": "external"},
        )
        for index in range(count)
    ]


def _chunks(source: ForeignFile) -> dict[bytes, tuple[int, int]]:
    """The offset and size of each chunk, up to the samples."""
    chunks, at = {}, 12
    for _ in range(MAX_CHUNKS):
        name, size = source.unpack("<4sI", at)
        chunks[name] = at + 8, size
        if name == b"data":
            return chunks
        at += 8 + size + size % 2
    raise source.error("is damaged: it has no data chunk")


def _samples(
    source: ForeignFile, at: int, encoding: int, width: int, rows: int, stride: int
) -> Samples:
    if width == 3:
        # Four bytes, from one before each sample, hold it in their top three.
        return Converted(source.samples(at - 1, "<i4", rows, stride), _top_24_bits, np.dtype("<i4"))
    kind = "f" if encoding == FLOAT else "u" if width == 1 else "i"
    return source.samples(at, f"<{kind}{width}", rows, stride)


def _top_24_bits(block: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(block >> 8)
