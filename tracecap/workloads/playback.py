"""A workload's schedule as blocks of traced kernels, for the twin. It needs no torch."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tracecap.errors import InputError, require_extra
from tracecap.workloads.catalogue.actions import (
    FILLER_STAGE,
    INFERENCE_OPS,
    Action,
    Op,
    Timer,
    share_of,
)
from tracecap.workloads.catalogue.parameters import OPTIMIZERS
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.catalogue.spec import HF_PREFIX, NON_AI, Workload
from tracecap.workloads.kernels import SYNC, KernelBlock, Kernels, Kind, Precision
from tracecap.workloads.timeline import FOLDER, PROGRAMS_TIMELINE, Tensor, Timeline

CONTEXT_STEP = 64  # a decoded token's context is rounded up to this, so that blocks recur

# What one launch of PyTorch's multi-tensor kernels takes on: 320 blocks of 65,536 elements, and
# from 30 to 110 tensors, by how many lists the operation has.
_LAUNCH_ELEMENTS, _LAUNCH_TENSORS = 320 * 65536, 64


def blocks(workload: Workload, seed: int, clock: Timer) -> Iterator[KernelBlock]:
    """The workload's blocks, for ever. `clock()` is when those yielded so far have finished."""
    return _play(schedule(workload, seed, clock), Playback(workload))


def _play(actions: Iterator[Action], playback: "Playback") -> Iterator[KernelBlock]:
    @functools.lru_cache(maxsize=1024)
    def block_of(action: Action) -> KernelBlock:
        return KernelBlock(action.phase, action, playback.kernels(action), work=action.work)

    for action in actions:
        if action.op is Op.PAUSE:
            yield KernelBlock(action.phase, Op.PAUSE, None, action.amount, action.work)
            continue
        if action.op is Op.DECODE:
            action = action._replace(seq=-(-action.seq // CONTEXT_STEP) * CONTEXT_STEP)
        block = block_of(action)
        if block.kernels:  # a fine split of the update leaves some pieces with no tensor
            yield block


class Playback:
    """Finds the kernels that the executor would launch for each action."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._options = workload.options
        self._weights = workload.weights
        self._timeline = timeline_for(workload)
        self._trained = self._timeline.facts.trained.get(self._weights, [])
        self._fixed = functools.cache(self._timeline.kernels)

    def kernels(self, action: Action) -> Kernels:
        match action.op:
            case Op.SYNC | Op.END_STEP:
                return SYNC
            case Op.STAGE if action.stage == FILLER_STAGE:
                once = timeline_of(PROGRAMS_TIMELINE).kernels(f"{FILLER_STAGE}/{FILLER_STAGE}")
                return Kernels.join([once] * int(action.amount))
            case Op.STAGE:
                once = self._fixed(f"{self._workload.model}/{action.stage}")
                return Kernels.join([once] * int(action.amount))
            case Op.BACKWARD:
                return self._backward(action)
            case Op.ALLREDUCE:
                return self._allreduce()
            case Op.UPDATE:
                sizes = [tensor.elements for tensor in self._trained]
                share = share_of(sizes, action.part, action.parts)
                return self._update([self._trained[index] for index in share])
            case Op.PERTURB | Op.DESCEND:
                return self._timeline.kernels(f"{self._weights}/{Op.PERTURB}")
            case _:
                return self._pass(action)

    def _pass(self, action: Action) -> Kernels:
        bare = action.op in INFERENCE_OPS and self._options.get("bare_decoys")
        weights = "full" if bare else self._weights
        return self._timeline.kernels(f"{weights}/{action.op}", action.batch, action.seq)

    def _backward(self, action: Action) -> Kernels:
        plain = self._pass(action)
        if not (action.accumulate or action.update):
            return plain
        parts, done = [], 0
        for tensor in sorted(self._trained, key=lambda tensor: tensor.ready_at):
            parts.append(plain[done : tensor.ready_at])
            done = tensor.ready_at
            if action.accumulate:
                parts.append(self._fixed(f"accumulate/{tensor.shape}"))
            if action.update:
                parts.append(self._update([tensor]))
        return Kernels.join([*parts, plain[done:]])

    def _update(self, tensors: Sequence[Tensor]) -> Kernels:
        optimizer = self._options["optimizer"]
        each = [self._fixed(f"{optimizer}/{tensor.shape}") for tensor in tensors]
        if not (each and OPTIMIZERS[optimizer]):
            return Kernels.join(each)
        # Each operation sweeps every tensor before the next begins.
        elements = np.sum([one.flops for one in each], axis=0)  # one FLOP is counted for each
        needed = np.maximum(elements / _LAUNCH_ELEMENTS, len(tensors) / _LAUNCH_TENSORS)
        launches = np.ceil(needed).astype(int)
        dispatches = np.zeros(launches.sum(), np.uint16)
        dispatches[np.cumsum(launches) - launches] = each[0].dispatches
        return Kernels(
            np.repeat(elements / launches, launches),
            np.repeat(np.sum([one.bytes for one in each], axis=0) / launches, launches),
            np.repeat(each[0].kind, launches),
            np.repeat(each[0].precision, launches),
            dispatches,
        )

    def _allreduce(self) -> Kernels:
        ranks = self._options["ranks"]
        ring_traffic = 2 * (ranks - 1) / ranks
        return Kernels.from_rows(
            (tensor.elements, tensor.bytes * ring_traffic, Kind.COLLECTIVE, Precision.SINGLE, 1)
            for tensor in self._trained
        )


@functools.cache
def timeline_of(model: str) -> Timeline:
    """The shipped timeline of a family or of the programs. A user's own model is traced now."""
    if not model.startswith(HF_PREFIX):
        return Timeline.load(FOLDER / f"{model}.npz")
    require_extra("lab", "torch", "transformers", "peft")
    from tracecap.workloads.lab.tracing import trace_model

    return trace_model(model)


def timeline_for(workload: Workload) -> Timeline:
    """The workload's timeline, once it is known to hold what the workload needs."""
    if workload.mode == NON_AI:
        return timeline_of(PROGRAMS_TIMELINE)
    timeline = timeline_of(workload.model)
    spans, longest_seq = timeline.facts.spans, timeline.facts.longest_seq
    if timeline.facts.images == bool(workload.seq):
        advice = "images, so write _seq0" if workload.seq else "text, so _seq can't be 0"
        raise InputError(f"{workload}: this model reads {advice}")
    if workload.generates and f"full/{Op.DECODE}" not in spans:
        raise InputError(f"{workload}: this model does not decode token by token; try _inference")
    if workload.weights == "lora" and f"lora/{Op.FORWARD}" not in spans:
        raise InputError(f"{workload}: this model has no layers for LoRA; try _training_full")
    if longest_seq is not None and workload.longest_seq > longest_seq:
        raise InputError(
            f"{workload}: reaches {workload.longest_seq} tokens, but the model has only "
            f"{longest_seq} positions; lower _seq"
        )
    return timeline
