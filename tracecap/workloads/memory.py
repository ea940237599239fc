"""How much device memory a workload needs, so that one too large is refused before it starts."""

from tracecap.errors import InputError
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.catalogue.parameters import EIGHT_BIT_ADAMW, OPTIMIZERS
from tracecap.workloads.catalogue.spec import ENGINE_MODES, NON_AI, Workload
from tracecap.workloads.catalogue.strategies import COLOCATED_BATCH
from tracecap.workloads.own.workload import OwnWorkload
from tracecap.workloads.playback import timeline_for
from tracecap.workloads.sharding import layer_bytes, share_held
from tracecap.workloads.timeline import Tensor, Timeline

# Copies of the trained tensors that an optimizer keeps. Adafactor's factored state is negligible.
_STATE_COPIES = {"adafactor": 0, "adamw": 2, "adamw_foreach": 2, "adamw_fused": 2, "sgd": 1}


class TooLargeError(InputError):
    """The workload would not fit in the device's memory."""


class OutOfMemoryError(InputError):
    """The workload ran out of memory after it had started."""


def memory_needed_bytes(workload: Workload) -> float:
    """The peak of live tensors on the fullest device. The allocator and CUDA need a little more."""
    if isinstance(workload, OwnWorkload):
        return workload.traced.memory_bytes
    timeline = timeline_for(workload)
    if workload.mode == NON_AI:
        return timeline.peak_bytes(workload.model)
    stages = range(workload.ranks if workload.mode == "pp" else 1)
    return max(_rank_bytes(workload, timeline, rank) for rank in stages)


def _rank_bytes(workload: Workload, timeline: Timeline, rank: int) -> float:
    weights, facts = workload.weights, timeline.facts
    shares = [
        (tensor, share_held(workload, facts.layers, tensor, rank))
        for tensor in facts.trained.get(weights, [])
    ]
    needed = facts.weight_bytes - sum(tensor.bytes * (1 - share) for tensor, share in shares)
    if workload.mode == "forward":
        needed += timeline.peak_bytes(f"{weights}/{Op.INFER}", workload.batch, workload.seq)
    if workload.mode in ENGINE_MODES and facts.layers:
        tokens = workload.slots * workload.longest_seq
        needed += tokens * facts.layers.count * facts.layers.cache_bytes / workload.ranks
        needed += timeline.peak_bytes(f"full/{Op.PREFILL}", 1, workload.options["budget"])
    elif workload.generates:
        batch = COLOCATED_BATCH if workload.strategies else workload.batch
        prompts = batch if workload.mode == "decode" else 1
        needed += max(
            timeline.peak_bytes(f"{weights}/{Op.PREFILL}", prompts, workload.seq),
            timeline.peak_bytes(f"{weights}/{Op.DECODE}", batch, workload.longest_seq),
        )
    if workload.mode == "rl":
        needed += facts.weight_bytes  # the frozen reference
    if workload.mode == "fsdp":  # the whole weights and gradients of two layers at a time
        needed += 2 * sum(size for _, size in layer_bytes(facts.trained[weights]).most_common(2))
    if workload.label == "training":
        needed += _training_bytes(workload, timeline, shares, rank)
    return needed


def _training_bytes(
    workload: Workload, timeline: Timeline, shares: list[tuple[Tensor, float]], rank: int
) -> float:
    optimizer = workload.options["optimizer"]
    gradients = sum(tensor.bytes * share for tensor, share in shares)
    passes = _passes_bytes(workload, timeline, gradients, rank)
    if optimizer == EIGHT_BIT_ADAMW:  # two moments of a byte each, and no scratch
        return 2 * sum(tensor.elements * share for tensor, share in shares) + passes
    scratch_of = {
        shape: timeline.peak_bytes(f"{optimizer}/{shape}")
        for shape in {tensor.shape for tensor, _ in shares}
    }
    scratch = [scratch_of[tensor.shape] * share for tensor, share in shares]
    update = gradients + (sum(scratch) if OPTIMIZERS[optimizer] else max(scratch))
    return _STATE_COPIES[optimizer] * gradients + max(passes, update)


def _passes_bytes(workload: Workload, timeline: Timeline, gradients: float, rank: int) -> float:
    """Activations and gradients, at their peak in the forward and backward passes."""
    mode, options, ranks = workload.mode, workload.options, workload.ranks
    seq = workload.longest_seq if mode == "rl" else workload.seq

    def peak(segment: str) -> float:
        return timeline.peak_bytes(f"{workload.weights}/{segment}", workload.batch, seq)

    # Earlier gradients are held through the forward pass.
    held = gradients if options.get("accumulate", 1) > 1 or mode in ("pp", "rl") else 0
    layers = timeline.facts.layers
    if layers is None or not (options.get("checkpointing") or mode in ("fsdp", "tp", "pp")):
        return max(peak(Op.BACKWARD), held + peak(Op.FORWARD) if held else 0)
    kept, head = peak("layers"), peak(Op.FORWARD) - peak("layers")
    if mode == "tp":
        kept -= peak("split") * (1 - 1 / ranks)
    one_layer = kept / layers.count
    if options.get("checkpointing"):
        kept = layers.count * workload.batch * seq * layers.state_bytes
    if mode == "pp":  # a stage holds a microbatch for itself and for each stage after it
        kept, head = kept / ranks * (ranks - rank), head * (rank == ranks - 1)
    return one_layer + max(held + kept + head, gradients)


def check_fits(workload: Workload, device_bytes: float, device_name: str, scale: float = 1) -> None:
    """Refuse a workload that needs more than `device_bytes`, when its tensors grow by `scale`."""
    needed = memory_needed_bytes(workload) * scale
    if needed > device_bytes:
        raise TooLargeError(
            f"{workload} needs about {needed / 1e9:.1f} GB, but {device_name} has "
            f"{device_bytes / 1e9:.1f} GB; {_advice(workload, device_bytes / scale)}"
        )


def _advice(workload: Workload, device_bytes: float) -> str:
    if isinstance(workload, OwnWorkload):
        return "try a smaller batch or model, or a narrower dtype"
    batch = workload.batch
    while (batch := batch // 2) >= 1:
        if memory_needed_bytes(smaller := workload.changed(batch=batch)) <= device_bytes:
            return f"try {smaller}"
    if workload.mode == NON_AI:
        return "free some of its memory"
    lighter = "LoRA or " if workload.mode in ("full", "accum", "ddp") else ""
    return f"no batch size fits, so try {lighter}a smaller model"
