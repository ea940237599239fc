import gzip
import json

import numpy as np
import pytest

from tests.twin.h100_kernels import TRACES, compare
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.workloads import Kind
from tracecap.workloads.profiler import read_profile

BF16 = "c10::BFloat16"


def call(number, operator, kernel, start_us, duration_us, dims=(), device=0):
    """An operator, its launch and its kernel, as the profiler records them."""
    shapes = {"Input Dims": list(dims), "Input type": [BF16] * len(dims)}
    link = {"correlation": number}
    spans = [
        ("cpu_op", operator, 99, 100 * number, 50, shapes),
        ("cuda_runtime", "cudaLaunchKernel", 99, 100 * number + 10, 5, link),
        ("kernel", kernel, device, start_us, duration_us, link),
    ]
    keys = ("cat", "name", "pid", "ts", "dur", "args")
    return [{"ph": "X", "tid": 1, **dict(zip(keys, span, strict=True))} for span in spans]


EVENTS = [
    *call(1, "aten::mm", "sm90_xmma_gemm_bf16", 1000, 2000, [[8192, 4096], [4096, 16384]]),
    *call(2, "MmBackward0", "sm90_xmma_gemm_bf16", 3000, 4000),
    *call(3, "Optimizer.step#AdamW.step", "multi_tensor_apply_kernel", 57000, 4000),
    *call(4, "aten::add", "vectorized_elementwise_kernel", 0, 10, device=1),
]


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "step.pt.trace.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": EVENTS}).encode()))
    return path


def test_the_busiest_gpus_kernels_are_read_with_costs_and_phases(profile):
    timeline = read_profile(profile)
    assert timeline.name == "step"
    assert timeline.phases == ("forward", "backward", "optimizer")
    assert list(timeline.kernels.kind) == [Kind.MATMUL, Kind.MATMUL, Kind.MULTI_TENSOR]
    assert timeline.kernels.flops[0] == 2 * 8192 * 4096 * 16384
    assert timeline.start_s == pytest.approx([0, 0.002, 0.056])


def test_a_profile_is_played_in_a_loop_with_its_own_timings(cli, profile, tmp_path):
    options = ("--label", "training", "--setup", "twin-h200-meter", "--duration", 1)
    cli("simulate", "--timeline", profile, *options, "-o", tmp_path / "corpus")
    (trace,) = open_trace_file(next((tmp_path / "corpus").iterdir())).traces
    assert (trace.meta.label, trace.meta.origin) == ("training", "simulated")
    steps_s = [phase.start_s for phase in trace.meta.phases if phase.name == "optimizer"]
    assert np.median(np.diff(steps_s)) == pytest.approx(0.06, rel=0.02)
    busy = trace.values() > 1.25 * np.median(trace.values())
    assert busy.mean() == pytest.approx(10 / 60, abs=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "can't be read as JSON"),
        (gzip.compress(json.dumps(EVENTS).encode())[:-20], "can't be read as JSON"),
        (b'{"a": 1}', "not a PyTorch profiler trace"),
        (b"[1, 2]", "not a PyTorch profiler trace"),
        (json.dumps(EVENTS[:2]).encode(), "holds no GPU kernels"),
        (json.dumps(call(1, "aten::mm", "gemm", 0, 0)).encode(), "times are zero"),
        (json.dumps(call(1, "aten::mm", "gemm", 0, 3)).encode(), "profile one or more whole steps"),
    ],
    ids=["empty", "cut", "other", "numbers", "cpu-only", "instant", "brief"],
)
def test_other_files_are_refused(cli, content, message, tmp_path):
    (tmp_path / "trace.json").write_bytes(content)
    assert message in cli.refuses("simulate", "--timeline", tmp_path / "trace.json", "-o", tmp_path)


def test_an_old_real_profile_has_six_training_steps(data_dir):
    timeline = read_profile(data_dir / "kernel_timelines" / "v100_resnet50_training.json.gz")
    phases = np.array(timeline.phases)
    assert "V100" in timeline.device
    assert np.sum((phases[1:] == "backward") & (phases[:-1] != "backward")) == 6


@pytest.mark.parametrize("file", TRACES.values())
def test_kernel_durations_are_near_a_real_h100s(data_dir, file):
    measured_s, predicted_s, _, _ = compare(data_dir / "kernel_timelines" / file)
    assert len(measured_s) > 400
    assert np.median(np.abs(predicted_s / measured_s - 1)) < 0.25
