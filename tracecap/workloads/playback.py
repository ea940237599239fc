"""A workload's schedule as blocks of traced kernels, for the twin. It needs no torch."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
from tracecap.workloads.catalogue.parameters import EIGHT_BIT_ADAMW, OPTIMIZERS
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.catalogue.spec import ENGINE_MODES, HF_PREFIX, NON_AI, Workload
from tracecap.workloads.kernels import SYNC, KernelBlock, Kernels, Kind, Precision, Turn
from tracecap.workloads.own.workload import OwnWorkload
from tracecap.workloads.passes import EnginePass, Pass, compiled, in_fp8, packed, recomputing
from tracecap.workloads.sharding import (
    allreduce_traffic,
    bucketed,
    fully_sharded,
    needed_before,
    one_forward_one_backward,
    share_held,
    stage,
    tensor_parallel,
)
from tracecap.workloads.timeline import FOLDER, PROGRAMS_TIMELINE, Layers, Tensor, Timeline

CONTEXT_STEP = 64  # a token's context or a rollout is rounded up to this, so that blocks recur

# What one launch of PyTorch's multi-tensor kernels takes on: 320 blocks of 65,536 elements, and
# from 30 to 110 tensors, by how many lists the operation has.
_LAUNCH_ELEMENTS, _LAUNCH_TENSORS = 320 * 65536, 64
# Of bitsandbytes' update: operations for each element, and the host's calls for each tensor. Both
# were set by the paper's traces.
_EIGHT_BIT_FLOPS, _EIGHT_BIT_DISPATCHES = 745, 5
# Estimates of the host's work, in operator calls: to replay a graph, and to schedule an engine's
# pass and prepare its input.
_GRAPH_DISPATCHES, _ENGINE_DISPATCHES = 10, 100


def blocks(workload: Workload, seed: int, clock: Timer) -> Iterator[KernelBlock]:
    """The workload's blocks, for ever. `clock()` is when those yielded so far have finished.

    A pipeline's blocks are each one rank's. Those of other workloads are the same on every rank.
    """
    if isinstance(workload, OwnWorkload):
        return itertools.cycle(workload.traced.blocks)
    return _play(schedule(workload, seed, clock), Playback(workload))


def _play(actions: Iterator[Action], playback: "Playback") -> Iterator[KernelBlock]:
    blocks_of = functools.lru_cache(maxsize=1024)(playback.blocks)
    engine_kernels = functools.lru_cache(maxsize=1024)(playback.engine_kernels)
    for action in actions:
        if action.op is Op.PAUSE:
            yield KernelBlock(action.phase, Op.PAUSE, None, action.amount, action.work)
        elif action.op is Op.ENGINE:
            size, turn = EnginePass.of(action).rounded(), playback.turn(action)
            kernels, replayed = engine_kernels(size), bool(action.batch)
            yield KernelBlock(action.phase, size, kernels, 0.0, action.work, replayed, turn)
        else:
            if action.op is Op.DECODE or action.spans:
                seq = -(-action.seq // CONTEXT_STEP) * CONTEXT_STEP
                action = action._replace(seq=seq, spans=())
            # A fine split of the update leaves some pieces with no tensor.
            yield from (block for block in blocks_of(action) if block.kernels)


class Playback:
    """Finds the kernels that the executor would launch for each action."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._options = workload.options
        self._weights = workload.weights
        self._ranks = workload.ranks
        self._timeline = timeline_for(workload)
        self._trained = self._timeline.facts.trained.get(self._weights, [])
        self._fixed = functools.cache(self._timeline.kernels)
        # In reinforcement learning, `launch` is the engine's alone.
        self._launch = "eager" if workload.mode == "rl" else self._options.get("launch", "eager")

    @property
    def _layers(self) -> Layers:
        assert self._timeline.facts.layers is not None  # `timeline_for` has checked
        return self._timeline.facts.layers

    def blocks(self, action: Action) -> list[KernelBlock]:
        if action.op is Op.PIPELINE:
            return self._pipeline(action)
        if action.op is Op.UPDATE and self._workload.mode == "pp":
            return [
                KernelBlock(action.phase, (action, at), self.kernels(action, at), turn=Turn(at))
                for at in range(self._ranks)
            ]
        replayed = self._launch == "graphs" and action.op in (Op.INFER, Op.FORWARD, Op.BACKWARD)
        kernels, turn = self.kernels(action), self.turn(action)
        return [KernelBlock(action.phase, action, kernels, 0.0, action.work, replayed, turn)]

    def turn(self, action: Action) -> Turn:
        in_layers = self._workload.mode == "fsdp" or self._workload.tensor_parallel
        if action.op is Op.ALLREDUCE or (in_layers and action.batch + len(action.spans)):
            return Turn(together="throughout")
        return Turn(together="at_end" if action.op is Op.BACKWARD and action.overlap else "never")

    def kernels(self, action: Action, rank: int = 0) -> Kernels:
        match action.op:
            case Op.SYNC | Op.END_STEP | Op.REWARD:
                return SYNC
            case Op.STAGE if action.stage == FILLER_STAGE:
                once = timeline_of(PROGRAMS_TIMELINE).kernels(f"{FILLER_STAGE}/{FILLER_STAGE}")
                return Kernels.join([once] * int(action.amount))
            case Op.STAGE:
                once = self._fixed(f"{self._workload.model}/{action.stage}")
                return Kernels.join([once] * int(action.amount))
            case Op.BACKWARD:
                return self._with_gradient_hooks(self._pass(action, rank), action, rank)
            case Op.ALLREDUCE:
                return self._allreduce()
            case Op.UPDATE:
                sizes = [tensor.elements for tensor in self._trained]
                share = share_of(sizes, action.part, action.parts)
                return self._update([self._trained[index] for index in share], rank)
            case Op.PERTURB | Op.DESCEND:
                return self._timeline.kernels(f"{self._weights}/{Op.PERTURB}")
            case Op.SCORE:
                return self._pass(action._replace(op=Op.PROBE), rank).plain()
            case _:
                return self._pass(action, rank).plain()

    def engine_kernels(self, size: EnginePass) -> Kernels:
        kernels, weight_bytes = packed(self._timeline, self._layers, size)
        if self._options.get("precision") == "fp8":
            kernels = in_fp8(kernels, weight_bytes, training=False)
        kernels = self._split(kernels, size.tokens)
        if self._options["launch"] != "eager":
            kernels = compiled(kernels)
        launched = _replayed(kernels) if size.graph else kernels
        launched.dispatches[0] += _ENGINE_DISPATCHES
        return launched.plain()

    def _pipeline(self, action: Action) -> list[KernelBlock]:
        kernels_of, found = functools.cache(self.kernels), []
        for name in one_forward_one_backward(self._ranks, action.parts):
            op, rank, microbatch = name
            adds = op is Op.BACKWARD and microbatch > 0
            key = Action(op, op.value, action.batch, action.seq, accumulate=adds), rank
            turn = Turn(rank, name=name, after=needed_before(*name, self._ranks))
            found.append(KernelBlock(op.value, key, kernels_of(*key), turn=turn))
        return found

    def _pass(self, action: Action, rank: int) -> Pass:
        mode, backward = self._workload.mode, action.op is Op.BACKWARD
        kernels = self._traced(action)
        if backward and self._options.get("checkpointing"):
            forward = self._traced(action._replace(op=Op.FORWARD))
            kernels = recomputing(kernels, forward, self._layers)
        if self._launch != "eager":
            kernels = compiled(kernels)
        if mode == "fsdp":
            return fully_sharded(kernels, self._trained, self._ranks, backward=backward)
        if mode == "pp":
            received = action.batch * action.seq * self._layers.state_bytes
            return stage(kernels, self._layers, self._ranks, rank, received)
        if backward and action.overlap:
            return bucketed(kernels, self._trained, self._ranks)
        return _replayed(kernels) if self._launch == "graphs" else kernels

    def _traced(self, action: Action) -> Pass:
        infers = action.op in INFERENCE_OPS
        weights = "full" if infers and self._options.get("bare_decoys") else self._weights
        segment = f"{weights}/{action.op}"
        kernels = Pass.traced(self._timeline, segment, action.batch, action.seq)
        if self._options.get("precision") == "fp8":
            weight_bytes = self._timeline.kernels(segment, 0, action.seq).bytes
            kernels = in_fp8(kernels, weight_bytes, training=not infers)
        return self._split(kernels, action.batch * action.seq)

    def _split(self, kernels: Pass, tokens: int) -> Pass:
        if not self._workload.tensor_parallel:
            return kernels
        return tensor_parallel(kernels, self._ranks, tokens * self._layers.state_bytes)

    def _with_gradient_hooks(self, backward: Pass, action: Action, rank: int) -> Kernels:
        plain = backward.plain()
        if not (action.accumulate or action.update):
            return plain
        parts, done = [], 0
        for tensor in sorted(self._held(self._trained, rank), key=lambda tensor: tensor.ready_at):
            ready_at = int(np.searchsorted(backward.origin, tensor.ready_at))
            parts.append(plain[done:ready_at])
            done = ready_at
            if action.accumulate:
                parts.append(self._of_tensor("accumulate", tensor, rank))
            if action.update:
                parts.append(self._update([tensor], rank))
        return Kernels.join([*parts, plain[done:]])

    def _share(self, tensor: Tensor, rank: int) -> float:
        if self._ranks == 1:
            return 1.0
        return share_held(self._workload, self._timeline.facts.layers, tensor, rank)

    def _held(self, tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
        return [tensor for tensor in tensors if self._share(tensor, rank)]

    def _of_tensor(self, operation: str, tensor: Tensor, rank: int) -> Kernels:
        share = self._share(tensor, rank)
        if operation == EIGHT_BIT_ADAMW:
            return _eight_bit_update(tensor.elements * share, tensor.bytes * share)
        whole = self._fixed(f"{operation}/{tensor.shape}")
        if share == 1:
            return whole
        return replace(whole, flops=whole.flops * share, bytes=whole.bytes * share)

    def _update(self, tensors: Sequence[Tensor], rank: int) -> Kernels:
        optimizer, tensors = self._options["optimizer"], self._held(tensors, rank)
        each = [self._of_tensor(optimizer, tensor, rank) for tensor in tensors]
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
        ring_traffic = allreduce_traffic(self._ranks)
        return Kernels.from_rows(
            (tensor.elements, tensor.bytes * ring_traffic, Kind.COLLECTIVE, Precision.SINGLE, 1)
            for tensor in self._trained
        )


def _replayed(kernels: Pass) -> Pass:
    """One call launches the whole graph."""
    dispatches = np.zeros_like(kernels.dispatches)
    dispatches[0] = _GRAPH_DISPATCHES
    return replace(kernels, dispatches=dispatches)


def _eight_bit_update(elements: float, weight_bytes: float) -> Kernels:
    """One kernel reads the gradient, and rewrites the weights and two 8-bit moments. It waits."""
    traffic = 3 * weight_bytes + 4 * elements
    kernel = (_EIGHT_BIT_FLOPS * elements, traffic, Kind.QUANTISED_UPDATE, Precision.SINGLE)
    return Kernels.join([Kernels.from_rows([(*kernel, _EIGHT_BIT_DISPATCHES)]), SYNC])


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
    layers = timeline.facts.layers
    reshaped = workload.options.get("checkpointing") or workload.options.get("precision") == "fp8"
    if layers is None and (reshaped or workload.mode in ("fsdp", "tp", "pp", *ENGINE_MODES)):
        raise InputError(f"{workload}: this needs a causal language model with one stack of layers")
    if layers and workload.mode == "pp" and layers.count < workload.ranks:
        raise InputError(f"{workload}: the model has only {layers.count} layers; lower ranks")
    if longest_seq is not None and workload.longest_seq > longest_seq:
        raise InputError(
            f"{workload}: reaches {workload.longest_seq} tokens, but the model has only "
            f"{longest_seq} positions; lower _seq"
        )
    return timeline
