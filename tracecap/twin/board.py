"""The GPU board: runs waveforms under its power limit, and says when each joule was drawn."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecap.twin.rig import TwinRig
from tracecap.twin.waveform import CELL_S, PIECE_S, Piece, Waveform, idle_waveform, running_total
from tracecap.types import Doubles
from tracecap.workloads.kernels import Turn

# The board runs for this long before time zero, so that the governor and the sensors settle.
LEAD_IN_S = 1.0
CHUNK_S = 1.0
LONGEST_PAUSE_PIECE_S = 5 * PIECE_S
LOWEST_CLOCK = 0.3
CLOCK_STEP = 0.008  # 15 MHz
LOWEST_VOLTAGE = 0.72  # of the boost clock's; above it, voltage is proportional to the clock
THERMAL_TIME_S = 25.0
HOST_DRIFT_TIME_S = 2.0
SHORTEST_WAIT_S = 10e-6


class Play(NamedTuple):
    """One run of a waveform, or a pause when there is none. `phase` is only passed along.

    `ran` is set where a node has already timed it.
    """

    phase: str
    waveform: Waveform | None
    pause_s: float = 0.0
    work: float = 0.0
    turn: Turn = Turn()
    ran: "Sequence[PlayedPiece] | None" = None


class Job(NamedTuple):
    """`plays`, given the job's own clock, from `skip_s` into the job and for `seconds`."""

    plays: Callable[[Callable[[], float]], Iterator[Play]]
    skip_s: float
    seconds: float


class Mark(NamedTuple):
    phase: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class BoardChunk:
    """About a second of board power. Within cell `c`, which starts at `edges_s[c]`,

    energy(t) = `offset_j[c]` + `level_w[c]` x t + `gain[c]` x tape(`origin_s[c]` + `speed[c]` x t),

    where the tape holds the waveforms end to end, and t counts from `start_s`.
    """

    start_s: float
    end_s: float
    edges_s: Doubles
    origin_s: Doubles
    speed: Doubles
    offset_j: Doubles
    level_w: Doubles
    gain: Doubles
    tape_s: Doubles
    tape_j: Doubles
    marks: list[Mark]
    others: tuple["BoardChunk", ...] = ()  # boards on the same meter

    def energy_j(self, times_s: Doubles) -> Doubles:
        """Energy drawn by each of the ascending `times_s`, less a constant of this chunk."""
        return sum((each.energy_j(times_s) for each in self.others), self._own_energy_j(times_s))

    def _own_energy_j(self, times_s: Doubles) -> Doubles:
        times_s = times_s - self.start_s
        first, last = np.searchsorted(self.edges_s[1:], times_s[[0, -1]], side="right")
        cells = slice(first, last + 1)
        bounds = np.empty(last - first + 2, dtype=np.intp)
        bounds[0], bounds[-1] = 0, len(times_s)
        bounds[1:-1] = np.searchsorted(times_s, self.edges_s[first + 1 : last + 1])
        counts = bounds[1:] - bounds[:-1]
        level_j = times_s * self.level_w[cells].repeat(counts)
        times_s *= self.speed[cells].repeat(counts)
        times_s += self.origin_s[cells].repeat(counts)
        # np.interp takes the slope of every point that it is given, so give it only those needed.
        low, high = np.searchsorted(self.tape_s, [times_s.min(), times_s.max()])
        needed = slice(max(low - 1, 0), high + 1)
        energy_j: Doubles = np.interp(times_s, self.tape_s[needed], self.tape_j[needed])
        energy_j *= self.gain[cells].repeat(counts)
        energy_j += self.offset_j[cells].repeat(counts)
        energy_j += level_j
        return energy_j


class Factors(NamedTuple):
    """On the rows of a piece's cells."""

    core_time: float
    memory_time: float
    host_time: float
    core_energy: float
    memory_energy: float

    def seconds(self, piece: Piece) -> float:
        working_s = piece.core_s * self.core_time + piece.memory_s * self.memory_time
        return working_s + piece.host_s * self.host_time

    def stretched(self, by: float) -> "Factors":
        """The same energy over a longer time."""
        return Factors(self.core_time * by, self.memory_time * by, self.host_time * by, *self[3:])


class PlayedPiece(NamedTuple):
    """A piece as it ran. The last five are its `Factors`."""

    waveform: Waveform
    piece: Piece
    seconds: float
    static_w: float
    core_time: float
    memory_time: float
    host_time: float
    core_energy: float
    memory_energy: float


class Board:
    """One GPU on one day. Its silicon, temperature and host differ a little with the seed."""

    def __init__(self, rig: TwinRig, rng: np.random.Generator) -> None:
        self._rig = rig
        self._rng = rng
        self._scalars = random.Random(int(self._rng.integers(1 << 62)))  # quicker, one at a time
        vary = rig.variation
        spreads = [vary.clock, vary.memory, vary.host, vary.power, vary.power, vary.power]
        factors = self._rng.lognormal(0, spreads).tolist()
        self._core_time, self._memory_time, self._host_time = factors[:3]
        self._core_energy, self._memory_energy, idle = factors[3:]
        self._idle_w = rig.gpu.idle_w * idle
        self._idle = idle_waveform(rig.gpu)
        self._clock = 1.0
        self._warmth = self._rng.uniform(0.2, 0.8)
        self._host_drift = 0.0

    def reseed(self, seed: int) -> None:
        """The same board, with other jitter."""
        self._scalars.seed(self._scalars.getrandbits(62) + seed)

    def chunks(self, jobs: Iterable[Job]) -> Iterator[BoardChunk]:
        """Board power for the jobs in turn, from `LEAD_IN_S` before zero. The last never ends."""
        start_s, end_s = -LEAD_IN_S, 0.0
        waiting = iter(jobs)
        job = next(waiting, None)
        while job is not None:
            following = next(waiting, None)
            end_s += job.seconds if following else math.inf
            if end_s > start_s:
                yield from self._job_chunks(job, start_s, end_s)
            start_s, job = end_s, following

    def rate_of_work(self, job: Job) -> float:
        """Work per second, between the first and last completions in about `job.seconds`."""
        now_s, work = 0.0, 0.0
        first_s = None
        for play in job.plays(lambda: now_s):  # noqa: B023  (the clock must move)
            now_s += sum(run.seconds for run in self.run(play))
            if play.work and first_s is not None:
                work += play.work
                if now_s - first_s >= job.seconds:
                    return work / (now_s - first_s)
            elif play.work and now_s >= job.skip_s:
                first_s = now_s
            if now_s > 20 * (job.skip_s + job.seconds):
                break
        return work / now_s

    def _job_chunks(self, job: Job, start_s: float, end_s: float) -> Iterator[BoardChunk]:
        zero_s = now_s = start_s - job.skip_s
        runs: list[PlayedPiece] = []
        marks: list[Mark] = []
        for play in job.plays(lambda: now_s - zero_s):  # noqa: B023  (the clock must move)
            for run in self.run(play):
                began_s, now_s = now_s, now_s + run.seconds
                if now_s <= start_s:
                    continue
                runs.append(run)
                if marks and marks[-1].phase == play.phase:
                    began_s = marks.pop().start_s
                marks.append(Mark(play.phase, max(began_s, start_s), min(now_s, end_s)))
                if now_s >= min(start_s + CHUNK_S, end_s):
                    yield self._chunk(runs, start_s, min(now_s, end_s), now_s, marks)
                    if now_s >= end_s:
                        return
                    start_s, runs, marks = now_s, [], []

    def run(self, play: Play, pace: float = 1.0) -> Iterator[PlayedPiece]:
        """`pace` scales the work in each kernel."""
        if play.ran is not None:
            yield from play.ran
        elif play.waveform is None:
            yield from self.pause(play.pause_s)
        else:
            for piece in play.waveform.pieces:
                yield self.settle(play.waveform, piece, self.factors(piece, pace))
                yield from self.pause(self.stall_s(piece))

    def factors(self, piece: Piece, pace: float) -> Factors:
        """How the piece would run now, on this board alone."""
        vary, draw = self._rig.variation, self._scalars
        nominal_s = piece.core_s + piece.memory_s + piece.host_s
        kept = math.exp(-nominal_s / HOST_DRIFT_TIME_S)
        self._host_drift = kept * self._host_drift + draw.gauss(0, math.sqrt(1 - kept * kept))
        clock = round(self._clock / CLOCK_STEP) * CLOCK_STEP
        pace *= math.exp(draw.gauss(0, vary.kernel_jitter / 4))
        host_pace = math.exp(vary.host_jitter / 4 * (self._host_drift + draw.gauss()))
        toggling = math.exp(draw.gauss(0, vary.data_jitter))
        return Factors(
            self._core_time * pace / clock,
            self._memory_time * pace,
            self._host_time * host_pace,
            self._core_energy * max(clock, LOWEST_VOLTAGE) ** 2 * pace * toggling,
            self._memory_energy * pace,
        )

    def settle(self, waveform: Waveform, piece: Piece, factors: Factors) -> PlayedPiece:
        seconds = factors.seconds(piece)
        dynamic_j = piece.core_j * factors.core_energy + piece.memory_j * factors.memory_energy
        return PlayedPiece(waveform, piece, seconds, self._govern(seconds, dynamic_j), *factors)

    def stall_s(self, piece: Piece) -> float:
        """A stalled host starves the GPU only if it was waiting for launches anyway."""
        host, draw = self._rig.host, self._scalars
        if host.stall_ms and draw.random() < piece.host_s * host.stalls_per_s:
            return draw.expovariate(1000 / host.stall_ms)
        return 0.0

    def pause(self, pause_s: float) -> Iterator[PlayedPiece]:
        while pause_s > 1e-9:
            seconds = min(pause_s, LONGEST_PAUSE_PIECE_S)
            static_w = self._govern(seconds, 0.0)
            yield PlayedPiece(self._idle, self._idle.pieces[0], seconds, static_w, 1, 1, 1, 1, 1)
            pause_s -= seconds

    def _govern(self, seconds: float, dynamic_j: float) -> float:
        """Move the clock and the temperature on by one piece, and return its static power."""
        gpu = self._rig.gpu
        static_w: float = self._idle_w + gpu.leakage_w * self._warmth
        load = (static_w + dynamic_j / seconds) / gpu.power_limit_w
        step = (1 - load) * min(seconds * 1000 / gpu.governor_ms, 1) / 3
        self._clock = min(max(self._clock + step, LOWEST_CLOCK), 1.0)
        self._warmth += (load - self._warmth) * min(seconds / THERMAL_TIME_S, 1)
        return static_w

    def _chunk(
        self,
        runs: list[PlayedPiece],
        start_s: float,
        end_s: float,
        runs_end_s: float,
        marks: list[Mark],
    ) -> BoardChunk:
        tape_s, tape_j, places = _join_waveforms(run.waveform for run in runs)
        counts = np.array([run.piece.cells.shape[1] for run in runs])
        per_run = np.array([(*run[2:], *places[run.waveform]) for run in runs]).T
        per_cell = per_run[1:].repeat(counts, axis=1)
        static_w, factors, (place_s, place_j) = per_cell[0], per_cell[1:6], per_cell[6:]
        cells = np.concatenate([run.piece.cells for run in runs], axis=1)
        core_s, memory_s, host_s, core_j, memory_j = cells[:5] * factors

        vary = self._rig.variation
        spreads = np.c_[
            [vary.kernel_jitter, vary.host_jitter, vary.power_jitter, vary.depth_jitter]
        ]
        draws = self._rng.standard_normal((len(spreads), counts.sum()))
        pace, host_pace, power, depth = np.exp(draws * spreads)
        # A short wait averages fewer of the host's delays, so it varies more.
        brevity = np.sqrt(CELL_S / np.clip(host_s, SHORTEST_WAIT_S, CELL_S))
        seconds = (core_s + memory_s) * pace + host_s * host_pace**brevity
        # Each piece keeps the length that the workload's clock has already seen.
        fit = (per_run[0] / np.add.reduceat(seconds, counts.cumsum() - counts)).repeat(counts)
        seconds *= fit
        energy_j = static_w * seconds + (core_j * power + memory_j) * pace * fit

        edges_s = running_total(seconds)
        edges_s = edges_s[:-1] + (runs_end_s - start_s - edges_s[-1])
        speed = cells[:3].sum(axis=0) / seconds
        # Kernels never drain in quite the same way, so their dips vary about the same mean.
        gain, level_w = depth * energy_j / cells[7], (1 - depth) * energy_j / seconds
        origin_s = cells[5] + place_s - speed * edges_s
        offset_j = running_total(energy_j)[:-1] - gain * (cells[6] + place_j) - level_w * edges_s
        return BoardChunk(
            start_s, end_s, edges_s, origin_s, speed, offset_j, level_w, gain, tape_s, tape_j, marks
        )


def run_together(
    boards: Sequence[Board], paces: Sequence[float], play: Play
) -> list[list[PlayedPiece]]:
    """Ranks that meet in every layer go at the speed of the slowest, and stall when any does."""
    assert play.waveform is not None
    ran: list[list[PlayedPiece]] = [[] for _ in boards]
    for piece in play.waveform.pieces:
        alone = [board.factors(piece, pace) for board, pace in zip(boards, paces, strict=True)]
        slowest_s = max(factors.seconds(piece) for factors in alone)
        stall_s = max(board.stall_s(piece) for board in boards)
        for board, factors, pieces in zip(boards, alone, ran, strict=True):
            held_back = factors.stretched(slowest_s / factors.seconds(piece))
            pieces += [board.settle(play.waveform, piece, held_back), *board.pause(stall_s)]
    return ran


def _join_waveforms(
    waveforms: Iterable[Waveform],
) -> tuple[Doubles, Doubles, dict[Waveform, tuple[float, float]]]:
    """The distinct waveforms end to end, and the time and energy at which each begins."""
    places = {}
    place = (0.0, 0.0)
    for waveform in dict.fromkeys(waveforms):
        places[waveform] = place
        place = (place[0] + waveform.times_s[-1], place[1] + waveform.energy_j[-1])
    tape_s = np.concatenate([each.times_s + at_s for each, (at_s, _) in places.items()])
    tape_j = np.concatenate([each.energy_j + at_j for each, (_, at_j) in places.items()])
    return tape_s, tape_j, places


class PowerSampler:
    """Reads board power as the exact mean over each of a row of equal intervals."""

    def __init__(self, chunks: Iterator[BoardChunk], rate_hz: float, first_index: int) -> None:
        self._chunks, self._rate_hz, self._index = chunks, rate_hz, first_index
        self._chunk = next(chunks)
        self._carried_j = 0.0
        self._index -= 1
        self.read(1)

    def read(self, count: int) -> Doubles:
        """Mean watts over the next `count` intervals."""
        times_s = np.arange(self._index + 1, self._index + count + 1, dtype=np.float64)
        times_s /= self._rate_hz
        self._index += count
        energy_j = np.empty(count + 1)
        energy_j[0] = 0.0
        done = 0
        while True:
            stop = int(np.searchsorted(times_s, self._chunk.end_s, side="right"))
            if stop > done:
                part_j = self._chunk.energy_j(times_s[done:stop])
                np.add(part_j, self._carried_j, out=energy_j[done + 1 : stop + 1])
                done = stop
            if done == count:
                break
            joint_s = np.array([self._chunk.end_s])
            self._carried_j += self._chunk.energy_j(joint_s)[0]
            self._chunk = next(self._chunks)
            self._carried_j -= self._chunk.energy_j(joint_s)[0]
        # Counting from the last reading keeps the sums small, however long the stream runs.
        self._carried_j -= energy_j[-1]
        watts = energy_j[1:] - energy_j[:-1]
        watts *= self._rate_hz
        return watts
