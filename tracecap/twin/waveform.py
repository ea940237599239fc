"""The power that one block of kernels draws at the boost clock.

It is worked out once per block. Each time the block runs, the board stretches and scales its
*cells* (a long kernel, a wait for the GPU to drain, or half a millisecond of short kernels), so a
run costs little per kernel.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracecap.twin.rig import GpuSpec, Host
from tracecap.twin.roofline import KernelCosts, kernel_costs
from tracecap.types import Doubles, Indices, Mask
from tracecap.workloads.kernels import Kernels, Kind

CELL_S = 0.5e-3
OWN_CELL_S = 60e-6
PIECE_S = 0.02
LAUNCH_QUEUE = 1024
# A further launch within one operator call skips Python and the dispatcher.
BARE_LAUNCH_DISPATCHES = 0.5
# A collective beside a kernel takes about this share of the multiprocessors. It is an estimate.
COLLECTIVE_SLOWDOWN = 0.15


class Piece(NamedTuple):
    """The cells that run between two decisions of the power governor, and their sums.

    `cells` has one row for each later field, then rows of start times, start energies and energies.
    """

    cells: Doubles
    core_s: float
    memory_s: float
    host_s: float
    core_j: float
    memory_j: float


@dataclass(frozen=True, eq=False)
class Waveform:
    """Energy drawn against time, which is linear between the points given.

    `lead_s` is how far the host is ahead of the GPU at the end.
    """

    times_s: Doubles
    energy_j: Doubles
    pieces: tuple[Piece, ...]
    lead_s: float


def idle_waveform(gpu: GpuSpec) -> Waveform:
    """One second of nothing, to be stretched to any length."""
    cells = np.array([[0, 0, 1, 0, 0, 0, 0, gpu.idle_w]], dtype=np.float64).T
    piece = Piece(cells, 0, 0, 1, 0, 0)
    return Waveform(np.array([0.0, 1.0]), np.array([0.0, gpu.idle_w]), (piece,), 0.0)


class _Timing(NamedTuple):
    """Per kernel, but for `lead_s`. Only a collective on the second stream has a `sent_s`."""

    finished_s: Doubles
    wait_s: Doubles  # for the host
    joined_s: Doubles  # for the second stream
    sent_s: Doubles
    lead_s: float


def launched_waveform(
    kernels: Kernels, gpu: GpuSpec, host: Host, lead_s: float, replayed: bool = False
) -> Waveform:
    """Kernels launched by a host that starts `lead_s` ahead.

    None starts before its launch, and a launch waits for room in the queue.
    """
    beside = kernels.kind == Kind.OVERLAPPED
    costs = kernel_costs(
        replace(kernels, kind=np.where(beside, Kind.COLLECTIVE, kernels.kind)), gpu
    )
    gap_s = np.where(kernels.kind == Kind.SYNC, 0, gpu.gap_us * 1e-6)
    dispatches = np.maximum(kernels.dispatches, 0.0 if replayed else BARE_LAUNCH_DISPATCHES)
    launch_s = dispatches * host.dispatch_us * 1e-6

    def timed(busy_s: Doubles) -> _Timing:
        return _timing(kernels, gap_s + busy_s, sending_s, launch_s, lead_s, host.sync_us * 1e-6)

    sending_s, sending_j = beside * costs.duration_s, beside * (costs.core_j + costs.memory_j)
    if not beside.any():
        timing = timed(costs.duration_s)
        return timed_waveform(costs, gap_s, timing.wait_s, gpu, timing.lead_s)

    def meanwhile(timing: _Timing, work_s: Doubles, amounts: Doubles) -> Doubles:
        """How much of the collectives' `amounts` falls within each kernel's work."""
        ends_s, totals = timing.sent_s[beside], running_total(amounts[beside])
        times_s = np.column_stack([ends_s - sending_s[beside], ends_s]).ravel()
        spans_s = np.array([timing.finished_s - work_s, timing.finished_s])
        return np.asarray(np.ptp(np.interp(spans_s, times_s, totals.repeat(2)[1:-1]), axis=0))

    on_main = ~beside & (kernels.kind != Kind.JOIN)
    costs = KernelCosts(*(column * on_main for column in vars(costs).values()))
    shared_s = meanwhile(timed(costs.duration_s), costs.work_s, sending_s)
    work_s = costs.work_s + COLLECTIVE_SLOWDOWN * shared_s
    timing = timed(costs.latency_s + work_s)
    work_s += timing.joined_s
    memory_j = costs.memory_j + meanwhile(timing, work_s, sending_j)
    costs = replace(costs, work_s=work_s, memory_j=memory_j)
    return timed_waveform(costs, gap_s, timing.wait_s, gpu, timing.lead_s)


def _timing(
    kernels: Kernels,
    busy_s: Doubles,
    sending_s: Doubles,
    launch_s: Doubles,
    lead_s: float,
    sync_s: float,
) -> _Timing:
    is_sync, is_join = kernels.kind == Kind.SYNC, kernels.kind == Kind.JOIN
    ends_s = np.zeros(LAUNCH_QUEUE + len(kernels))
    ends_s[:LAUNCH_QUEUE] = -np.inf
    wait_s, joined_s, sent_s = np.zeros((3, len(kernels)))
    host_s, gpu_s, link_s = -lead_s, 0.0, 0.0
    # Only a run's last kernel waits, and every kernel that the queue waits on has a known end.
    waits = np.flatnonzero(is_sync | is_join) + 1
    bounds = {*range(0, len(kernels), LAUNCH_QUEUE), *waits, len(kernels)}
    for first, stop in pairwise(sorted(bounds)):
        run = slice(first, stop)
        launched_s = _in_turn(launch_s[run], ready_s=ends_s[run], free_s=host_s)
        finished_s = _in_turn(busy_s[run], ready_s=launched_s, free_s=gpu_s)
        if is_sync[stop - 1]:
            launched_s[-1] = finished_s[-1] = finished_s[-1] + sync_s
        wait_s[run] = np.maximum(np.diff(finished_s, prepend=gpu_s) - busy_s[run], 0)
        if len(sends := np.flatnonzero(sending_s[run])):
            sent_s[first + sends] = _in_turn(sending_s[first + sends], finished_s[sends], link_s)
            link_s = sent_s[first + sends[-1]]
        if is_join[stop - 1]:
            joined_s[stop - 1] = max(link_s - finished_s[-1], 0)
            finished_s[-1] += joined_s[stop - 1]
        ends_s[first + LAUNCH_QUEUE : stop + LAUNCH_QUEUE] = finished_s
        host_s, gpu_s = launched_s[-1], finished_s[-1]
    return _Timing(ends_s[LAUNCH_QUEUE:], wait_s, joined_s, sent_s, float(gpu_s - host_s))


def _in_turn(lengths_s: Doubles, ready_s: Doubles, free_s: float) -> Doubles:
    """When each task ends, if it starts once it is ready and the one before has ended."""
    totals_s = lengths_s.cumsum()
    delays_s: Doubles = np.maximum.accumulate(np.maximum(ready_s - totals_s + lengths_s, free_s))
    return np.asarray(totals_s + delays_s)


def timed_waveform(
    costs: KernelCosts, gap_s: Doubles, wait_s: Doubles, gpu: GpuSpec, lead_s: float = 0.0
) -> Waveform:
    """Kernels that each follow `wait_s` of waiting for the host and `gap_s` of the GPU's own."""
    quiet_s = wait_s + gap_s + costs.latency_s
    full_s = costs.work_s - costs.tail_s
    dynamic_j = costs.core_j + costs.memory_j
    tail_weight_s = costs.tail_s * gpu.tail_fill
    tail_j = dynamic_j * tail_weight_s / np.maximum(full_s + tail_weight_s, np.finfo(float).tiny)
    lengths_s = np.column_stack([quiet_s, full_s, costs.tail_s]).ravel()
    added_j = np.column_stack([np.zeros_like(tail_j), dynamic_j - tail_j, tail_j]).ravel()
    times_s = running_total(lengths_s)
    energy_j = running_total(added_j) + gpu.idle_w * times_s

    starts_s, starts_j = times_s[::3], energy_j[::3]
    core_s = costs.work_s * costs.core_share
    firsts = _cell_starts(starts_s[:-1], own_cell=(core_s > OWN_CELL_S) | (costs.work_s == 0))
    clocked_s = core_s + gap_s + costs.latency_s
    per_kernel = [clocked_s, costs.work_s - core_s, wait_s, costs.core_j, costs.memory_j]
    cells = np.vstack(
        [
            np.add.reduceat(per_kernel, firsts, axis=1),
            starts_s[firsts],
            starts_j[firsts],
            np.diff(starts_j[firsts], append=starts_j[-1]),
        ]
    )
    cells = cells[:, cells[-1] > 0]
    cuts = np.flatnonzero(np.diff(cells[5] // PIECE_S)) + 1
    parts = np.split(cells, cuts, axis=1) if cells.size else []
    pieces = tuple(Piece(part, *part[:5].sum(axis=1).tolist()) for part in parts)
    return Waveform(times_s, energy_j, pieces, lead_s)


def _cell_starts(starts_s: Doubles, own_cell: Mask) -> Indices:
    begins = own_cell | (np.diff(starts_s // CELL_S, prepend=-1) > 0)
    begins[1:] |= own_cell[:-1]
    return np.flatnonzero(begins)


def running_total(values: Doubles) -> Doubles:
    """Cumulative sums, starting with zero."""
    totals = np.zeros(len(values) + 1)
    np.cumsum(values, out=totals[1:])
    return totals
