"""How much device memory a workload needs, so that one too large is refused before it starts."""

from tracecap.errors import InputError
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.catalogue.parameters import OPTIMIZERS
from tracecap.workloads.catalogue.spec import NON_AI, Workload
from tracecap.workloads.catalogue.strategies import COLOCATED_BATCH
from tracecap.workloads.playback import timeline_for
from tracecap.workloads.timeline import Timeline

# Copies of the trained tensors that an optimizer keeps. Adafactor's factored state is negligible.
_STATE_COPIES = {"adafactor": 0, "adamw": 2, "adamw_foreach": 2, "adamw_fused": 2, "sgd": 1}


class TooLargeError(InputError):
    """The workload would not fit in the device's memory."""


class OutOfMemoryError(InputError):
    """The workload ran out of memory after it had started."""


def memory_needed_bytes(workload: Workload) -> float:
    """The peak of live tensors on one device. The allocator and CUDA itself need a little more."""
    timeline = timeline_for(workload)
    if workload.mode == NON_AI:
        return timeline.peak_bytes(workload.model)
    weights, needed = workload.weights, float(timeline.facts.weight_bytes)
    if workload.mode == "forward":
        needed += timeline.peak_bytes(f"{weights}/{Op.INFER}", workload.batch, workload.seq)
    if workload.generates:
        batch = COLOCATED_BATCH if workload.strategies else workload.batch
        prompts = batch if workload.mode == "decode" else 1
        needed += max(
            timeline.peak_bytes(f"{weights}/{Op.PREFILL}", prompts, workload.seq),
            timeline.peak_bytes(f"{weights}/{Op.DECODE}", batch, workload.longest_seq),
        )
    if workload.label == "training":
        needed += _training_bytes(workload, timeline)
    return needed


def _training_bytes(workload: Workload, timeline: Timeline) -> float:
    weights = workload.weights
    options, trained = workload.options, timeline.facts.trained[weights]
    optimizer = options["optimizer"]
    gradients = sum(tensor.bytes for tensor in trained)
    passes = timeline.peak_bytes(f"{weights}/{Op.BACKWARD}", workload.batch, workload.seq)
    if options.get("accumulate", 1) > 1:  # earlier gradients are held through the forward pass
        held = timeline.peak_bytes(f"{weights}/{Op.FORWARD}", workload.batch, workload.seq)
        passes = max(passes, gradients + held)
    scratch_of = {
        shape: timeline.peak_bytes(f"{optimizer}/{shape}")
        for shape in {tensor.shape for tensor in trained}
    }
    scratch = [scratch_of[tensor.shape] for tensor in trained]
    update = gradients + (sum(scratch) if OPTIMIZERS[optimizer] else max(scratch))
    return _STATE_COPIES[optimizer] * gradients + max(passes, update)


def check_fits(workload: Workload, device_bytes: float, device_name: str, scale: float = 1) -> None:
    """Refuse a workload that needs more than `device_bytes`, when its tensors grow by `scale`."""
    needed = memory_needed_bytes(workload) * scale
    if needed > device_bytes:
        raise TooLargeError(
            f"{workload} needs about {needed / 1e9:.1f} GB, but {device_name} has "
            f"{device_bytes / 1e9:.1f} GB; {_advice(workload, device_bytes / scale)}"
        )


def _advice(workload: Workload, device_bytes: float) -> str:
    batch = workload.batch
    while (batch := batch // 2) >= 1:
        if memory_needed_bytes(smaller := workload.changed(batch=batch)) <= device_bytes:
            return f"try {smaller}"
    if workload.mode == NON_AI:
        return "free some of its memory"
    lighter = "LoRA or " if workload.label == "training" and workload.mode != "lora" else ""
    return f"no batch size fits, so try {lighter}a smaller model"
