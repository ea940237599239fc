"""The range and mean of a trace, in one pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracecap.errors import InputError
from tracecap.trace import BLOCK_SAMPLES, Trace


class Levels(NamedTuple):
    min: float
    max: float
    mean: float


def finite_blocks(trace: Trace) -> Iterator[tuple[int, NDArray[Any]]]:
    """Raw samples with their position, a block at a time. One that is not finite is refused."""
    for start in range(0, len(trace), BLOCK_SAMPLES):
        block = trace.samples[start : start + BLOCK_SAMPLES]
        if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
            where = int(finite.argmin())
            raise InputError(
                f"{trace.source}: sample {start + where} is not finite ({block[where]}); "
                "expected a number for every sample"
            )
        yield start, block


def levels(trace: Trace) -> Levels:
    """In the trace's unit, leaving out gaps."""
    low, high, total, count = np.inf, -np.inf, 0.0, 0
    for start, block in finite_blocks(trace):
        if trace.meta.gaps:
            block = block[~trace.in_gaps(start, start + len(block))]
        if block.dtype.itemsize == 2 and block.dtype.kind == "f":
            block = block.astype(np.float32)  # NumPy is slow at half floats
        if len(block):
            low, high = min(low, float(block.min())), max(high, float(block.max()))
            with np.errstate(over="ignore", invalid="ignore"):
                total, count = total + float(block.sum(dtype=np.float64)), count + len(block)
    scale, offset = trace.meta.scale, trace.meta.offset
    ends = sorted((low * scale + offset, high * scale + offset))
    return Levels(ends[0], ends[1], total / count * scale + offset if count else np.nan)


def is_constant(trace: Trace) -> bool:
    first = trace.samples[:1][0]
    return all((block == first).all() for block in trace.blocks(1 << 16))
