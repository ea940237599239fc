"""The twin as an instrument, to rehearse a capture or feed a monitor with no hardware."""

import math
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self

from tracecap.capture.instrument import EMULATOR_MARK, Block, Instrument, RecordPlan
from tracecap.capture.rig import Rig
from tracecap.trace import Phase
from tracecap.twin import Bench, Stretch, TwinRig, load_twin_rig
from tracecap.twin.stream import sample_count
from tracecap.workloads import Workload, parse_workload
from tracecap.workloads.memory import check_fits

DEFAULT_WORKLOAD = "llama8b_serve"
TICK_S = 0.1
MAX_BLOCK_SAMPLES = 1 << 20
LEAST_SAMPLES = 3


class Twin(Instrument):
    """Plays `stretches`, in real time if `paced`. Either may be changed before `start`."""

    streams = True

    def __init__(self, rig: Rig, twin: TwinRig) -> None:
        self.rig, self._twin = rig, twin
        self.identity = f"tracecap twin of the {twin.gpu.name} ({EMULATOR_MARK.lower()})"
        self.stretches = [Stretch(parse_workload(DEFAULT_WORKLOAD))]
        self.paced = True
        self.seed = secrets.randbits(48)
        self._free_s = 0.0

    @classmethod
    def connect(cls, rig: Rig) -> Self:
        return cls(rig, load_twin_rig(rig.resource or rig.name))

    def expect(self, workload: Workload, seed: int) -> None:
        check_fits(workload, self._twin.gpu.memory_gb * 1e9, f"the {self._twin.gpu.name}")
        self.stretches, self.seed = [Stretch(workload)], seed

    def prepare(self, rate_hz: float | None, duration_s: float | None) -> RecordPlan:
        self._rate_hz = self._twin.choose(None, rate_hz)[1]
        self._planned = sample_count(duration_s, self._rate_hz) if duration_s else math.inf
        return RecordPlan(self._rate_hz, duration_s)

    def start(self) -> None:
        # Unpaced records follow one another on the simulated clock, which runs ahead of ours.
        self._start_s, self._started_s = max(time.time(), self._free_s), time.monotonic()
        start = datetime.fromtimestamp(self._start_s, UTC)
        self.seed += 1
        bench = Bench(self._twin, self.stretches, self.seed, self.rig.channels[0].device, start)
        self._stream, self._points = bench.stream(self._rate_hz), self._planned

    def finish(self) -> None:
        taken = round((time.monotonic() - self._started_s) * self._rate_hz)
        self._points = min(self._points, max(taken, LEAST_SAMPLES))

    def blocks(self) -> Iterator[Block]:
        stream = self._stream
        meta = stream.meta.updated(
            # As with a real instrument, what is running is for the caller to say.
            **dict.fromkeys(("label", "family", "workload", "strategy", "run")),
            groups={},
            settings={**stream.meta.settings, "instrument": self.identity},
        )
        while (left := self._points - stream.position) > 0:
            tick = math.ceil(self._rate_hz * (TICK_S if self.paced else 10))
            samples = stream.read(int(min(tick, MAX_BLOCK_SAMPLES, left)))
            end_s = stream.position / self._rate_hz
            self._free_s = self._start_s + end_s
            if self.paced:
                time.sleep(max(self._started_s + end_s - time.monotonic(), 0))
            yield Block(0, meta, samples)

    def phases(self) -> list[Phase]:
        return self._stream.take_phases()
