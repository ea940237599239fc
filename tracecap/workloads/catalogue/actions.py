"""The vocabulary of a schedule. PyTorch performs these actions; the twin looks up their kernels."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np


class Op(StrEnum):
    """What an `Action` does."""

    INFER = "infer"  # a forward pass with no gradients
    PREFILL = "prefill"  # read prompts into the KV cache
    DECODE = "decode"  # one token for each sequence; `seq` is the context that it attends to
    FORWARD = "forward"  # a forward pass and its loss, ready for BACKWARD
    BACKWARD = "backward"
    ALLREDUCE = "allreduce"  # average the gradients over every GPU
    UPDATE = "update"  # the optimizer, for `part` of `parts` of the trained tensors
    PERTURB = "perturb"  # add `amount` times this step's noise to the weights
    PROBE = "probe"  # a forward pass and its loss, with no gradients
    DESCEND = "descend"  # step along the noise, by the difference of the two probes
    STAGE = "stage"  # call a program's `stage`, `amount` times
    SYNC = "sync"  # wait for the device
    END_STEP = "end_step"  # wait for the device: a training step is complete
    PAUSE = "pause"  # leave the device idle for `amount` seconds
    # The forward and backward passes of `parts` microbatches, each of `batch` sequences, through
    # every rank's stage in the 1F1B order. The gradients are the mean over the microbatches.
    PIPELINE = "pipeline"
    # One pass of a serving engine over the tokens of all its `spans`, packed with no padding. It
    # ends by waiting for the device. Where `batch` is not 0, every span is one token, and the pass
    # is a graph captured for `batch` tokens: pad it to that many.
    ENGINE = "engine"
    # Wait for the rollouts, give each a reward, and standardise the rewards within each group.
    REWARD = "reward"
    # Keep the log-probabilities of the replies in `spans`, with no gradients: under the trained
    # model if `part` is 0, and under a frozen copy of its first weights if `part` is 1.
    SCORE = "score"


class Span(NamedTuple):
    """`tokens` new tokens of the request in `slot`, after the `cached` ones that it already has.

    `cached` is 0 where a new request takes the slot. While a prompt lasts the tokens are its own;
    afterwards each is the one last sampled for the slot. `samples` is false only for a chunk that
    leaves some of its prompt unread. Rollouts with the same `slot // group` share a prompt.
    """

    slot: int
    cached: int
    tokens: int
    samples: bool = True


class Action(NamedTuple):
    """One thing that the GPU does. `_replace` gives a changed copy."""

    op: Op
    phase: str
    batch: int = 0
    seq: int = 0
    part: int = 0
    parts: int = 1
    accumulate: bool = False  # BACKWARD adds to gradients that are already there
    update: bool = False  # BACKWARD updates each tensor as soon as it has its gradient
    stage: str = ""
    amount: float = 0.0
    work: float = 0.0
    # BACKWARD averages the gradients over the ranks as they appear, in buckets. Its FORWARD says
    # the same. Sharded training always does, so it never sets this.
    overlap: bool = False
    # In SCORE, FORWARD and BACKWARD these are `batch` whole rollouts, prompt and reply, padded on
    # the right to `seq`. That FORWARD's loss is GRPO's, and its BACKWARD is one of `parts`.
    spans: tuple[Span, ...] = ()


class Executor(Protocol):
    """Performs actions for real."""

    @property
    def parameters(self) -> int: ...

    @property
    def loss(self) -> float | None: ...

    def perform(self, action: Action) -> None: ...


@runtime_checkable
class NamesPhases(Protocol):
    """An executor whose actions hold several phases each."""

    def report_phases(self, on_phase: Callable[[str], None]) -> None: ...


Actions = Iterator[Action]

# The time, in seconds, at which every action yielded so far has finished.
Timer = Callable[[], float]

INFERENCE_OPS = (Op.INFER, Op.PREFILL, Op.DECODE, Op.ENGINE)
FILLER_STAGE = "filler"


def pause(seconds: float) -> Action:
    return Action(Op.PAUSE, "idle", amount=seconds)


def share_of(sizes: Sequence[int], part: int, parts: int) -> list[int]:
    """Which tensors fall in `part` of `parts` runs of about equal size. A run may be empty."""
    ends = np.cumsum(sizes, dtype=np.float64)
    middles = ends - np.asarray(sizes) / 2
    return [int(index) for index in np.flatnonzero(middles * parts // ends[-1] == part)]
