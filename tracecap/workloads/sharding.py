"""How a pass is shared between ranks, and what they send each other. Sizes are one rank's."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracecap.types import Indices, Mask
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.kernels import Kind, Precision
from tracecap.workloads.passes import Pass
from tracecap.workloads.timeline import Layers, Tensor

_BUCKET_BYTES = 25 * 2**20  # DistributedDataParallel's default


def allreduce_traffic(ranks: int) -> float:
    """Bytes that a rank sends round the ring for each byte. A gather or a scatter sends half."""
    return 2 * (ranks - 1) / ranks


def stage_of(layer: Any, layers: Layers, ranks: int) -> Any:
    """The embedding goes with the first layer, and the head with the last."""
    return np.clip(layer, 0, layers.count - 1).astype(int) * ranks // layers.count


def share_held(workload: Workload, layers: Layers | None, tensor: Tensor, rank: int) -> float:
    """How much of a tensor, its gradient and its optimizer state is on `rank`."""
    if workload.mode == "pp" and layers:
        return float(stage_of(tensor.place.layer, layers, workload.ranks) == rank)
    sharded = workload.mode == "fsdp" or (workload.tensor_parallel and tensor.place.split)
    return 1 / workload.ranks if sharded else 1.0


def layer_bytes(trained: Sequence[Tensor]) -> Counter[int]:
    """By layer. The embedding counts as one, and so does the head."""
    sizes: Counter[int] = Counter()
    for tensor in trained:
        sizes[tensor.place.layer] += tensor.bytes
    return sizes


def _moving(kernels: Pass, beside: Indices | Mask, kind: Kind, moved_bytes: Any) -> Pass:
    values = {"flops": 0, "precision": Precision.SINGLE, "dispatches": 1, "linear": False}
    return kernels.copies(beside, kind=kind, bytes=moved_bytes, **values)


def tensor_parallel(kernels: Pass, ranks: int, state_bytes: int) -> Pass:
    """A rank does its share of attention and of the MLP, and sums the ranks' results after each."""
    share = np.where(kernels.split, 1 / ranks, 1)
    kernels = replace(kernels, flops=kernels.flops * share, bytes=kernels.bytes * share)
    lasts = np.flatnonzero(kernels.split & ~np.append(kernels.split[1:], False))
    sums = _moving(kernels, lasts, Kind.COLLECTIVE, state_bytes * allreduce_traffic(ranks))
    return kernels.inserting(lasts + 1, sums)


def bucketed(backward: Pass, trained: Sequence[Tensor], ranks: int) -> Pass:
    """Each bucket of gradients is averaged on another stream, as soon as it is full."""
    buckets: Counter[int] = Counter()
    filled = 0
    in_order = sorted(trained, key=lambda tensor: tensor.ready_at)
    for tensor in in_order:
        filled += tensor.bytes
        if filled >= _BUCKET_BYTES or tensor is in_order[-1]:
            buckets[tensor.ready_at] += filled
            filled = 0
    positions = np.searchsorted(backward.origin, list(buckets))
    sent = np.array(list(buckets.values())) * allreduce_traffic(ranks)
    sums = _moving(backward, positions - 1, Kind.OVERLAPPED, sent)
    wait = _moving(backward, np.array([-1]), Kind.JOIN, 0)
    return Pass.join([backward.inserting(positions, sums), wait])


def fully_sharded(kernels: Pass, trained: Sequence[Tensor], ranks: int, *, backward: bool) -> Pass:
    """While a layer runs, the next one's weights are gathered and the last one's gradients sent.

    Both are copied between their own layout and the collective's, on the main stream.
    """
    sizes, starts = layer_bytes(trained), kernels.layer_starts()
    size = np.array([sizes[layer] for layer in kernels.layer[starts].tolist()], np.float64)
    sent, ends = size * allreduce_traffic(ranks) / 2, np.append(starts[1:], len(kernels))
    # In the order in which they are launched where they meet, between two layers.
    steps: list[tuple[Indices, Kind, Any]] = [
        (starts[:1], Kind.OVERLAPPED, sent[:1]),
        (starts, Kind.JOIN, 0),
        (starts[:-1], Kind.OVERLAPPED, sent[1:]),
        (starts, Kind.COPY, 2 * size),
    ]
    if backward:
        steps.insert(0, (ends, Kind.COPY, 2 * size))
        steps += [(ends, Kind.OVERLAPPED, sent), (ends[-1:], Kind.JOIN, 0)]
    last = len(kernels) - 1
    added = [_moving(kernels, np.minimum(at, last), kind, moved) for at, kind, moved in steps]
    return kernels.inserting(np.concatenate([at for at, _, _ in steps]), Pass.join(added))


def stage(kernels: Pass, layers: Layers, ranks: int, rank: int, received_bytes: int) -> Pass:
    """One rank's layers. Unless they begin the pass, they first receive their input."""
    own = stage_of(kernels.layer, layers, ranks) == rank
    if own[0]:
        return kernels[own]
    receipt = _moving(kernels, np.flatnonzero(own)[:1], Kind.COLLECTIVE, received_bytes)
    return Pass.join([receipt, kernels[own]])


def needed_before(op: Op, rank: int, microbatch: int, ranks: int) -> tuple[Op, int, int] | None:
    """The other stage's pass whose result this one takes."""
    source = rank - 1 if op is Op.FORWARD else rank + 1
    return (op, source, microbatch) if 0 <= source < ranks else None


def one_forward_one_backward(ranks: int, microbatches: int) -> Iterator[tuple[Op, int, int]]:
    """Every (pass, rank, microbatch) of the 1F1B schedule, each after the one that it needs."""
    queues = []
    for rank in range(ranks):
        ahead = ranks - 1 - rank
        passes = (
            (op, rank, turn - delay)
            for turn in range(microbatches + ahead)
            for op, delay in ((Op.FORWARD, 0), (Op.BACKWARD, ahead))
        )
        queues.append(deque(each for each in passes if 0 <= each[2] < microbatches))
    done: set[tuple[Op, int, int] | None] = {None}
    while any(queues):
        for queue in queues:
            if queue and needed_before(*queue[0], ranks) in done:
                done.add(queue[0])
                yield queue.popleft()
