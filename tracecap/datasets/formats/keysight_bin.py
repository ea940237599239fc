"""Keysight and Agilent .bin: waveforms, each a header and one or more buffers."""

import struct
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile, c_string
from tracecap.datasets.channels.views import every_other
from tracecap.datasets.text.stamps import parse_moment
from tracecap.errors import InputError
from tracecap.trace import Samples

PEAK_DETECT = 2
HISTOGRAMS = (4, 5)
HERTZ = 6

_HEADER = struct.Struct("<5If3d2I16s16s24s16sdI")
_UNITS = {1: "V", 4: "A", 5: "dB"}
_DTYPES = {1: "u1", 2: "<u2", 4: "<f4"}


class _Waveform(NamedTuple):
    header_bytes: int
    kind: int
    buffers: int
    points: int
    averages: int
    display_range_s: float
    display_origin_s: float
    interval_s: float
    origin_s: float
    x_unit: int
    y_unit: int
    date: bytes
    time: bytes
    frame: bytes
    label: bytes
    time_tag_s: float
    segment: int


def recognises(source: ForeignFile) -> bool:
    return source.head[:4] in (b"AG01", b"AG03", b"AG10")


def read(source: ForeignFile) -> list[Channel]:
    return read_waveforms(source)[0]


def read_waveforms(source: ForeignFile) -> tuple[list[Channel], int]:
    """The channels, and how many bytes lie after the last."""
    at = 16 if source.head[2:4] == b"03" else 12
    (count,) = source.unpack("<I", at - 4)
    source.require_channels(count, "waveforms")
    channels: list[Channel] = []
    segments: dict[str, list[int]] = {}
    for number in range(1, count + 1):
        (size,) = source.unpack("<I", at)
        fields = source.read(at, min(size, _HEADER.size)).ljust(_HEADER.size, b"\0")
        waveform = _Waveform(*_HEADER.unpack(fields))
        buffers, at = _buffers(source, waveform, at + size)
        if waveform.kind in HISTOGRAMS or waveform.x_unit == HERTZ:
            continue
        is_logic = buffers[0].dtype.kind == "u"
        channel = Channel(
            c_string(waveform.label) or f"waveform {number}",
            buffers[0],
            unit="logic" if is_logic else _UNITS.get(waveform.y_unit, ""),
            interval_s=waveform.interval_s,
            start=_saved_at(waveform),
            auxiliary=is_logic,
            settings={"model": c_string(waveform.frame).split(":")[0], "t0_s": waveform.origin_s},
            meta={"sensor": "external"},
        )
        if len(buffers) > 1 and not is_logic:
            channel.paired = buffers[1]
        elif waveform.kind == PEAK_DETECT and len(buffers[0]) == 2 * waveform.points:
            channel.samples, channel.paired = every_other(buffers[0])
        seen = segments.setdefault(channel.name, [])
        seen.append(waveform.segment)
        channel.segment = len(set(seen))
        channels.append(channel)
    if all(channel.segment == 1 for channel in channels):
        for channel in channels:
            channel.segment = None
    return channels, source.size_bytes - at


def _buffers(source: ForeignFile, waveform: _Waveform, at: int) -> tuple[list[Samples], int]:
    if not 0 < waveform.buffers <= 16:
        raise source.error(f"is damaged: a waveform claims {waveform.buffers} buffers")
    buffers = []
    for _ in range(waveform.buffers):
        header_bytes, _, width = source.unpack("<IHH", at)
        (size,) = source.unpack("<Q" if header_bytes >= 16 else "<I", at + 8)
        buffers.append(source.samples(at + header_bytes, _DTYPES[width], size // width))
        at += header_bytes + size
    return buffers, at


def _saved_at(waveform: _Waveform) -> datetime | None:
    with suppress(InputError):
        if c_string(waveform.time):
            return parse_moment(f"{c_string(waveform.date)} {c_string(waveform.time)}")
    return None
