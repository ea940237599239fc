"""Sharded, compiled and FP8 passes, the serving engine and GRPO, against closed forms. No torch."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

from tracecap.workloads import (
    PAPER_FAMILIES,
    Kernels,
    Kind,
    Precision,
    blocks,
    memory_needed_bytes,
    parse_workload,
)
from tracecap.workloads.catalogue.actions import Action, Op, Span
from tracecap.workloads.catalogue.engine import Engine
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.passes import EnginePass
from tracecap.workloads.playback import Playback, timeline_of

# Llama 3.1 8B, and the tokens of its usual batch.
LAYERS, WIDTH, TOKENS = 32, 4096, 8 * 512
IN_LAYERS = LAYERS * WIDTH * (2 * WIDTH + 2 * 1024 + 3 * 14336)
HEAD, WEIGHT_BYTES = 128256 * WIDTH, 2 * 8_030_261_248


def step(name):
    """The blocks up to the first that finishes some work."""
    found = []
    for block in blocks(parse_workload(name), 0, itertools.count().__next__):
        found.append(block)
        if block.work:
            return found
    raise AssertionError("schedules are endless")


def kernels_of(name, kind=None):
    every = Kernels.join([block.kernels for block in step(name)])
    return every if kind is None else every[every.kind == kind]


def product_flops(name):
    return sum(kernels_of(name, kind).flops.sum() for kind in (Kind.MATMUL, Kind.GROUPED_MATMUL))


@pytest.mark.parametrize("family", PAPER_FAMILIES)
def test_sharding_shares_out_the_same_products(family):
    def flops(mode, options=""):
        return product_flops(f"{family}_training_{mode}@optimizer=sgd{options}")

    whole = flops("full")
    assert flops("fsdp") == pytest.approx(whole)
    assert flops("pp", ",ranks=3,microbatches=5") == pytest.approx(5 * whole)
    assert 0.5 * whole < flops("tp") < 0.6 * whole  # every rank has the whole head
    assert 1.15 * whole < flops("full", ",checkpointing=1") < 4 / 3 * whole
    served = kernels_of(f"{family}_serve_chunked", Kind.ATTENTION)
    assert len(served) == timeline_of(family).facts.layers.count


def test_collectives_send_what_a_ring_does():
    ring = 2 * 3 / 4
    sums = kernels_of("llama8b_training_tp@ranks=4", Kind.COLLECTIVE)
    assert sums.bytes.tolist() == [ring * TOKENS * WIDTH * 2] * 4 * LAYERS
    assert product_flops("llama8b_training_tp@ranks=4") == pytest.approx(
        6 * TOKENS * (IN_LAYERS / 4 + HEAD)
    )
    # Two gathers and a scatter, each half of an all-reduce.
    sharded = kernels_of("llama8b_training_fsdp@ranks=4", Kind.OVERLAPPED)
    assert sharded.bytes.sum() == pytest.approx(1.5 * ring * WEIGHT_BYTES)
    buckets = kernels_of("llama8b_training_ddp@ranks=4,overlap=1,accumulate=3", Kind.OVERLAPPED)
    assert buckets.bytes.sum() == pytest.approx(ring * WEIGHT_BYTES)
    assert buckets.bytes[:-1].min() >= ring * 25 * 2**20


def test_each_rank_updates_its_share():
    for mode, copies in {"fsdp": 1 / 4, "pp": 1}.items():  # a pipeline's blocks are every stage's
        update = kernels_of(f"llama8b_training_{mode}@ranks=4", Kind.MULTI_TENSOR)
        assert update.bytes.sum() == pytest.approx(7 * WEIGHT_BYTES * copies, rel=0.01)


def test_checkpointing_fp8_and_compiling_change_only_what_they_should():
    plain = "llama8b_training_full@optimizer=sgd"
    again = product_flops(f"{plain},checkpointing=1") - product_flops(plain)
    assert again == pytest.approx(2 * TOKENS * (IN_LAYERS - LAYERS * WIDTH * 14336))

    narrow = kernels_of(f"{plain},precision=fp8", Kind.MATMUL)
    assert narrow.flops.sum() == pytest.approx(product_flops(plain))
    assert narrow.flops[narrow.precision == Precision.FP8].sum() == 6 * TOKENS * IN_LAYERS
    token = step("llama8b_decode_bs1@precision=fp8")[-1].kernels
    read = token.bytes[token.kind == Kind.MATMUL].sum()
    assert read == pytest.approx(IN_LAYERS + 2 * HEAD, rel=0.01)

    # A layer keeps seven products and attention, with two norms, the rotation and the gating.
    fused = kernels_of("llama8b_inference@launch=compiled")
    assert len(fused) == pytest.approx(14 * LAYERS, abs=8)
    assert product_flops(f"{plain},launch=compiled") == pytest.approx(product_flops(plain))
    assert [block.replayed for block in step(f"{plain},launch=graphs")] == [True] * 2 + [False] * 2


def test_memory_knows_sharding_and_checkpointing():
    def gb(rest):
        return memory_needed_bytes(parse_workload(f"llama8b_training_{rest}")) / 1e9

    states_gb = 4 * WEIGHT_BYTES / 1e9  # weights, gradients and two moments
    assert gb("ddp_bs1_seq8@optimizer=adamw_fused") == pytest.approx(states_gb, rel=0.02)
    for mode in ("fsdp", "tp", "pp"):
        assert states_gb / 4 < gb(f"{mode}_bs1_seq8@ranks=4") < states_gb / 2.7
    assert gb("full_bs32@checkpointing=1") < 0.4 * gb("full_bs32")
    assert gb("tp_bs32@ranks=4") < gb("fsdp_bs32@ranks=4")  # only the first splits activations


def test_the_engine_spends_its_budget_on_running_requests_first():
    engine = Engine(parse_workload("qwen4b_serve_chunked_bs3@budget=10"))
    for prompt, reply in [(3, 6), (20, 3), (2, 3), (4, 1)]:
        engine.add(prompt, reply)
    steps = []
    while engine.busy:
        steps.append(engine.step())
    assert [each.spans for each in steps[:3]] == [
        (Span(0, 0, 3), Span(1, 0, 7, False)),
        (Span(0, 3, 1), Span(1, 7, 9, False)),
        (Span(0, 4, 1), Span(1, 16, 4), Span(2, 0, 2)),
    ]
    assert [each.batch for each in steps] == [0, 0, 0, 4, 4, 0]  # three decodes replay as four
    assert steps[-1].spans == (Span(0, 7, 1), Span(1, 0, 4))
    assert sum(each.work for each in steps) == 6 + 3 + 3 + 1


def test_an_engines_pass_costs_what_the_traced_passes_do():
    playback, timeline = (
        Playback(parse_workload("llama8b_serve_chunked@launch=eager")),
        timeline_of("llama8b"),
    )
    for spans, traced in [
        ([Span(0, 0, 1024)], timeline.kernels("full/prefill", 1, 1024)),
        ([Span(at, 1023, 1) for at in range(8)], timeline.kernels("full/decode", 8, 1024)),
    ]:
        packed = playback.engine_kernels(EnginePass.of(Action(Op.ENGINE, "", spans=tuple(spans))))
        for kind in (Kind.MATMUL, Kind.ATTENTION):
            ours, theirs = (each[each.kind == kind] for each in (packed, traced))
            assert ours.flops.sum() == pytest.approx(theirs.flops.sum(), rel=0.01)
            assert ours.bytes.sum() == pytest.approx(theirs.bytes.sum(), rel=0.01)


def test_grpo_trains_once_on_every_token_that_it_rolled_out():
    workload = parse_workload("qwen4b_training_rl_bs3_seq40@tokens=20,budget=64")
    lengths, passes, work = Counter(), defaultdict(list), []
    for action in schedule(workload, 0, float):
        if action.op is Op.ENGINE:
            lengths.update({span.slot: span.tokens for span in action.spans})
        else:
            passes[action.op, action.part] += action.spans
        work += [action.work] if action.work else []
        if len(work) == 2:
            break
    rolled_out = [Span(slot, 0, lengths[slot] + 1) for slot in range(16)]  # the last is not read
    for key in [(Op.SCORE, 0), (Op.SCORE, 1), (Op.FORWARD, 0), (Op.BACKWARD, 0)]:
        assert sorted(passes[key]) == rolled_out
    assert sum(work) == sum(span.tokens for span in rolled_out)
    assert np.std(list(lengths.values())) > 5
    assert workload.label == "training"
