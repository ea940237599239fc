"""Lowering a trace's rate as it is stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from tracecap.datasets.statistics import finite_blocks
from tracecap.datasets.store.trace_file import ChannelWriter, TraceWriter
from tracecap.errors import InputError, warn
from tracecap.trace import Trace

MIN_SAMPLES = 16
MAX_RATIO = 10_000
# soxr's filter reaches about 100 output samples either way.
EDGE_SAMPLES = 128


def add_decimated(writer: TraceWriter, trace: Trace, rate_hz: float) -> ChannelWriter:
    """Store `trace` low-passed and resampled to `rate_hz`, or as it is if it is no faster."""
    if trace.rate_hz <= rate_hz:
        return writer.add_trace(trace)
    if trace.meta.rate_hz is None:
        warn(f"{trace.source}: is unevenly sampled, so it was stored at its full rate")
        return writer.add_trace(trace)
    ratio = trace.rate_hz / rate_hz
    count = int(len(trace) / ratio)
    if count < MIN_SAMPLES or ratio > MAX_RATIO:
        lowest_hz = trace.rate_hz * max(MIN_SAMPLES / len(trace), 1 / MAX_RATIO)
        raise InputError(f"{trace.source}: can be decimated to {lowest_hz:g} Hz at the lowest")
    settings = {"decimated_from_hz": trace.rate_hz, **trace.meta.settings}
    channel = writer.add_channel(trace.meta.updated(rate_hz=rate_hz, settings=settings), np.float32)
    for block in _resampled(trace, ratio):
        channel.append(block[: count - len(channel)])
    return channel


def _resampled(trace: Trace, ratio: float) -> Iterator[NDArray[Any]]:
    """The filter sees zeros beyond each end, so each end's level is continued there instead."""
    reach = int(EDGE_SAMPLES * ratio)
    first = np.float32(trace.samples[: int(ratio) + 1].mean(dtype=np.float64))
    last = np.float32(trace.samples[max(len(trace) - int(ratio) - 1, 0) :].mean(dtype=np.float64))
    stream = soxr.ResampleStream(ratio, 1.0, 1, dtype="float32", quality="HQ")
    for _, block in finite_blocks(trace):
        yield stream.resample_chunk(block.astype(np.float32) - first) + first
    yield stream.resample_chunk(np.full(reach, last - first, np.float32), last=True) + first
