"""Writing simulated captures to a corpus."""

import hashlib
import math
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path

from tracecap.campaigns import PlannedCapture
from tracecap.datasets.store.trace_file import TraceWriter, is_stored
from tracecap.errors import InputError, warn
from tracecap.files import remove_stale_partials
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Phase
from tracecap.twin.bench import EPOCH, PHYSICS_VERSION, Bench, Stretch, derived_seed
from tracecap.twin.rig import TwinRig
from tracecap.twin.stream import BLOCK_SAMPLES, sample_count
from tracecap.workloads import Workload
from tracecap.workloads.memory import TooLargeError, check_fits
from tracecap.workloads.profiler import ProfiledTimeline

# Captures of one workload share their waveforms, so they go to a worker together.
CAPTURES_PER_TASK = 10
FILE_OVERHEAD_BYTES = 300_000
LONGEST_BLOCK_S = 60.0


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


@dataclass(frozen=True)
class _Recording:
    bench: Bench
    duration_s: float
    rate_hz: float
    path: Path


def simulate_corpus(
    plan: Sequence[Capture],
    rig: TwinRig,
    folder: Path,
    *,
    seed: int = 0,
    rate_hz: float | None = None,
    workers: Workers = IN_PROCESS,
    start: datetime | None = None,
    device: str | None = None,
    skip_too_large: bool = False,
) -> list[Path]:
    """Write one file per capture, timed back to back from `start`, and return their paths.

    A file's name holds a digest of all that shapes it, so one that is already there is kept.
    """
    _, rate_hz = rig.choose(None, rate_hz)
    tasks = []
    elapsed_s = 0.0
    for workload, captures in groupby(_fitting(plan, rig, skip_too_large), lambda c: c.workload):
        recordings = []
        settings = (
            PHYSICS_VERSION,
            rig.model_dump_json(),
            rate_hz,
            start,
            device,
            _identity(workload),
        )
        for capture in captures:
            own_seed = derived_seed(seed, rig.gpu.name, workload.name, capture.index)
            began = (start or EPOCH) + timedelta(seconds=min(elapsed_s, 1e11))
            bench = Bench(rig, [Stretch(workload)], own_seed, device, began)
            digest = derived_seed(own_seed, float(capture.duration_s), *settings)
            path = folder / f"{capture.name}_{digest % (1 << 32):08x}.h5"
            recordings.append(_Recording(bench, capture.duration_s, rate_hz, path))
            elapsed_s += capture.duration_s
        tasks.append(recordings)

    missing = [[each for each in task if not is_stored(each.path)] for task in tasks]
    _check_disk(folder, [each for task in missing for each in task], rig)
    remove_stale_partials(folder)
    batches = [
        [_absolute(each) for each in task[first : first + CAPTURES_PER_TASK]]
        for task in missing
        for first in range(0, len(task), CAPTURES_PER_TASK)
    ]
    if batches:
        workers.map(_write_all, batches, "Simulating")
    return [each.path for task in tasks for each in task]


def _absolute(recording: _Recording) -> _Recording:
    """Workers may have been started in another folder."""
    return replace(recording, path=recording.path.absolute())


def _identity(workload: Workload | ProfiledTimeline) -> str:
    if isinstance(workload, Workload):
        return workload.name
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


def _check_disk(folder: Path, recordings: Sequence[_Recording], rig: TwinRig) -> None:
    sample_bytes = 4 if rig.sensor == "nvml" else 2
    samples = sum(sample_count(each.duration_s, each.rate_hz) for each in recordings)
    needed = samples * sample_bytes + len(recordings) * FILE_OVERHEAD_BYTES
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"{folder}: {len(recordings)} traces need {needed / 1e9:,.2f} GB, but the disk has "
            f"{free / 1e9:,.2f} GB free; lower --rate, --duration or --captures, or free some space"
        )


def _write_all(recordings: Sequence[_Recording]) -> None:
    for recording in recordings:
        stream = recording.bench.stream(recording.rate_hz)
        block_samples = min(BLOCK_SAMPLES, math.ceil(LONGEST_BLOCK_S * recording.rate_hz))
        phases: list[Phase] = []
        with TraceWriter(recording.path.parent) as writer:
            channel = writer.add_channel(stream.meta, stream.dtype)
            for block in stream.blocks(recording.duration_s, block_samples):
                channel.append(block)
                _extend(phases, stream.take_phases())
            channel.meta = stream.meta.model_copy(update={"phases": tuple(phases)})
            writer.commit(recording.path)


def _extend(phases: list[Phase], more: list[Phase]) -> None:
    """Join the two halves of a phase that the end of a block cut."""
    if phases and more and phases[-1].name == more[0].name:
        more[0] = more[0].model_copy(update={"start_s": phases.pop().start_s})
    phases += more
