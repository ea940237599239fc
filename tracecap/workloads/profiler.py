"""PyTorch profiler traces (Chrome JSON) as timelines with measured timings."""

import gzip
import json
import math
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.config import text_encoding
from tracecap.errors import InputError
from tracecap.trace import Label
from tracecap.workloads.kernels import Kernels, Kind, Precision, Row

ProfilerEvent = dict[str, Any]

# Categories were renamed in PyTorch 1.12; both spellings are still found.
_ON_GPU = {"kernel", "gpu_memcpy", "memcpy"}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "runtime"}
_ON_HOST = {"cpu_op", "operator", "user_annotation"}

_KINDS_BY_NAME = (
    (r"nccl", Kind.COLLECTIVE),
    (r"memcpy (htod|dtoh)", Kind.HOST_TRANSFER),
    (r"memcpy", Kind.COPY),
    (r"flash|fmha|attention|sdpa", Kind.ATTENTION),
    (r"convol|conv2d|dgrad|wgrad|fprop|winograd|scudnn", Kind.CONVOLUTION),
    (r"gemm|gemv|nvjet|cutlass", Kind.MATMUL),
    (r"multi_tensor", Kind.MULTI_TENSOR),
    (r"sort|radix", Kind.SORT),
    (r"fft", Kind.FFT),
    (r"distribution|dropout", Kind.RANDOM),
    (r"reduce|softmax|norm|bn_", Kind.REDUCTION),
    (r"vectorized_elementwise|copy_contig|copy_aligned", Kind.ELEMENTWISE),
    (r"elementwise|catarray|transpose|upsample", Kind.STRIDED_COPY),
)
_ITEM_BYTES = {
    "c10::BFloat16": 2,
    "c10::Half": 2,
    "float": 4,
    "int": 4,
    "double": 8,
    "long int": 8,
    "bool": 1,
    "signed char": 1,
    "unsigned char": 1,
}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
_SHRINKING = {"mean", "sum", "amax", "amin", "max", "min", "argmax", "norm"}


@dataclass(frozen=True, eq=False)
class ProfiledTimeline:
    """One GPU's kernels as they ran. FLOPs and bytes are zero where the trace has no shapes."""

    name: str
    device: str | None
    kernels: Kernels
    start_s: NDArray[np.float64]
    duration_s: NDArray[np.float64]
    phases: tuple[str, ...]
    label: Label | None = None


def read_profile(path: Path) -> ProfiledTimeline:
    """Read the busiest GPU of a trace saved by `torch.profiler`, gzipped or not."""
    document = _read_json(path)
    try:
        return _timeline(path, document)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path}: is not a PyTorch profiler trace ({error!r}); "
            "expected the file written by export_chrome_trace"
        ) from error


def _read_json(path: Path) -> Any:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        return json.loads(content.decode(text_encoding(content[:4096]), "replace"), strict=False)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: can't be read as JSON ({error}); expected a PyTorch profiler trace"
        ) from error


def _timeline(path: Path, document: Any) -> ProfiledTimeline:
    if isinstance(document, list):
        document = {"traceEvents": document}
    events = [event for event in document["traceEvents"] if event.get("ph") == "X"]
    on_gpu = [event for event in events if _category(event) in _ON_GPU]
    if not on_gpu:
        raise InputError(
            f"{path}: holds no GPU kernels; record it with activities=[CPU, CUDA] "
            "and record_shapes=True. With no GPU, give the model and its step as "
            "`workload='MODULE:NAME'`: a tracecap.TorchWorkload, as in docs/own-workloads.md"
        )
    busy_us: dict[Any, float] = defaultdict(float)
    for event in on_gpu:
        busy_us[event["pid"]] += event["dur"]
    device = max(busy_us, key=busy_us.__getitem__)
    on_gpu = sorted((e for e in on_gpu if e["pid"] == device), key=lambda event: event["ts"])

    stacks = _launching_operators(events)
    calls = [stacks.get(event.get("args", {}).get("correlation"), ()) for event in on_gpu]
    launches = Counter(id(stack[-1]) for stack in calls if stack)
    rows = [
        _row(event["name"], stack[-1] if stack and launches[id(stack[-1])] == 1 else None)
        for event, stack in zip(on_gpu, calls, strict=True)
    ]
    start_s = np.array([event["ts"] - on_gpu[0]["ts"] for event in on_gpu], dtype=float) * 1e-6
    duration_s = np.array([event["dur"] for event in on_gpu], dtype=float) * 1e-6
    if not (np.isfinite(start_s + duration_s).all() and duration_s.min() >= 0 < duration_s.sum()):
        raise ValueError("its kernels' times are zero, negative or not finite")
    names = {each.get("id"): each.get("name") for each in document.get("deviceProperties", [])}
    return ProfiledTimeline(
        name=re.sub(r"(\.pt\.trace)?(\.json)?(\.gz)?$", "", path.name, flags=re.IGNORECASE),
        device=names.get(device),
        kernels=Kernels.from_rows(rows),
        start_s=start_s,
        duration_s=duration_s,
        phases=_phases(calls),
    )


def _category(event: ProfilerEvent) -> str:
    return str(event.get("cat")).lower()


def _launching_operators(events: list[ProfilerEvent]) -> dict[int, tuple[ProfilerEvent, ...]]:
    """For each launch's correlation id, the operators that were open on its thread."""
    on_host = [event for event in events if _category(event) in _ON_HOST | _LAUNCHES]
    open_by_thread: dict[str, list[ProfilerEvent]] = defaultdict(list)
    stacks = {}
    for event in sorted(on_host, key=lambda event: (event["ts"], -event["dur"])):
        stack = open_by_thread[str(event["tid"])]
        while stack and stack[-1]["ts"] + stack[-1]["dur"] < event["ts"] + event["dur"] / 2:
            stack.pop()
        if _category(event) in _ON_HOST:
            stack.append(event)
        elif "correlation" in event.get("args", {}):
            stacks[event["args"]["correlation"]] = tuple(stack)
    return stacks


def _phases(calls: list[tuple[ProfilerEvent, ...]]) -> tuple[str, ...]:
    """Autograd has a thread of its own, where older releases leave some operators unmarked."""
    phases, phase = [], "forward"
    backward_thread = None
    for stack in calls:
        names = " ".join(event["name"] for event in stack)
        if "Optimizer." in names:
            phase = "optimizer"
        elif re.search(r"autograd::|Backward|AccumulateGrad", names):
            phase, backward_thread = "backward", stack[-1]["tid"]
        elif stack and (phase != "backward" or stack[-1]["tid"] != backward_thread):
            phase = "forward"
        phases.append(phase)
    return tuple(phases)


def _row(kernel_name: str, operator: ProfilerEvent | None) -> Row:
    """Costs come from the operator's shapes, if it launched this kernel alone."""
    kernel_name = kernel_name.lower()
    kinds = (kind for pattern, kind in _KINDS_BY_NAME if re.search(pattern, kernel_name))
    kind = next(kinds, Kind.ELEMENTWISE)
    inputs = _inputs(operator) if operator else []
    if operator is None or not inputs:
        return 0, 0, kind, Precision.HALF, 1
    name = operator["name"].removeprefix("aten::")
    item_bytes = max(size for _, size in inputs)
    precision = {2: Precision.HALF, 8: Precision.DOUBLE}.get(item_bytes, Precision.SINGLE)
    if item_bytes == 4 and re.search(r"tf32|tensorop|s1688", kernel_name):
        precision = Precision.TF32
    sizes = [math.prod(shape) * size for shape, size in inputs]

    if name in _PRODUCTS and len(inputs) >= 2:
        (left, _), (right, _) = inputs[-2:]
        outputs = math.prod(left[:-1]) * right[-1]
        return 2 * outputs * left[-1], sum(sizes) + outputs * item_bytes, Kind.MATMUL, precision, 1
    if kind == Kind.ATTENTION and "forward" in name and len(inputs) >= 3:
        (query, _), (key, _) = inputs[:2]
        return 4 * math.prod(query) * key[1], sum(sizes[:3]) + sizes[0], kind, precision, 1
    if kind not in (Kind.ELEMENTWISE, Kind.STRIDED_COPY, Kind.REDUCTION, Kind.COPY):
        return 0, 0, kind, precision, 1
    if name == "copy_" or name in _SHRINKING:
        written = 0
    else:
        written = sum(sizes) if name == "cat" else max(sizes)
    elements = [math.prod(shape) for shape, _ in inputs]
    flops = {"copy_": 0, "cat": sum(elements)}.get(name, max(elements))
    return flops, sum(sizes) + written, kind, precision, 1


def _inputs(operator: ProfilerEvent) -> list[tuple[list[int], int]]:
    """The shape and item size of each tensor argument. Lists state no type: 16 bits is assumed."""
    arguments = operator.get("args", {})
    inputs = []
    for dims, name in zip(
        arguments.get("Input Dims", []), arguments.get("Input type", []), strict=False
    ):
        if dims and name == "TensorList":
            inputs += [(shape, 2) for shape in dims if isinstance(shape, list)]
        elif dims and name in _ITEM_BYTES:
            inputs.append((dims, _ITEM_BYTES[name]))
    return inputs
