"""The ranks of one job, each on its own board, waiting for each other on one clock."""

import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from tracecap.twin.board import Board, BoardChunk, Play, PlayedPiece, run_together
from tracecap.twin.plays import plays
from tracecap.twin.rig import TwinRig
from tracecap.workloads import Workload

WAITING_PHASE = "bubble"


class Node:
    """Every rank is timed whichever one is watched, so the same seeds give the same job."""

    def __init__(
        self, workload: Workload, rig: TwinRig, seed: int, boards: Sequence[Board]
    ) -> None:
        self._workload, self._rig, self._seed, self._boards = workload, rig, seed, boards
        self._draw = random.Random(seed)
        self._now_s = [0.0] * len(boards)
        self._finished_s: dict[Hashable, float] = {}
        self._paces = [1.0] * len(boards)
        self._step_began_s = 0.0

    def plays(self, watched: int) -> Iterator[Play]:
        """What one rank does, as it ran, with its waits."""
        for play in plays(self._workload, self._rig, self._seed, lambda: max(self._now_s)):
            rank = play.turn.rank
            if rank is None:
                yield play._replace(ran=self._run_everywhere(play)[watched])
                continue
            bubble = self._wait(rank, self._finished_s.get(play.turn.after, 0.0))
            ran = self._spend(rank, self._boards[rank].run(play, self._paces[rank]))
            if play.turn.name is not None:
                self._finished_s[play.turn.name] = self._now_s[rank]
            if rank == watched:
                yield Play(WAITING_PHASE, None, ran=bubble)
                yield play._replace(ran=ran)

    def _run_everywhere(self, play: Play) -> list[list[PlayedPiece]]:
        ran: list[list[PlayedPiece]] = [[] for _ in self._boards]
        if play.turn.together == "throughout":
            self._meet(ran)
            runs = run_together(self._boards, self._paces, play)
        else:
            runs = [list(b.run(play, p)) for b, p in zip(self._boards, self._paces, strict=True)]
        for rank, pieces in enumerate(runs):
            ran[rank] += self._spend(rank, pieces)
        if play.turn.together == "at_end":
            self._meet(ran)
        if play.work and self._workload.label == "training":
            self._begin_step(ran)
        return ran

    def _begin_step(self, ran: list[list[PlayedPiece]]) -> None:
        """Each rank's batch is a little more or less work, and now and then its host is late."""
        host, draw = self._rig.host, self._draw
        step_s, self._step_began_s = max(self._now_s) - self._step_began_s, max(self._now_s)
        self._paces = [draw.lognormvariate(0, self._rig.variation.step) for _ in self._boards]
        for rank, pieces in enumerate(ran):
            if host.straggle_ms and draw.random() < host.straggles_per_s * step_s:
                pieces += self._wait(
                    rank, self._now_s[rank] + draw.expovariate(1000 / host.straggle_ms)
                )

    def _meet(self, ran: list[list[PlayedPiece]]) -> None:
        last_s = max(self._now_s)
        for rank, pieces in enumerate(ran):
            pieces += self._wait(rank, last_s)

    def _wait(self, rank: int, until_s: float) -> list[PlayedPiece]:
        return self._spend(rank, self._boards[rank].pause(until_s - self._now_s[rank]))

    def _spend(self, rank: int, pieces: Iterable[PlayedPiece]) -> list[PlayedPiece]:
        spent = list(pieces)
        self._now_s[rank] += sum(piece.seconds for piece in spent)
        return spent


def summed(boards: Sequence[Iterator[BoardChunk]]) -> Iterator[BoardChunk]:
    """The power of several boards on one meter, with the first one's phase marks."""
    chunks = [next(each) for each in boards]
    while True:
        end_s = min(chunk.end_s for chunk in chunks)
        yield replace(chunks[0], end_s=end_s, others=tuple(chunks[1:]))
        chunks[0] = replace(chunks[0], marks=[])
        chunks = [
            next(board) if chunk.end_s == end_s else chunk
            for board, chunk in zip(boards, chunks, strict=True)
        ]
