"""Teledyne LeCroy .trc. RigolWFM parses the descriptor; the samples stay in the file."""

from contextlib import suppress
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile, c_string
from tracecap.datasets.channels.views import every_other

DESCRIPTOR_BYTES = 346
EXTREMA, PEAK_DETECT = 6, 9

_WAVEFORM_RECORDS = (0, 1, EXTREMA, 7, 8, PEAK_DETECT)
_COUPLINGS = {0: "dc", 2: "dc", 4: "ac"}


def recognises(source: ForeignFile) -> bool:
    return b"WAVEDESC" in source.head[:128]


def read(source: ForeignFile) -> list[Channel]:
    at = source.head.index(b"WAVEDESC")
    block = source.read(at, DESCRIPTOR_BYTES)
    if not c_string(block[16:32]).startswith("LECROY_2"):
        raise source.error(f"has the template {c_string(block[16:32])!r}; expected LECROY_2_3")
    order, ending = ("<", "le") if block[34] else (">", "be")
    module = import_module(f"RigolWFM.lecroy_2_3_{ending}_trc")
    header = getattr(module, f"Lecroy23{ending.title()}Trc").from_bytes(block).wavedesc
    record = int(header.record_type)
    if record not in _WAVEFORM_RECORDS or c_string(header.hor_unit).lower() not in ("s", ""):
        raise source.error("is a histogram or a spectrum; expected a waveform over time")

    dtype = np.dtype(f"{order}i{2 if header.is_16bit else 1}")
    times_at = at + header.wave_descriptor + header.user_text_len + header.res_desc1
    data_at = times_at + header.trigtime_array_len + header.ris_time_array_len + header.res_array1
    source.require(data_at, header.wave_array_1_len + header.wave_array_2_len)
    segments = max(header.subarray_count, 1)
    source.require_channels(segments, "segments")
    total = min(header.wave_array_count, header.wave_array_1_len // dtype.itemsize)
    # A rolling or aborted record is padded beyond its valid points.
    first, end = 0, total // segments
    if segments == 1 and 0 <= header.first_valid_pnt < header.last_valid_pnt:
        first, end = header.first_valid_pnt, min(header.last_valid_pnt + 1, total)
    interval_s = header.horiz_interval * max(header.sparsing_factor, 1)

    channels = []
    for number in range(segments):
        delay_s, t0_s = 0.0, header.horiz_offset + first * interval_s
        if segments > 1 and header.trigtime_array_len >= 16 * segments:
            delay_s, t0_s = source.unpack(f"{order}dd", times_at + 16 * number)
        offset = data_at + (number * (total // segments) + first) * dtype.itemsize
        channel = Channel(
            f"C{int(header.wave_source) + 1}" if int(header.wave_source) < 8 else "waveform",
            source.samples(offset, dtype, end - first),
            unit=c_string(header.vert_unit) or "V",
            scale=header.vertical_gain,
            offset=-header.vertical_offset,
            interval_s=interval_s,
            start=_start(header.trigger_time, delay_s + t0_s),
            segment=number + 1 if segments > 1 else None,
            settings={"model": c_string(header.instrument_name), "t0_s": t0_s},
            meta={
                "sensor": "external",
                "coupling": _COUPLINGS.get(int(header.vert_coupling), "unknown"),
            },
        )
        if record == EXTREMA:
            channel.paired = source.samples(offset + header.wave_array_1_len, dtype, end - first)
        elif record == PEAK_DETECT and not header.wave_array_2_len:
            # With a second array, that holds the pairs and the first is plain samples.
            channel.samples, channel.paired = every_other(channel.samples)
            channel.interval_s = 2 * interval_s
        channels.append(channel)
    return channels


def _start(trigger: Any, after_s: float) -> datetime | None:
    """On the scope's own clock, which has no zone and may never have been set."""
    with suppress(ValueError, OverflowError):
        minute = datetime(
            trigger.year, trigger.months, trigger.days, trigger.hours, trigger.minutes
        )
        return minute + timedelta(seconds=trigger.seconds + after_s)
    return None
