"""What the twin can run, as an endless row of waveforms. Labels stop here."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tracecap.errors import InputError
from tracecap.twin.board import Play
from tracecap.twin.rig import GpuSpec, Host, TwinRig
from tracecap.twin.roofline import KernelCosts, kernel_costs
from tracecap.twin.waveform import Waveform, launched_waveform, timed_waveform
from tracecap.types import Doubles
from tracecap.workloads import Workload, blocks
from tracecap.workloads.kernels import SYNC, KernelBlock, Kernels, Kind, Precision
from tracecap.workloads.profiler import ProfiledTimeline

# The host's lead is rounded down to one of these, so that a block has few waveforms.
LEADS_S = (0.032, 0.008, 0.002, 0.0005, 0.0)
CACHED_WORKLOADS = 8
CACHED_POINTS = 2_000_000
LOAD_SIDE = 4096
LOAD_PRODUCTS = 16
LOAD_BURST_S = 0.004
# Longer gaps in a profiler trace are marked as idle.
RECORDED_PAUSE_S = 0.02
SHORTEST_RECORDING_S = 0.001


@dataclass(frozen=True)
class Load:
    """Matrix products for about the share `level` of the time, in bursts of a few milliseconds."""

    level: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.level <= 1:
            raise InputError(f"a load's level is {self.level}; expected 0 (idle) to 1 (full)")


Playable = Workload | ProfiledTimeline | Load


def plays(source: Playable, rig: TwinRig, seed: int, clock: Callable[[], float]) -> Iterator[Play]:
    if isinstance(source, ProfiledTimeline):
        return itertools.cycle(_recorded_plays(source, rig.gpu))
    schedule = _load_blocks(source) if isinstance(source, Load) else blocks(source, seed, clock)
    return _launched_plays(schedule, _waveforms(source, rig.gpu, rig.host))


class _Waveforms:
    """One workload's waveforms, in bounded memory."""

    def __init__(self, gpu: GpuSpec, host: Host) -> None:
        self._gpu, self._host = gpu, host
        self._known: dict[Hashable, Waveform] = {}
        self._points = 0
        self._lock = threading.Lock()  # a Dask worker runs several tasks in one process

    def get(self, key: Hashable, kernels: Kernels, lead_s: float, replayed: bool) -> Waveform:
        lead_s = next(step_s for step_s in LEADS_S if step_s <= max(lead_s, 0))
        waveform = self._known.get((key, lead_s))
        if waveform is None:
            waveform = launched_waveform(kernels, self._gpu, self._host, lead_s, replayed)
            with self._lock:
                while self._known and self._points > CACHED_POINTS:
                    self._points -= len(self._known.pop(next(iter(self._known))).times_s)
                if self._known.setdefault((key, lead_s), waveform) is waveform:
                    self._points += len(waveform.times_s)
        return waveform


@lru_cache(CACHED_WORKLOADS)
def _waveforms(source: Workload | Load, gpu: GpuSpec, host: Host) -> _Waveforms:
    return _Waveforms(gpu, host)


def _launched_plays(schedule: Iterator[KernelBlock], waveforms: _Waveforms) -> Iterator[Play]:
    leads_s: dict[int | None, float] = {}  # each stage of a pipeline has a host of its own
    for block in schedule:
        if block.turn.rank is None and len(leads_s) > 1:
            leads_s = {None: min(leads_s.values())}
        if block.kernels is None:
            leads_s = {}
            yield Play(block.phase, None, block.pause_s, block.work)
        elif len(block.kernels):
            lead_s = leads_s.get(block.turn.rank, 0.0)
            waveform = waveforms.get(block.key, block.kernels, lead_s, block.replayed)
            leads_s[block.turn.rank] = waveform.lead_s
            yield Play(block.phase, waveform, 0.0, block.work, block.turn)


def _load_blocks(load: Load) -> Iterator[KernelBlock]:
    if load.level == 0:
        return itertools.repeat(KernelBlock("idle", None, None, 1.0))
    product = (2 * LOAD_SIDE**3, 6 * LOAD_SIDE**2, Kind.MATMUL, Precision.HALF, 1)
    burst = Kernels.join([Kernels.from_rows([product] * LOAD_PRODUCTS), SYNC])
    rest = KernelBlock("compute", None, None, LOAD_BURST_S * (1 / load.level - 1))
    return itertools.cycle([KernelBlock("compute", "burst", burst, work=LOAD_PRODUCTS), rest])


def _recorded_plays(timeline: ProfiledTimeline, gpu: GpuSpec) -> list[Play]:
    """The recorded timings as they are. Where streams overlap, the earlier kernel has the GPU."""
    ends_s = np.maximum.accumulate(timeline.start_s + timeline.duration_s)
    if ends_s[-1] < SHORTEST_RECORDING_S:
        raise InputError(
            f"{timeline.name}: its kernels span {ends_s[-1] * 1e6:.3g} µs; expected at least "
            f"{SHORTEST_RECORDING_S * 1e3:g} ms, so profile one or more whole steps"
        )
    free_s = np.concatenate([[0.0], ends_s[:-1]])
    wait_s = np.maximum(timeline.start_s - free_s, 0)
    duration_s = ends_s - free_s - wait_s
    phases = np.array(timeline.phases)
    pauses = wait_s > RECORDED_PAUSE_S
    begins = np.flatnonzero(pauses | np.concatenate([[True], phases[1:] != phases[:-1]]))
    recorded = []
    for first, stop in itertools.pairwise([*begins.tolist(), len(phases)]):
        if pauses[first]:
            recorded.append(Play("idle", None, float(wait_s[first])))
            wait_s[first] = 0
        run = slice(first, stop)
        costs = _recorded_costs(timeline.kernels[run], duration_s[run], gpu)
        waveform = timed_waveform(costs, np.zeros(stop - first), wait_s[run], gpu)
        recorded.append(Play(timeline.phases[first], waveform))
    return recorded


def _recorded_costs(kernels: Kernels, duration_s: Doubles, gpu: GpuSpec) -> KernelCosts:
    """A kernel of unknown size is taken to work at the usual rate of its kind."""
    unknown = kernels.bytes == 0
    is_math = np.isin(kernels.kind, [Kind.MATMUL, Kind.ATTENTION, Kind.CONVOLUTION])
    filled = replace(
        kernels,
        flops=np.where(unknown & is_math, 1e12, kernels.flops),
        bytes=np.where(unknown, 1e9, kernels.bytes),
    )
    costs = kernel_costs(filled, gpu)
    latency_s = np.minimum(costs.latency_s, duration_s / 2)
    work_s = duration_s - latency_s
    # A kernel that ran slower than the roofline spreads the same energy over more time.
    share = np.minimum(work_s / costs.work_s, 1)
    return KernelCosts(
        latency_s=latency_s,
        work_s=work_s,
        tail_s=np.minimum(costs.tail_s, work_s / 3),
        core_share=np.zeros_like(work_s),  # the recorded clock is already in the timings
        core_j=costs.core_j * share + gpu.busy_w * np.maximum(work_s - costs.work_s, 0),
        memory_j=costs.memory_j * share,
    )
