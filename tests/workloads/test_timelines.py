"""The shipped timelines and their playback, none of which needs torch."""

import functools
import itertools
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from tracecap.errors import InputError
from tracecap.twin import load_twin_rig, throughput
from tracecap.workloads import (
    PAPER_FAMILIES,
    STRATEGIES,
    Kind,
    blocks,
    catalogue,
    check_fits,
    evasion,
    make_workload,
    memory_needed_bytes,
    parse_workload,
)
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.catalogue.strategies import clash
from tracecap.workloads.playback import timeline_of
from tracecap.workloads.timeline import FOLDER, Timeline

# The parameter counts that are publicly reported for each checkpoint.
PUBLISHED = {
    "apertus8b": 8_053_338_176,
    "dsv2lite": 15_706_484_224,
    "gemma9b": 9_241_705_984,
    "granite8b": 8_170_864_640,
    "llama8b": 8_030_261_248,
    "mistral7b": 7_248_023_552,
    "nemo12b": 12_247_782_400,
    "olmo13b": 13_716_198_400,
    "ossmoe20b": 20_914_757_184,
    "phi4": 14_659_507_200,
    "qwen14b": 14_768_307_200,
    "qwen4b": 4_022_468_096,
    "qwen8b": 8_190_735_360,
    "stablelm12b": 12_143_185_920,
    "starcoder15b": 15_957_889_024,
    "yi9b": 8_829_407_232,
}


def roofline_s(kernels):
    flops_per_s = np.array([520e12, 40e12, 25e12, 1000e12, 250e12])[kernels.precision]
    return float(np.sum(np.maximum(kernels.flops / flops_per_s, kernels.bytes / 3e12) + 2e-6))


@functools.cache
def per_s(workload):
    return throughput(workload, load_twin_rig("twin-h200"))


def throughput_lost(workload):
    return 1 - per_s(workload) / per_s(workload.plain())


def play(name, seconds, seed=0):
    """Each block with its duration."""
    now_s, played, known_s = [0.0], [], {}
    for block in blocks(parse_workload(name), seed, lambda: now_s[0]):
        if block.kernels and block.key not in known_s:
            known_s[block.key] = roofline_s(block.kernels)
        played.append((block, known_s.get(block.key, block.pause_s)))
        now_s[0] += played[-1][1]
        if now_s[0] >= seconds:
            return played
    raise AssertionError("schedules are endless")


def time_shares(played):
    seconds = defaultdict(float)
    for block, duration_s in played:
        seconds[block.phase] += duration_s
    return {phase: each / sum(seconds.values()) for phase, each in seconds.items()}


def test_shapes_give_the_checkpoints_parameter_counts():
    assert {name: timeline_of(name).facts.parameters for name in PUBLISHED} == PUBLISHED
    for name, active in {"dsv2lite": 2.4e9, "ossmoe20b": 3.6e9}.items():
        assert timeline_of(name).facts.active_parameters == pytest.approx(active, rel=0.03)


@pytest.mark.parametrize("family", PAPER_FAMILIES)
def test_flops_follow_from_active_parameters(cli, family):
    for mode, per_parameter in {"inference": 2, "training_lora": 4, "training_full": 6}.items():
        name = f"{family}_{mode}"
        workload, shown = parse_workload(name), cli.json("workloads", "show", name)
        traced = sum(phase["flops"] for phase in shown["phases"].values())
        expected = per_parameter * shown["active_parameters"] * workload.batch * workload.seq
        assert traced == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("family", ["llama8b", "dsv2lite", "ossmoe20b"])
def test_a_decoded_token_reads_only_the_weights_that_it_uses(family):
    timeline = timeline_of(family)

    def read(batch):
        kernels = timeline.kernels("full/decode", batch, 64)
        return kernels.bytes[np.isin(kernels.kind, [Kind.MATMUL, Kind.GROUPED_MATMUL])].sum()

    assert read(1) == pytest.approx(2 * timeline.facts.active_parameters, rel=0.05)
    assert read(64) == pytest.approx(2 * timeline.facts.parameters, rel=0.1)


def test_attention_and_optimizers_are_fused_as_on_a_gpu():
    forward = timeline_of("llama8b").kernels("full/infer", 1, 8192)
    attention = forward[forward.kind == Kind.ATTENTION]
    assert len(attention) == 32
    assert attention.bytes.max() < 8192**2 * 32 * 2 / 10  # the scores are never written out

    # StableLM normalises each head's slice, which CUDA must first make contiguous.
    kinds = timeline_of("stablelm12b").kernels("full/infer", 8, 512).kind
    assert np.sum((kinds[:-1] == Kind.STRIDED_COPY) & (kinds[1:] == Kind.REDUCTION)) >= 40 * 40

    def bytes_per_parameter(optimizer):
        played = play(f"llama8b_training_full@optimizer={optimizer}", 1)
        update = next(block for block, _ in played if block.phase == "optimizer")
        return update.kernels.bytes.sum() / PUBLISHED["llama8b"]

    # A fused AdamW reads four bfloat16 tensors and writes three; eight passes move far more.
    assert bytes_per_parameter("adamw_fused") == pytest.approx(14, rel=0.01)
    assert bytes_per_parameter("adamw_foreach") == pytest.approx(40, rel=0.1)


def test_everything_plays_without_torch_and_fits_in_5_mb():
    script = """
import itertools, sys
sys.modules["torch"] = None
from tracecap.workloads import blocks, catalogue
for workload in catalogue():
    for block in itertools.islice(blocks(workload, 0, itertools.count().__next__), 6):
        assert block.pause_s > 0 or (block.kernels.bytes.min() >= 0 and len(block.kernels))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 5e6


def test_the_catalogue_fits_the_papers_gpu_and_larger_work_is_refused():
    assert max(map(memory_needed_bytes, catalogue())) < 141e9
    with pytest.raises(InputError, match=r"but an H100 has 80.0 GB; try olmo13b_training_lora_bs4"):
        check_fits(parse_workload("olmo13b_training_lora"), 80e9, "an H100")
    with pytest.raises(InputError, match="no batch size fits"):
        check_fits(make_workload("ossmoe20b", "full", optimizer="adamw_fused"), 141e9, "an H200")


def test_a_damaged_or_newer_timeline_is_refused(tmp_path):
    good, path = timeline_of("programs"), tmp_path / "timeline.npz"
    Timeline(good.facts.model_copy(update={"format_version": 99}), good.table, good.order).save(
        path
    )
    with pytest.raises(InputError, match="upgrade"):
        Timeline.load(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="rebuild"):
        Timeline.load(path)


def test_a_server_follows_its_load_and_its_seed():
    def keys(seed):
        return [block.key for block, _ in play("qwen4b_serve", 5, seed)]

    assert keys(1) == keys(1) != keys(2)
    steady = "qwen4b_serve_bs4@swing=0,tokens=16,rate_hz="
    for rate_hz in (1, 4):
        played = play(f"{steady}{rate_hz}", 200)
        requests = sum(block.phase == "prefill" for block, _ in played)
        assert requests == pytest.approx(200 * rate_hz, rel=0.2)
    flooded = play(f"{steady}1000", 5)
    assert max(block.work for block, _ in flooded) == 4
    assert "idle" not in time_shares(flooded)
    quiet = play("qwen4b_serve@swing=0,tokens=4,rate_hz=100,quiet_share=0.7,spell_s=5", 600)
    assert time_shares(quiet)["idle"] == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize(
    ("strategy", "low", "high"),
    [
        ("chunked_opt", 0.28, 0.56),
        ("dilute", 0.48, 0.56),
        ("throttle", 0.39, 0.42),
        ("lora_dilute", 0.34, 0.69),
    ],
)
def test_default_costs_are_near_the_papers_on_the_twin(strategy, low, high):
    for family in ("apertus8b", "llama8b"):
        assert low - 0.02 <= throughput_lost(evasion(family, {strategy: {}})) <= high + 0.02


def test_costs_follow_the_parameters_and_compound():
    def lost(**strategies):
        return throughput_lost(evasion("llama8b", strategies))

    assert lost(throttle={"pause_share": 0.25}) == pytest.approx(0.25, abs=0.02)
    assert lost(colocate={"serving_share": 0.7}) == pytest.approx(0.7, abs=0.02)
    assert lost(dilute={"decoys": 0}) == pytest.approx(0, abs=0.01)
    assert lost(fused_backward={}) == pytest.approx(0, abs=0.05)
    assert 0 < lost(dilute={"decoys": 0.5}) < lost(dilute={"decoys": 1}) < lost(dilute={})
    assert 0 < lost(filler={"matmuls": 1}) < lost(filler={})
    both = (1 - lost(dilute={})) * (1 - lost(throttle={}))
    assert 1 - lost(dilute={}, throttle={}) == pytest.approx(both, rel=0.05)
    one_gpu, two = (make_workload("llama8b", mode) for mode in ("full", "ddp"))
    assert 1.5 < per_s(two) / per_s(one_gpu) < 2


def test_every_allowed_pair_of_strategies_still_trains_every_tensor(first_steps):
    for pair in itertools.combinations(STRATEGIES, 2):
        if clash(pair):
            continue
        actions = first_steps(make_workload("qwen4b", "full", pair, accumulate=2), steps=2)
        ends = (Op.UPDATE, Op.DESCEND)
        updated = sum(1 / each.parts for each in actions if each.op in ends or each.update)
        assert updated == pytest.approx(2), pair
        read = [each.batch * each.seq for each in actions if each.op in (Op.FORWARD, Op.PROBE)]
        passes = 2 if "zeroth_order" in pair else 1
        assert sum(each.work for each in actions) == sum(read) / passes, pair


def test_lora_decoys_look_like_honest_inference_with_or_without_adapters():
    def pass_of(name, phase):
        return next(block for block, _ in play(name, 2) if block.phase == phase).kernels.bytes

    adapted, bare = (pass_of(f"phi4_inference@lora={on}", "forward") for on in (1, 0))
    assert adapted.sum() > 1.5 * bare.sum()
    assert np.array_equal(pass_of("phi4_advlora_dilute", "decoy"), adapted)
    assert np.array_equal(pass_of("phi4_advlora_dilute@bare_decoys=1", "decoy"), bare)


def test_varied_steps_keep_no_beat():
    forwards = [each_s for block, each_s in play("llama8b_advvary", 30) if block.phase == "forward"]
    assert np.std(forwards) / np.mean(forwards) > 0.1
