"""Keysight .h5: a group under /Waveforms for each channel, with a dataset for each segment."""

import re
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.views import every_other
from tracecap.datasets.store.trace_file import local_dataset
from tracecap.datasets.text.units import Unit, parse_unit

MAX_CHUNK_BYTES = 1 << 30
MAX_COMPRESSION = 1100
"""Deflate cannot pack data more tightly than this, so a dataset that claims to is damaged."""
PEAK_DETECT, LOGIC = 2, 6


class _Dataset:
    """Samples in the file, which is opened at the first read."""

    def __init__(self, source: ForeignFile, dataset: h5py.Dataset) -> None:
        self._source, self._name, self._count = source, dataset.name, dataset.shape[0]
        self.dtype: np.dtype[Any] = dataset.dtype
        # A scope may write one chunk for the whole record, which must not be unpacked per block.
        self._chunk_bytes = (dataset.chunks or (0,))[0] * self.dtype.itemsize
        self._dataset: h5py.Dataset | None = None
        stored_bytes = source.size_bytes * (MAX_COMPRESSION if dataset.compression else 1)
        if max(dataset.nbytes, self._chunk_bytes * bool(dataset.compression)) > stored_bytes:
            raise source.error(f"is damaged: {self._name} claims more data than the file holds")
        if self._chunk_bytes > MAX_CHUNK_BYTES:
            raise source.error(f"has a chunk of over {MAX_CHUNK_BYTES >> 30} GB; save it as .bin")

    def __len__(self) -> int:
        return int(self._count)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_dataset": None}

    def __getitem__(self, index: slice, /) -> NDArray[Any]:
        try:
            if self._dataset is None:
                cache_bytes = max(self._chunk_bytes, 1 << 20)
                file = h5py.File(self._source.local, "r", locking=False, rdcc_nbytes=cache_bytes)
                self._dataset = file[self._name]
            block: NDArray[Any] = self._dataset[index]
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            raise self._source.error(f"is damaged or truncated ({error})") from error
        return block


def recognises(source: ForeignFile) -> bool:
    return source.head.startswith(b"\x89HDF\r\n\x1a\n")


def read(source: ForeignFile) -> list[Channel]:
    try:
        with h5py.File(source.local, "r", locking=False) as file:
            waveforms = _members(file).get("Waveforms")
            if not isinstance(waveforms, h5py.Group):
                raise source.error(
                    "is HDF5, but neither a tracecap trace nor a Keysight waveform; "
                    "save its samples as .npy, or if it is a gzipped trace, unpack it"
                )
            return [
                channel
                for name, group in _members(waveforms).items()
                if isinstance(group, h5py.Group)
                for channel in _channels(source, file, name, group)
            ]
    except (OSError, RuntimeError) as error:
        raise source.error(f"is damaged or truncated ({error})") from error


def _members(group: h5py.Group) -> dict[str, Any]:
    """In natural order, less links, which could lead to other files."""
    names = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    names.sort(key=lambda name: [part.zfill(9) for part in re.split(r"(\d+)", name)])
    return {name: group[name] for name in names}


def _unit(group: h5py.Group, name: str, default: str) -> Unit:
    value = group.attrs.get(name, default)
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return parse_unit(text) or Unit(text)


def _channels(source: ForeignFile, file: h5py.File, name: str, group: h5py.Group) -> list[Channel]:
    if _unit(group, "XUnits", "s").base != "s":
        return []
    parts = list(_members(group))
    source.require_channels(len(parts), "segments")
    channels = []
    for number, part in enumerate(parts, 1):
        dataset = local_dataset(file, f"{group.name}/{part}")
        if dataset.ndim != 1 or dataset.dtype.kind not in "iuf":
            raise source.error(f"{dataset.name} is not one row of numbers")
        kind = int(group.attrs.get("WaveformType", 1))
        # Floats are already in the channel's unit, although the scale of the codes is given too.
        coded = dataset.dtype.kind != "f" and kind != LOGIC
        channel = Channel(
            name,
            _Dataset(source, dataset),
            unit="logic" if kind == LOGIC else _unit(group, "YUnits", "V").base,
            scale=float(group.attrs["YInc"]) if coded else 1.0,
            offset=float(group.attrs["YOrg"]) if coded else 0.0,
            interval_s=float(group.attrs["XInc"]),
            segment=number if len(parts) > 1 else None,
            auxiliary=kind == LOGIC,
            settings={"t0_s": float(group.attrs.get("XOrg", 0))},
            meta={"sensor": "external"},
        )
        if kind == PEAK_DETECT and len(dataset) == 2 * int(group.attrs.get("NumPoints", 0)):
            channel.samples, channel.paired = every_other(channel.samples)
        channels.append(channel)
    return channels
