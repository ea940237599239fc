"""NumPy .npy arrays: one row of samples, or one row or column per channel."""

import io
import tokenize

from numpy.lib import format as npy_format

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile

MAX_ARRAY_CHANNELS = 64


def recognises(source: ForeignFile) -> bool:
    return source.head.startswith(b"\x93NUMPY")


def read(source: ForeignFile) -> list[Channel]:
    header = io.BytesIO(source.head)
    old = npy_format.read_magic(header) == (1, 0)
    read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    try:
        shape, by_columns, dtype = read_header(header)
    except (SyntaxError, tokenize.TokenError) as error:
        raise source.error("is damaged: its .npy header cannot be parsed") from error
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise source.error(f"holds values of type {dtype}; expected real numbers")
    sizes = [size for size in (shape[::-1] if by_columns else shape) if size != 1] or [1]
    if len(sizes) == 1 or 0 in sizes:
        return [Channel("power", source.samples(header.tell(), dtype, min(sizes)))]
    if len(sizes) > 2 or not 0 < min(sizes) <= MAX_ARRAY_CHANNELS:
        raise source.error(
            f"holds an array of shape {shape}; expected one row of samples, "
            f"or up to {MAX_ARRAY_CHANNELS} channels side by side"
        )
    outer, inner = sizes
    count, channels = max(sizes), min(sizes)
    step, stride = (1, inner) if outer >= inner else (inner, 1)
    return [
        Channel(
            f"column {index + 1}",
            source.samples(
                header.tell() + index * step * dtype.itemsize, dtype, count, stride * dtype.itemsize
            ),
        )
        for index in range(channels)
    ]
