"""Several GPUs in one job, and the workloads that run on them."""

from collections import Counter

import numpy as np
import pytest

import tracecap
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.twin import Bench, Stretch, load_twin_rig, throughput
from tracecap.twin.waveform import launched_waveform
from tracecap.workloads import Kernels, Kind, Precision

RIG = load_twin_rig("twin-h200")


def seconds_in(trace):
    seconds = Counter()
    for phase in trace.meta.phases:
        seconds[phase.name] += phase.end_s - phase.start_s
    return seconds


def power(name, rank=0, seconds=10, rig=RIG):
    return Bench(rig, [Stretch(name)], 3, rank=rank).power(200).trace(seconds)


def test_a_collective_on_its_own_stream_costs_its_energy_but_little_time():
    def played(*rows):
        shape = launched_waveform(Kernels.from_rows(rows), RIG.gpu, RIG.host, 1.0)
        return shape.times_s[-1], shape.energy_j[-1] - RIG.gpu.idle_w * shape.times_s[-1]

    def sending(kind, size):
        return (0, size, kind, Precision.SINGLE, 1)

    products, join = [(1e12, 1e8, Kind.MATMUL, Precision.HALF, 1)] * 20, sending(Kind.JOIN, 0)
    alone_s, alone_j = played(*products)
    for size in (3e9, 3e10):  # shorter than the products, and longer
        sent_s, sent_j = played(sending(Kind.COLLECTIVE, size))
        both_s, both_j = played(sending(Kind.OVERLAPPED, size), *products, join)
        assert both_s == pytest.approx(max(alone_s, sent_s), rel=0.06)
        assert both_j == pytest.approx(alone_j + sent_j, rel=0.01)


def test_overlap_compiling_graphs_and_fp8_speed_a_step_up_and_checkpointing_slows_it():
    for slowest_first in [
        ("training_ddp", "training_ddp@overlap=1"),
        ("training_full@checkpointing=1", "training_full", "training_full@precision=fp8"),
        [f"inference_bs1_seq16@launch={way}" for way in ("eager", "compiled", "graphs")],
    ]:
        rates = [throughput(f"qwen8b_{mode}", RIG) for mode in slowest_first]
        assert np.all(np.diff(np.log(rates)) > 0.02), slowest_first


def test_a_pipeline_idles_for_its_bubble_and_the_stages_start_in_turn():
    still = RIG.variation.model_copy(update=dict.fromkeys(dict(RIG.variation), 0.0))
    host = RIG.host.model_copy(update={"straggles_per_s": 0})
    rig = RIG.model_copy(update={"variation": still, "host": host})
    name = "mistral7b_training_pp@ranks=4,microbatches=6"  # a small head, so the stages are even
    stages = [power(name, rank, 30, rig) for rank in range(4)]
    assert seconds_in(stages[-1])["bubble"] / 30 == pytest.approx(3 / (6 + 3), abs=0.04)

    def starts_s(trace, name):
        return np.array([phase.start_s for phase in trace.meta.phases if phase.name == name])

    step_s = starts_s(stages[0], "optimizer")[1]
    firsts_s = [min(t for t in starts_s(each, "forward") if t > step_s) for each in stages]
    assert np.all(np.diff(firsts_s) > 0.01)


def test_a_nodes_meter_reads_the_sum_of_its_ranks():
    name = "qwen4b_training_pp@ranks=3"
    ranks, node = [power(name, rank, 4) for rank in range(3)], power(name, None, 4)
    assert node.meta.gpu_count == 3
    assert node.values() == pytest.approx(sum(each.values() for each in ranks), rel=0.02)
    assert power(name, 3, 1).values().max() < 150  # a GPU that the job does not reach


def test_survey_finds_each_job_and_does_not_join_two_of_the_same_workload():
    logs = []
    for host, name in enumerate(["fsdp", "fsdp", "ddp@overlap=1"]):
        settings = {"setup": "twin-h200-nvml", "duration_s": 90, "seed": host, "jobs": 1}
        logs += tracecap.simulate(f"mistral7b_training_{name}", device=f"host{host}", **settings)
    groups = tracecap.survey(logs, jobs=1).groups
    assert sorted(groups) == [(f"host{host}:0", f"host{host}:1") for host in range(3)]


def test_simulate_writes_each_rank_but_only_the_first_of_plain_ddp(cli, tmp_path):
    def metas(mode, *options):
        quick = ("--duration", 0.3, "--setup", "twin-h200-meter", "-o", tmp_path)
        made = cli.json("simulate", "--workload", f"qwen4b_training_{mode}", *quick, *options)
        return [open_trace_file(tmp_path / path).trace(0).meta for path in made["paths"]]

    ranks = metas("fsdp@ranks=3")
    assert [meta.device for meta in ranks] == ["twin-gpu-0", "twin-gpu-1", "twin-gpu-2"]
    (node,) = metas("fsdp@ranks=3", "--ranks", "sum")
    assert len({(meta.run, meta.start) for meta in [*ranks, node]}) == 1
    assert (node.device, node.gpu_count, node.groups["mode"]) == ("twin-node", 3, "fsdp")
    assert [len(metas("ddp", *more)) for more in ((), ("--ranks", "each"))] == [1, 2]
    assert len(metas("full", "--ranks", "sum")) == 1


def test_reinforcement_learning_is_mostly_rollouts():
    seconds = seconds_in(power("qwen4b_training_rl@tokens=128", seconds=20))
    assert seconds["rollout"] > 12
    assert min(seconds[phase] for phase in ("score", "backward", "optimizer")) > 0
