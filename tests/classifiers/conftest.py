import pytest

import tracecap
from tracecap.twin import load_twin_rig, simulate_trace

FAMILIES = ("llama8b", "qwen4b", "mistral7b", "granite8b")
MODES = ("inference", "training_lora", "training_full")
NON_AI = ("matmul_bf16", "matmul_fp16", "cufft_c2c", "elementwise", "reduce_sum", "softmax_large")


def simulated(workload, seed=0, rig="twin-h200", duration_s=2.5, rate_hz=12.5e3):
    return simulate_trace(workload, load_twin_rig(rig), seed, duration_s, rate_hz)


def write_corpus(folder, rig, captures):
    names = [f"{family}_{mode}" for family in FAMILIES for mode in MODES]
    for number, name in enumerate([*names, *(f"other_{name}" for name in NON_AI)]):
        for index in range(captures):
            tracecap.write(simulated(name, 10 * number + index, rig), folder / f"{name}-{index}.h5")
    return folder


@pytest.fixture(scope="session")
def simulate():
    return simulated


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), "twin-h200", 3)


@pytest.fixture(scope="session")
def other_rig_corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("other"), "twin-h100", 1)


@pytest.fixture(scope="session")
def model_path(cli, corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.model"
    cli("train", corpus, "-o", path)
    return path
