"""GPU kernels as arrays: what tracing produces and the twin consumes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.types import Doubles


class Kind(IntEnum):
    """What limits a kernel's speed. Stored timelines hold these numbers, so only append."""

    MATMUL = 0
    ATTENTION = 1
    CONVOLUTION = 2
    ELEMENTWISE = 3
    REDUCTION = 4
    COPY = 5
    STRIDED_COPY = 6  # elementwise but not vectorised: a broadcast, cast, join or transpose
    RANDOM_ACCESS = 7  # gather, scatter and sparse products over single elements
    ATOMIC = 8  # many threads updating few addresses
    SORT = 9
    FFT = 10
    RANDOM = 11
    MULTI_TENSOR = 12  # one launch of a foreach or fused optimizer
    HOST_TRANSFER = 13  # over PCIe
    COLLECTIVE = 14  # between GPUs
    SYNC = 15  # no work: the host waits until the GPU has drained
    OVERLAPPED = 16  # a collective on a stream of its own, beside the kernels that follow it
    JOIN = 17  # no work: the kernels that follow wait for that stream
    QUANTISED_UPDATE = 18  # an 8-bit optimizer's, which the search of its code book limits
    GROUPED_MATMUL = 19  # one product for each expert, of uneven sizes, in one launch


class Precision(IntEnum):
    """The arithmetic that a kernel's FLOPs are done in."""

    HALF = 0  # bfloat16 or float16
    SINGLE = 1  # float32, off the tensor cores
    DOUBLE = 2
    INT8 = 3
    TF32 = 4  # float32 convolutions, which cuDNN runs on the tensor cores
    FP8 = 5


Row = tuple[float, float, int, int, int]


@dataclass(frozen=True, eq=False)
class Kernels:
    """Kernels in launch order, one array element each.

    `bytes` is traffic to and from device memory, or over the link for transfers and collectives.
    `dispatches` counts the operator calls that the host made to launch the kernel, views included;
    it is 0 for a further launch of the same call.
    """

    flops: Doubles
    bytes: Doubles
    kind: NDArray[np.uint8]
    precision: NDArray[np.uint8]
    dispatches: NDArray[np.uint16]

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> Self:
        """From (flops, bytes, kind, precision, dispatches) tuples."""
        table = np.array(list(rows), dtype=np.float64).reshape(-1, 5)
        return cls(
            table[:, 0].copy(),
            table[:, 1].copy(),
            table[:, 2].astype(np.uint8),
            table[:, 3].astype(np.uint8),
            table[:, 4].astype(np.uint16),
        )

    @classmethod
    def join(cls, parts: Sequence["Kernels"]) -> Self:
        if not parts:
            return cls.from_rows([])
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.flops)

    def __getitem__(self, index: slice | NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


SYNC = Kernels.from_rows([(0, 0, Kind.SYNC, Precision.SINGLE, 1)])


class Turn(NamedTuple):
    """Which ranks run a block, and how they wait for each other."""

    rank: int | None = None  # None is every rank
    together: Literal["never", "at_end", "throughout"] = "never"
    name: Hashable = None
    after: Hashable = None  # the name of an earlier block, on another rank, whose result it needs


class KernelBlock(NamedTuple):
    """A run of kernels in one phase, or a pause when `kernels` is None.

    Within a workload, equal keys mean identical kernels. `work` is how much of the workload's
    purpose the block completes: tokens, images or iterations. Decoys complete none.
    """

    phase: str
    key: Hashable
    kernels: Kernels | None
    pause_s: float = 0.0
    work: float = 0.0
    replayed: bool = False  # from a CUDA graph, so kernels cost the host nothing of their own
    turn: Turn = Turn()


@dataclass(frozen=True, eq=False)
class TracedStep:
    """A user's step, as the blocks that the twin repeats. `digest` changes when they do."""

    blocks: tuple[KernelBlock, ...]
    memory_bytes: float
    parameters: int
    digest: str
