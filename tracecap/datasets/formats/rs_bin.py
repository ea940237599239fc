"""Rohde & Schwarz RTO, RTP and RTE .bin: an XML header in NAME.bin, and samples in NAME.Wfm.bin."""

import re
from typing import Any

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile

PAYLOAD_SUFFIX = ".Wfm.bin"
PAYLOAD_HEADER_BYTES = 8

Properties = dict[str, dict[str, str]]

# The sample type, and the bytes of time that open each row.
_FORMATS = {"INT8BIT": ("i1", 0), "INT16BIT": ("<i2", 0), "FLOAT": ("<f4", 0)}
_FORMATS |= {"XYDOUBLEFLOAT": ("<f4", 8)}


def recognises(source: ForeignFile) -> bool:
    is_header = b"<Database" in source.head[:512] and b"<Prop " in source.head
    return is_header or _is_payload(source)


def _is_payload(source: ForeignFile) -> bool:
    """Samples have no signature, so they alone are known by their name."""
    return source.path.name.lower().endswith(PAYLOAD_SUFFIX.lower())


def read(source: ForeignFile) -> list[Channel]:
    name = source.path.name
    if _is_payload(source):
        header, payload = source.companion(name[: -len(PAYLOAD_SUFFIX)] + ".bin"), source
    else:
        header, payload = source, source.companion(source.path.stem + PAYLOAD_SUFFIX)
    tags = (
        dict(re.findall(r'\b(\w+)="([^"]*)"', tag)) for tag in header.text().split("<Prop ")[1:]
    )
    properties = {tag.get("Name", ""): tag for tag in reversed(list(tags))}

    def value(name: str, default: Any = None) -> str:
        return str(properties[name]["Value"] if default is None or name in properties else default)

    if "SPECTRUM" in value("SourceType", ""):
        raise source.error("is a spectrum; expected a waveform over time")
    dtype_name, time_bytes = _FORMATS[value("SignalFormat").removeprefix("eRS_SIGNAL_FORMAT_")]
    dtype = np.dtype(dtype_name)
    slots = _slots(properties)
    widths = [int(_setting(properties, "InterleavedTraceCount", slot, "1")) for slot in slots]
    row_bytes = time_bytes + sum(widths) * dtype.itemsize
    stored_rows, rows = int(value("SignalHardwareRecordLength")), int(value("SignalRecordLength"))
    settling, acquisitions = (
        int(value("LeadingSettlingSamples", 0)),
        int(value("NumberOfAcquisitions", 1)),
    )
    source.require_channels(acquisitions * len(slots))
    expected_bytes = PAYLOAD_HEADER_BYTES + acquisitions * stored_rows * row_bytes
    payload.require(0, expected_bytes)
    if payload.size_bytes != expected_bytes or not 0 <= settling <= stored_rows - rows:
        raise payload.error(
            f"holds {payload.size_bytes} bytes, but {header.path.name} describes {expected_bytes}; "
            + (
                "export its separate segments without timestamps"
                if acquisitions > 1
                else "copy both again"
            )
        )

    channels = []
    for number in range(acquisitions):
        at = PAYLOAD_HEADER_BYTES + (number * stored_rows + settling) * row_bytes + time_bytes
        for slot, width in zip(slots, widths, strict=True):
            channel = _channel(properties, slot, payload.samples(at, dtype, rows, row_bytes))
            channel.interval_s = (float(value("XStop")) - float(value("XStart"))) / rows
            channel.settings = {"t0_s": float(value("XStart"))}
            channel.segment = number + 1 if acquisitions > 1 else None
            channel.aliases = (f"column {slots.index(slot) + 1}",)
            if width > 1:
                channel.paired = payload.samples(at + dtype.itemsize, dtype, rows, row_bytes)
            channels.append(channel)
            at += width * dtype.itemsize
    return channels


def _slots(properties: Properties) -> list[str | None]:
    """The attributes that describe each exported channel, or None where there is only one."""
    if not properties.get("MultiChannelExport", {}).get("Value", "").endswith("_ON"):
        return [None]
    states = properties["MultiChannelExportState"]
    return [f"I_{slot}" for slot in range(8) if states.get(f"I_{slot}", "").endswith("_ON")]


def _setting(properties: Properties, name: str, slot: str | None, default: str = "") -> str:
    tag = properties.get(f"MultiChannel{name}" if slot else name, {})
    return tag.get(slot or "Value", default)


def _channel(properties: Properties, slot: str | None, samples: Any) -> Channel:
    name = _setting(properties, "Source", slot).removeprefix("eRS_SIGNAL_SOURCE_")
    unit = _setting(properties, "ViewUnit", slot, "V").rsplit("_", 1)[-1]
    channel = Channel(name.removesuffix("_TR1") or "waveform", samples, unit)
    channel.meta = {"sensor": "external"}
    if samples.dtype.kind == "i":
        per_division = float(_setting(properties, "VerticalScale", slot))
        divisions = float(_setting(properties, "VerticalDivisionCount", None, "10"))
        levels = float(_setting(properties, "NofQuantisationLevels", None))
        position = float(_setting(properties, "VerticalPosition", slot))
        channel.scale = per_division * divisions / levels
        channel.offset = (
            float(_setting(properties, "VerticalOffset", slot)) - position * per_division
        )
    return channel
