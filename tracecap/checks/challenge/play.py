"""Putting a challenge's load on a device, or on the twin."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from tracecap.checks.challenge.pattern import Challenge
from tracecap.errors import InputError, require_extra
from tracecap.trace import Trace
from tracecap.twin import Bench, Load, Stretch
from tracecap.twin.bench import derived_seed
from tracecap.twin.rig import TwinRig
from tracecap.workloads import choose_workload

REHEARSAL_MARGIN_S = 2.0
# One product takes a millisecond or a few, which is how sharply a step can end.
_GPU_SIDE = 4096
_CPU_SIDE = 256


@dataclass(frozen=True)
class ChallengeRun:
    start: datetime
    late_steps: int
    """Steps that ended more than a quarter of a step late."""


def play(challenge: Challenge, work: Callable[[], object]) -> ChallengeRun:
    """Call `work` throughout each loaded step. Deadlines are absolute, so delays don't add up."""
    start, start_s = datetime.now(UTC), time.monotonic()
    late_steps = 0
    for number, loaded in enumerate(challenge.pattern, 1):
        end_s = start_s + number * challenge.step_s
        while (left_s := end_s - time.monotonic()) > 0:
            if loaded:
                work()
            else:
                time.sleep(left_s)
        late_steps += -left_s > challenge.step_s / 4
    return ChallengeRun(start, late_steps)


def matrix_work(device_name: str) -> Callable[[], None]:
    """One matrix product on the device, which has finished when the call returns."""
    require_extra("lab", "torch")
    import torch

    device = torch.device(_torch_device(device_name))
    on_gpu = device.type == "cuda"
    side, dtype = (_GPU_SIDE, torch.float16) if on_gpu else (_CPU_SIDE, torch.float32)

    def work() -> None:
        torch.mm(left, right, out=product)
        if on_gpu:
            torch.cuda.synchronize(device)

    try:
        left, right, product = torch.randn(3, side, side, dtype=dtype, device=device)
        work()  # the first call loads kernels
    except torch.OutOfMemoryError as error:
        raise InputError(f"{device_name}: is out of memory; free about 1 GB") from error
    return work


def _torch_device(name: str) -> str:
    """A UUID is safest: CUDA's numbering need not match NVML's."""
    import torch

    if name == "cpu":
        return name
    gpus = {}
    for index in range(torch.cuda.device_count()):
        uuid = torch.cuda.get_device_properties(index).uuid
        gpus[f"cuda:{index}"] = gpus[f"GPU-{uuid}"] = f"cuda:{index}"
    if not gpus:
        raise InputError(
            "found no CUDA GPU; to rehearse, pass `setup='twin-h200'` and `output=...`, "
            "or `torch_device='cpu'`"
        )
    if name == "cuda" and torch.cuda.device_count() == 1:
        return name
    if name not in gpus:
        raise InputError(
            f"`torch_device={name!r}` does not name one GPU; expected: {', '.join(gpus)}"
        )
    return gpus[name]


def rehearse(challenge: Challenge, rig: TwinRig, workload: str = "idle", seed: int = 0) -> Trace:
    """What the rig's sensor would record. `workload` has the GPU whenever the pattern rests."""
    resting = choose_workload(workload)
    stretches = [Stretch(resting, REHEARSAL_MARGIN_S)]
    for loaded in challenge.pattern:
        source = Load(1.0) if loaded else resting
        held_s = stretches.pop().seconds if stretches[-1].workload == source else 0.0
        stretches.append(Stretch(source, held_s + challenge.step_s))
    stretches.append(Stretch(resting, REHEARSAL_MARGIN_S))
    # The nonce is left out of the seed: nothing but the load may depend on it.
    return Bench(rig, stretches, derived_seed("challenge", seed, workload)).trace()
