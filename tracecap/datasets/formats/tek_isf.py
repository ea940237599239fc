"""Tektronix .isf: a text preamble and a block of samples, once for each waveform."""

import re

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.views import every_other
from tracecap.trace import Samples

PREAMBLE_BYTES = 4096

_CURVE = re.compile(rb"(?i):CURVE? *")
# Keywords may be cut to their short form.
_KEYWORDS = ["BYT_N", "BN_F", "BYT_O", "NR_P", "PT_F", "PT_O", "WFI"]
_KEYWORDS += ["XIN", "XZE", "XUN", "YMU", "YOF", "YZE", "YUN"]


def recognises(source: ForeignFile) -> bool:
    start = source.head[:PREAMBLE_BYTES].upper()
    return start.lstrip().startswith((b":WFMP", b":WFMO")) or (
        b"BYT_N" in start and b":CURV" in start
    )


def read(source: ForeignFile) -> list[Channel]:
    channels: list[Channel] = []
    at = 0
    while source.size_bytes - at > 16 or not channels:
        text = source.read(at, min(PREAMBLE_BYTES, source.size_bytes - at))
        curve = _CURVE.search(text)
        if curve is None:
            raise source.error("is truncated or damaged: a preamble has no :CURVE after it")
        fields = _fields(text[: curve.start()].decode("latin-1"))
        samples, at = _curve(source, fields, at + curve.end())
        channels.append(_channel(source, fields, samples))
        source.require_channels(len(channels))
    # Some models save an envelope beside the plain samples.
    return [channel for channel in channels if channel.paired is None] or channels


def _fields(preamble: str) -> dict[str, str]:
    pairs = re.findall(r'(\w+) +("[^"]*"|[^;]*)', preamble)
    return {
        keyword: value.strip(' "\r\n')
        for name, value in pairs
        for keyword in _KEYWORDS
        if name.upper().startswith(keyword)
    }


def _curve(source: ForeignFile, fields: dict[str, str], at: int) -> tuple[Samples, int]:
    """The samples that start at `at`, and where they end."""
    if source.read(at, 1) != b"#":
        return np.fromstring(source.text()[at:].strip(), sep=","), source.size_bytes
    digits = int(source.read(at + 1, 1), 16)
    first = at + 2 + digits
    order = "<" if fields.get("BYT_O", "MSB").upper() == "LSB" else ">"
    kind = {"RI": "i", "RP": "u", "FP": "f"}[fields.get("BN_F", "RI").upper()]
    dtype = np.dtype(f"{order}{kind}{int(fields['BYT_N'])}")
    size = int(source.read(at + 2, digits)) if digits else int(fields["NR_P"]) * dtype.itemsize
    return source.samples(first, dtype, size // dtype.itemsize), first + size


def _channel(source: ForeignFile, fields: dict[str, str], samples: Samples) -> Channel:
    if int(fields.get("NR_P", 0)) > len(samples):
        raise source.error(f"is truncated: it has {len(samples)} of its {fields['NR_P']} points")
    if fields.get("XUN", "s").lower() not in ("s", ""):
        raise source.error(f"is a trace over {fields['XUN']}; expected one over time")
    scale, interval_s = float(fields["YMU"]), float(fields["XIN"])
    description = fields.get("WFI", "")
    coupling = re.search(r"\b(AC|DC) coupling", description)
    t0_s = float(fields.get("XZE", 0)) - float(fields.get("PT_O", 0)) * interval_s
    channel = Channel(
        description.split(",")[0] or "waveform",
        samples,
        unit=fields.get("YUN", "V").replace("Volts", "V"),
        scale=scale,
        offset=float(fields.get("YZE", 0)) - float(fields.get("YOF", 0)) * scale,
        interval_s=interval_s,
        settings={"description": description, "t0_s": t0_s},
        meta={"sensor": "external", "coupling": coupling[1].lower() if coupling else "unknown"},
    )
    if fields.get("PT_F", "Y").upper().startswith("ENV"):
        channel.samples, channel.paired = every_other(samples)
        channel.interval_s = 2 * interval_s
    return channel
