"""A serving engine that schedules as vLLM's does: one budget of tokens for prompts and replies."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecap.workloads.catalogue.actions import Action, Actions, Op, Span, Timer
from tracecap.workloads.catalogue.serving import (
    LENGTH_SPREAD,
    QUEUE_BATCHES,
    await_arrival,
    reply_length,
)
from tracecap.workloads.catalogue.spec import Workload

_LARGEST_GRAPH = 512
_ANY_SLOT = -1


def graph_size(requests: int) -> int:
    """The captured graph that decodes `requests`: 1, 2, 4 or a multiple of 8. 0 if none does."""
    size = 1 << (requests - 1).bit_length() if requests <= 8 else -(-requests // 8) * 8
    return size if size <= _LARGEST_GRAPH else 0


@dataclass
class _Request:
    prompt: int
    reply: int
    slot: int
    cached: int = 0


class Engine:
    """First come, first served. Running requests take their tokens, then waiting ones the rest.

    A prompt that does not fit the budget is read in chunks, beside the others' decoding.
    """

    def __init__(self, workload: Workload) -> None:
        options = workload.options
        self._budget: int = options["budget"]
        self._graphs = options["launch"] == "graphs"
        self._free = set(range(workload.slots))
        self._running: list[_Request] = []
        self.waiting: deque[_Request] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._running or self.waiting)

    def add(self, prompt: int, reply: int, slot: int = _ANY_SLOT) -> None:
        self.waiting.append(_Request(prompt, reply, slot))

    def step(self) -> Action:
        """The next pass. Its work is the tokens that it samples."""
        spans: list[Span] = []
        left, prefills = self._budget, False
        while left and (len(spans) < len(self._running) or self._admit()):
            request = self._running[len(spans)]
            unread = request.prompt - request.cached
            tokens = min(max(unread, 1), left)
            spans.append(Span(request.slot, request.cached, tokens, tokens >= unread))
            request.cached += tokens
            left, prefills = left - tokens, prefills or unread > 0
        # A reply's last token is sampled, but never read.
        for request in [r for r in self._running if r.cached == r.prompt + r.reply - 1]:
            self._running.remove(request)
            self._free.add(request.slot)
        padded = graph_size(len(spans)) if self._graphs and not prefills else 0
        sampled = sum(span.samples for span in spans)
        phase = "prefill" if prefills else "decode"
        return Action(Op.ENGINE, phase, padded, work=sampled, spans=tuple(spans))

    def _admit(self) -> bool:
        if not (self.waiting and self._free):
            return False
        self._running.append(request := self.waiting.popleft())
        if request.slot == _ANY_SLOT:
            request.slot = min(self._free)
        self._free.remove(request.slot)
        return True


def serve_chunked(
    workload: Workload, rng: np.random.Generator, clock: Timer, times_s: Iterator[float]
) -> Actions:
    """Requests at `times_s`, whose prompts are up to `seq` tokens long and typically half that."""
    engine, tokens = Engine(workload), workload.options["tokens"]
    start_s = next_s = clock()  # one request is there at the start
    while True:
        now_s = clock()
        while next_s <= now_s:
            prompt, reply = rng.lognormal(0, LENGTH_SPREAD, 2)
            if len(engine.waiting) < QUEUE_BATCHES * workload.batch:
                length = math.ceil(workload.seq * min(prompt / 2, 1))
                engine.add(length, reply_length(tokens, reply))
            next_s = start_s + next(times_s)
        yield engine.step() if engine.busy else await_arrival(next_s - now_s)
