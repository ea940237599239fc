"""Rigol .bin (MSO5000, 7000 and 8000; DHO): Keysight's container under another signature."""

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.formats.keysight_bin import read_waveforms

PADDING_BYTES = 256


def recognises(source: ForeignFile) -> bool:
    return source.head[:4] in (b"RG01", b"RG02", b"RG03")


def read(source: ForeignFile) -> list[Channel]:
    channels, left_bytes = read_waveforms(source)
    if left_bytes > PADDING_BYTES:
        raise source.error(
            f"holds {left_bytes} bytes more than its header describes. Some MSO5074 firmware "
            "writes such files, with no true rate or scale; save the waveform as CSV"
        )
    for channel in channels:
        # Rigol stores the time from the first sample to the trigger.
        channel.settings["t0_s"] *= -1
    return channels
