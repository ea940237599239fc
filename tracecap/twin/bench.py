"""A simulated bench: workloads in turn on the GPUs of one node, seen through any of its sensors."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tracecap.errors import InputError
from tracecap.trace import Trace, TraceMeta
from tracecap.twin.board import Board, BoardChunk, Job, Play
from tracecap.twin.node import Node, summed
from tracecap.twin.plays import Load, Playable, plays
from tracecap.twin.rig import NvmlSpec, TwinRig
from tracecap.twin.sensors import analog_reading, nvml_reading, supply_as_built, true_power
from tracecap.twin.stream import MarkLog, Stream
from tracecap.workloads import Workload, parse_workload
from tracecap.workloads.profiler import ProfiledTimeline

# Raise this with any change that alters the samples for a seed: it is part of file names.
PHYSICS_VERSION = 2
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
DEVICE, NODE = "twin-gpu-0", "twin-node"
# A stretch joins its workload at a random moment in this span, which is longer than most steps.
JOINED_AFTER_S = (1.0, 21.0)
THROUGHPUT_S = 20.0

_BOARD, _SCHEDULES, _SUPPLY, _SENSOR, _VARIETY = range(5)


class Stretch(NamedTuple):
    """A workload that is already in its steady state, for some seconds."""

    workload: Playable | str
    seconds: float = math.inf


@dataclass(frozen=True)
class Bench:
    """The stretches run in turn, and the last runs on for ever.

    Every stream of a bench shows the same board power on the same clock. Stretches given as a
    generator may be endless, but serve only one stream.
    """

    rig: TwinRig
    stretches: Iterable[Stretch]
    seed: int = 0
    device: str | None = None
    start: datetime | None = None
    sensor_seed: int = 0
    """Benches that differ only in this are the GPUs of one job, each with a sensor of its own."""
    rank: int | None = 0
    """Which GPU of the node is watched; it idles through a workload with too few ranks to reach it.

    None is one meter on as many GPUs as the stretches use.
    """

    def __post_init__(self) -> None:
        if self.rank is not None and self.rank < 0:
            raise InputError(f"a bench's rank is {self.rank}; expected 0 or more, or None")
        object.__setattr__(self, "rig", self.rig.drawn(self._rng(_VARIETY)))

    def trace(
        self,
        duration_s: float | None = None,
        rate_hz: float | None = None,
        sensor: str | None = None,
    ) -> Trace:
        """The first `duration_s`, by default all of the stretches, in memory."""
        if duration_s is None:
            duration_s = sum(stretch.seconds for stretch in self._listed()) or math.inf
        return self.stream(rate_hz, sensor).trace(duration_s)

    def stream(self, rate_hz: float | None = None, sensor: str | None = None) -> Stream:
        sensor, rate_hz = self.rig.choose(sensor, rate_hz)
        instrument = self.rig.sensors[sensor]
        log = MarkLog()
        chunks = log.watch(self._chunks())
        own = np.trim_zeros([self.sensor_seed, self.rank or 0], "b")
        rng = self._rng(_SENSOR, list(self.rig.sensors).index(sensor), *own)
        settings: dict[str, Any] = {"sensor": sensor}
        if isinstance(instrument, NvmlSpec):
            reading = nvml_reading(chunks, self.rig, instrument, rate_hz, rng)
            kind = {"sensor": "telemetry", "coupling": "dc"}
            settings["update_period_s"] = instrument.update_ms / 1000
            settings["window_s"] = instrument.window_ms / 1000
        else:
            supply = supply_as_built(self.rig, self._gpu_rng(_SUPPLY, self.rank))
            full_scale = instrument.full_scale * len(self._watched())
            instrument = instrument.model_copy(update={"full_scale": full_scale})
            reading = analog_reading(chunks, self.rig, supply, instrument, rate_hz, rng)
            kind = {"sensor": "external", "coupling": "ac" if instrument.highpass_hz else "dc"}
            settings["full_scale"] = instrument.full_scale
        meta = self._meta(rate_hz, settings).updated(
            name="current" if reading.unit == "A" else "power",
            unit=reading.unit,
            scale=reading.scale,
            offset=reading.offset,
            **kind,
        )
        return Stream(reading, meta, rate_hz, log)

    def power(self, rate_hz: float) -> Stream:
        """True board power in watts, after the supply and before any sensor."""
        log = MarkLog()
        supply = supply_as_built(self.rig, self._gpu_rng(_SUPPLY, self.rank))
        reading = true_power(log.watch(self._chunks()), supply, rate_hz, self._rng(_SENSOR))
        return Stream(
            reading, self._meta(rate_hz, {}).updated(unit="W", coupling="dc"), rate_hz, log
        )

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))

    def _gpu_rng(self, purpose: int, rank: int | None) -> np.random.Generator:
        return self._rng(purpose, rank) if rank else self._rng(purpose)

    def _board(self, rank: int) -> Board:
        return Board(self.rig, self._gpu_rng(_BOARD, rank))

    def _watched(self) -> Sequence[int]:
        if self.rank is not None:
            return [self.rank]
        if not self._listed():
            raise InputError("a node's meter needs its stretches as a list, to count the GPUs")
        return range(max(ranks_of(_resolve(stretch.workload)) for stretch in self._listed()))

    def _listed(self) -> Sequence[Stretch]:
        return self.stretches if isinstance(self.stretches, Sequence) else ()

    def _chunks(self) -> Iterator[BoardChunk]:
        boards = [self._board(rank).chunks(self._jobs(rank)) for rank in self._watched()]
        return boards[0] if len(boards) == 1 else summed(boards)

    def plays(
        self, source: Playable, rank: int, seed: int, clock: Callable[[], float]
    ) -> Iterator[Play]:
        """What one GPU of the node does under a workload, for ever."""
        if rank >= ranks_of(source):
            return plays(Load(0), self.rig, seed, clock)
        if not isinstance(source, Workload) or source.ranks == 1:
            return plays(source, self.rig, seed, clock)
        boards = [self._board(each) for each in range(source.ranks)]
        for board in boards:
            board.reseed(seed)
        return Node(source, self.rig, seed, boards).plays(rank)

    def _jobs(self, rank: int) -> Iterator[Job]:
        rng = self._rng(_SCHEDULES)
        source = None
        for workload, seconds in self.stretches:
            if not seconds >= 0:
                raise InputError(f"a stretch lasts {seconds} s; expected zero or more")
            source = _resolve(workload)
            seed, skip_s = int(rng.integers(1 << 31)), rng.uniform(*JOINED_AFTER_S)
            skip_s = 0.0 if isinstance(source, Load) else skip_s
            yield Job(partial(self.plays, source, rank, seed), skip_s, seconds)
        if source is None:
            raise InputError("a bench has nothing to run; give it at least one stretch")

    def _meta(self, rate_hz: float, settings: dict[str, Any]) -> TraceMeta:
        """What was run is copied into the metadata here. The physics never reads it."""
        described = [_describe(_resolve(stretch.workload)) for stretch in self._listed()]
        agreed = {
            key: value
            for key, value in (described[0] if described else {}).items()
            if all(each.get(key) == value for each in described)
        }
        if self.rank is None:
            agreed["gpu_count"] = len(self._watched())
        twin = {"gpu": self.rig.gpu.name, "seed": str(self.seed), "physics": PHYSICS_VERSION}
        return TraceMeta(
            origin="simulated",
            rate_hz=rate_hz,
            start=self.start or EPOCH,
            rig=self.rig.name,
            device=self.device or (NODE if self.rank is None else f"twin-gpu-{self.rank}"),
            run=f"twin-{self.seed:x}",
            settings={**twin, **settings},
            **agreed,
        )


def _resolve(workload: Playable | str) -> Playable:
    if isinstance(workload, str):
        return parse_workload("other_idle" if workload == "idle" else workload)
    return workload


def ranks_of(source: Playable) -> int:
    return source.ranks if isinstance(source, Workload) else 1


def _describe(source: Playable) -> dict[str, Any]:
    if isinstance(source, Load):
        return {}
    if isinstance(source, ProfiledTimeline):
        return {"label": source.label, "family": source.name, "workload": source.name}
    return source.tags


def derived_seed(*parts: object) -> int:
    """A seed of its own for each combination, so that no two captures share their noise."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def simulate_trace(
    workload: Playable | str,
    rig: TwinRig,
    seed: int = 0,
    duration_s: float = 5.0,
    rate_hz: float | None = None,
    sensor: str | None = None,
) -> Trace:
    """One capture of one workload, in memory."""
    source = _resolve(workload)
    name = repr(source) if isinstance(source, Load) else source.name
    bench = Bench(rig, [Stretch(source)], derived_seed(int(seed), rig.gpu.name, name))
    return bench.trace(duration_s, rate_hz, sensor)


def throughput(workload: Workload | str, rig: TwinRig) -> float:
    """Work per second under the power limit. For training and evasion, that is tokens trained."""
    steady = dict.fromkeys(type(rig.variation).model_fields, 0.0)
    variation = rig.variation.model_copy(update=steady)
    host = rig.host.model_copy(update={"straggles_per_s": 0.0})
    rig = rig.model_copy(update={"variation": variation, "host": host, "variety": ()})
    played = partial(Bench(rig, ()).plays, _resolve(workload), 0, 0)
    job = Job(played, JOINED_AFTER_S[0], THROUGHPUT_S)
    return Board(rig, np.random.default_rng(0)).rate_of_work(job)
