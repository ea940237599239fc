"""Simulating a plan of captures, into a corpus or into memory."""

import hashlib
import math
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracecap.campaigns import PlannedCapture
from tracecap.datasets.store.trace_file import TraceWriter, is_stored
from tracecap.errors import InputError, warn
from tracecap.files import remove_stale_partials
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Phase, Trace, TraceMeta
from tracecap.twin.bench import EPOCH, PHYSICS_VERSION, Bench, Stretch, derived_seed
from tracecap.twin.rig import TwinRig
from tracecap.twin.stream import BLOCK_SAMPLES, Stream, sample_count
from tracecap.workloads import Workload, revision
from tracecap.workloads.memory import TooLargeError, check_fits
from tracecap.workloads.profiler import ProfiledTimeline

# Captures of one workload share their waveforms, so they go to a worker together.
CAPTURES_PER_TASK = 10
FILE_OVERHEAD_BYTES = 300_000
LONGEST_BLOCK_S = 60.0
MOST_BYTES_IN_MEMORY = 4e9
SHRINK = "lower `rate_hz=`, `duration_s=` or `captures=`"


@dataclass(frozen=True)
class ProfiledCapture:
    """Like a `PlannedCapture`, of a profiler trace played in a loop."""

    workload: ProfiledTimeline
    index: int
    duration_s: float

    @property
    def name(self) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', self.workload.name)[:100]}_{self.index:03d}"


Capture = PlannedCapture | ProfiledCapture
Ranks = Literal["each", "first", "sum"]


@dataclass(frozen=True)
class _Take:
    """One trace to be made. `name` holds a digest of all that shapes it."""

    bench: Bench
    duration_s: float
    rate_hz: float
    name: str


class Simulation:
    """The captures of a plan, timed back to back from `start`.

    A workload on several GPUs gives a trace for `each` rank, for the `first`, or for their `sum`.
    """

    def __init__(
        self,
        plan: Sequence[Capture],
        rig: TwinRig,
        *,
        seed: int = 0,
        rate_hz: float | None = None,
        start: datetime | None = None,
        device: str | None = None,
        ranks: Ranks | None = None,
        skip_too_large: bool = False,
    ) -> None:
        self.rig = rig
        self._takes: list[_Take] = []
        _, rate_hz = rig.choose(None, rate_hz)
        settings = (PHYSICS_VERSION, rig.model_dump_json(), rate_hz, start, device)
        elapsed_s, identity = 0.0, cache(_identity)
        for capture in _fitting(plan, rig, skip_too_large):
            workload, duration_s = capture.workload, float(capture.duration_s)
            own_seed = derived_seed(seed, rig.gpu.name, workload.name, capture.index)
            began = (start or EPOCH) + timedelta(seconds=min(elapsed_s, 1e11))
            digest = derived_seed(own_seed, duration_s, *settings, identity(workload))
            watched = _watched(workload, ranks)
            for rank in watched:
                is_one = len(watched) == 1
                named = device if is_one or device is None else f"{device}:{rank}"
                bench = Bench(rig, [Stretch(workload)], own_seed, named, began, rank=rank)
                part = "_sum" if rank is None else "" if is_one else f"_rank{rank}"
                name = f"{capture.name}{part}_{digest % (1 << 32):08x}"
                self._takes.append(_Take(bench, duration_s, rate_hz, name))
            elapsed_s += duration_s

    def store(self, folder: Path, workers: Workers = IN_PROCESS) -> list[Path]:
        """Write one file per trace, keeping those already there, and return their paths."""
        paths = {take.name: folder / f"{take.name}.h5" for take in self._takes}
        missing = [take for take in self._takes if not is_stored(paths[take.name])]
        needed = self._sample_bytes(missing) + len(missing) * FILE_OVERHEAD_BYTES
        existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if needed > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"{folder}: {len(missing)} traces need {needed / 1e9:,.2f} GB, but the disk has "
                f"{free / 1e9:,.2f} GB free; {SHRINK}, or free some space"
            )
        remove_stale_partials(folder)
        if missing:  # workers may have been started in another folder
            workers.map(partial(_write_all, folder.absolute()), _batches(missing), "Simulating")
        return list(paths.values())

    def traces(self, workers: Workers = IN_PROCESS) -> list[Trace]:
        """The same traces as `store` writes, in memory."""
        if (needed := self._sample_bytes(self._takes)) > MOST_BYTES_IN_MEMORY:
            raise InputError(
                f"these traces need {needed / 1e9:,.1f} GB, and at most "
                f"{MOST_BYTES_IN_MEMORY / 1e9:g} GB are held in memory; "
                f"store them in a corpus with `output=...`, or {SHRINK}"
            )
        return list(chain(*workers.map(_render_all, _batches(self._takes), "Simulating")))

    def _sample_bytes(self, takes: Sequence[_Take]) -> int:
        samples = sum(sample_count(take.duration_s, take.rate_hz) for take in takes)
        return samples * (4 if self.rig.sensor == "nvml" else 2)


def simulate_corpus(
    plan: Sequence[Capture],
    rig: TwinRig,
    folder: Path,
    *,
    workers: Workers = IN_PROCESS,
    **settings: Any,
) -> list[Path]:
    """Store a `Simulation`, whose keywords are the `settings`."""
    return Simulation(plan, rig, **settings).store(folder, workers)


def _watched(workload: Workload | ProfiledTimeline, ranks: Ranks | None) -> Sequence[int | None]:
    if not isinstance(workload, Workload) or workload.ranks == 1:
        return [0]
    if ranks is None:  # plain `training_ddp` is promised to give one trace for a capture
        ranks = "first" if workload.variant == "ddp" else "each"
    return range(workload.ranks) if ranks == "each" else [0 if ranks == "first" else None]


def _batches(takes: Sequence[_Take]) -> list[list[_Take]]:
    runs = (list(run) for _, run in groupby(takes, lambda take: take.bench.stretches))
    return [
        run[first : first + CAPTURES_PER_TASK]
        for run in runs
        for first in range(0, len(run), CAPTURES_PER_TASK)
    ]


def _identity(workload: Workload | ProfiledTimeline) -> str:
    if isinstance(workload, Workload):
        return workload.name + revision(workload)
    timings = workload.start_s.tobytes() + workload.duration_s.tobytes()
    return f"{workload.label} {hashlib.sha256(timings).hexdigest()}"


def _fitting(plan: Sequence[Capture], rig: TwinRig, skip: bool) -> list[Capture]:
    refused: dict[object, TooLargeError] = {}
    for workload in dict.fromkeys(capture.workload for capture in plan):
        try:
            if isinstance(workload, Workload):
                check_fits(workload, rig.gpu.memory_gb * 1e9, f"the {rig.gpu.name}")
        except TooLargeError as error:
            refused[workload] = error
    kept = [capture for capture in plan if capture.workload not in refused]
    if refused and not (skip and kept):
        raise next(iter(refused.values()))
    if refused:
        names = ", ".join(map(str, refused))
        warn(f"left out {len(refused)} workloads that don't fit the {rig.gpu.name}: {names}")
    return kept


def _write_all(folder: Path, takes: Sequence[_Take]) -> None:
    for take in takes:
        stream = take.bench.stream(take.rate_hz)
        with TraceWriter(folder) as writer:
            channel = writer.add_channel(stream.meta, stream.dtype)
            channel.meta = _play(stream, take.duration_s, channel.append)
            writer.commit(folder / f"{take.name}.h5")


def _render_all(takes: Sequence[_Take]) -> list[Trace]:
    traces = []
    for take in takes:
        blocks: list[NDArray[Any]] = []
        meta = _play(take.bench.stream(take.rate_hz), take.duration_s, blocks.append)
        traces.append(Trace(np.concatenate(blocks), meta, source=take.name))
    return traces


def _play(stream: Stream, duration_s: float, keep: Callable[[NDArray[Any]], None]) -> TraceMeta:
    """Hand each block to `keep`, and return the metadata with every phase."""
    block_samples = min(BLOCK_SAMPLES, math.ceil(LONGEST_BLOCK_S * stream.rate_hz))
    phases: list[Phase] = []
    for block in stream.blocks(duration_s, block_samples):
        keep(block)
        more = stream.take_phases()
        if phases and more and phases[-1].name == more[0].name:  # the block's end cut it in two
            more[0] = more[0].model_copy(update={"start_s": phases.pop().start_s})
        phases += more
    return stream.meta.model_copy(update={"phases": tuple(phases)})
