import logging
import sys

import numpy as np
import pytest
from distributed import LocalCluster

import tracecap
from tracecap import Op, Parameter, Strategy
from tracecap.api.workloads import run_workload
from tracecap.workloads.own import checking

CODE = """
    import tracecap

    def nap(actions, context, seconds):
        for action in actions:
            yield action
            if action.op is tracecap.Op.END_STEP:
                yield context.pause(seconds * SCALE)

    def fails(actions, context):
        for number, action in enumerate(actions):
            yield action._replace(part=0 // (5 - number))

    SCALE = 1
    strategy = tracecap.Strategy(nap, {"seconds": tracecap.Parameter(0.2, 0, 0.5)})
"""
POINTS = "[tracecap.strategies]\nnap = my_tricks:strategy\n"
ONE = {"families": "qwen4b", "captures": 1, "rate_hz": 2000, "duration_s": 2}
EVADE = ("evade", "simulate", "--family", "qwen4b", "--captures", 1, "--capture-rate", 2000)
SEARCH = {"families": "qwen4b", "trials": 4, "captures": 1}


@pytest.fixture(scope="module")
def model(traces):
    return tracecap.train(traces, classifier=tracecap.PaperForest(trees=10), jobs=1)


def test_a_strategy_is_the_same_as_an_object_by_name_and_as_a_plugin(cli, install):
    install("my_tricks", CODE, POINTS)

    def made(folder, name, *workers):
        both = ("--strategy", name, "--strategy", f"{name}+dilute@seconds=0.4,decoys=1")
        found = cli.json(*EVADE, "--duration", 2, *both, "-o", folder, *workers)
        return list(found["strategies"].values()), [np.asarray(t) for t in tracecap.read(folder)]

    costs, expected = made("name", "my_tricks:strategy", "--jobs", 1)
    assert 0.2 < costs[0]["cost"] < costs[1]["cost"] < 1
    own = sys.modules["my_tricks"].strategy
    both = [own, "dilute@decoys=1" + own.at(seconds=0.4)]
    tracecap.simulate_evasions("object", strategies=both, jobs=2, **ONE)
    assert np.array_equal([np.asarray(each) for each in tracecap.read("object")], expected)
    assert {each.meta.strategy for each in tracecap.read("object")} == {"nap", "dilute+nap"}
    assert np.array_equal(made("jobs", "nap", "--jobs", 2)[1], expected)
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        found = made("dask", "nap", "--scheduler", cluster.scheduler_address)
    assert np.array_equal(found[1], expected)


def test_an_edit_makes_new_traces_and_a_new_cost(write_module):
    made = []
    for scale in (1, 1, 2):
        write_module("mine", CODE.replace("SCALE = 1", f"SCALE = {scale}"))
        made.append(tracecap.simulate_evasions("corpus", strategies="mine:strategy", **ONE))
    assert made[0] == made[1]
    assert made[2]["paths"] != made[0]["paths"]
    assert (
        made[2]["strategies"]["mine:strategy"]["cost"]
        > made[0]["strategies"]["mine:strategy"]["cost"]
    )


def test_the_search_tries_a_strategys_range_and_no_plugin_unasked(cli, model, install):
    brief = SEARCH | {"trials": 2, "jobs": 1}
    without = tracecap.search_evasions(model, **brief)
    install("my_tricks", CODE, POINTS)
    assert tracecap.search_evasions(model, **brief) == without
    assert "my_tricks" not in sys.modules

    found = tracecap.search_evasions(model, strategies="nap", jobs=2, **SEARCH)
    winner = next(each["strategy"] for each in found["winners"] if "nap" in each["strategy"])
    cli(*EVADE, "--strategy", winner, "-o", "winner")

    seen = set()

    def spy(actions, context, shift):
        seen.add(shift)
        yield from actions

    spying = Strategy(spy, {"shift": Parameter(0, -100, 100)})
    tracecap.search_evasions(model, strategies=spying, jobs=1, **SEARCH)
    assert len(seen) >= 4
    assert 10 < max(map(abs, seen)) <= 100


def test_hardening_searches_a_strategy(cli, small_corpus, write_module, few_trees):
    write_module("mine", CODE)
    search = ("--strategy", "mine:strategy", "--family", "qwen4b", "--trials", 2, "--captures", 1)
    done = cli.json("harden", small_corpus, "--rounds", 1, *search, "--jobs", 1, "-o", "model")
    assert any(
        "mine:strategy" in each["strategy"] for each in done["searches"]["round 1"]["winners"]
    )


def test_hidden_training_is_a_workload_that_pytorch_runs(write_module):
    write_module("mine", CODE)
    ran = run_workload("llama8b_advmine:strategy@seconds=0.01", tiny=True, duration_s=0.3)
    assert ran["work"] > 0
    assert ran["phases_s"]["idle"] > 0.01
    (trace,) = tracecap.simulate(sys.modules["mine"].strategy.on("qwen4b"), rate_hz=2000)
    assert (trace.meta.label, trace.meta.strategy) == ("training", "nap")


def test_only_tokens_that_train_count_as_throughput(tmp_path):
    def half(actions, context):
        for number, action in enumerate(actions):
            if number % 8 < 4 or action.op in (Op.FORWARD, Op.END_STEP):
                yield action._replace(work=1e9)

    made = tracecap.simulate_evasions(tmp_path, strategies=half, **ONE)
    assert 0.05 < made["strategies"]["half"]["cost"] < 0.4


def without(op):
    return lambda actions, context: (each for each in actions if each.op is not op)


def spins(actions, context):
    yield next(actions)
    while True:
        pass


@pytest.mark.parametrize(
    ("rewrite", "words"),
    [
        (without(Op.BACKWARD), "leaves no training"),
        (without(Op.UPDATE), "leaves no training"),
        (without(Op.FORWARD), "no FORWARD comes before it"),
        (lambda actions, context: (context.pause(60) for _ in actions), "leaves no training"),
        (lambda actions, context: [next(actions) for _ in range(4)], "ends, which leaves no"),
        (lambda actions, context: list(actions), "yielded none"),
        (spins, "never to end"),
        (lambda actions, context: None, "returned NoneType"),
        (lambda actions, context: iter(["pause"]), "'pause'; expected an Action"),
        (lambda actions, context: [context.pause(float("nan"))], "amount is nan"),
        (lambda actions, context: [context.decoy(4)], "expected a batch of 1 to 8"),
    ],
)
def test_a_bad_strategy_is_named_with_its_cause(tmp_path, monkeypatch, rewrite, words):
    monkeypatch.setattr(checking, "MOST_ACTIONS", 1000)
    monkeypatch.setattr(checking, "PATIENCE_S", 0.2 if rewrite is spins else 10)
    if rewrite is spins and sys.gettrace():
        pytest.skip("a debugger or coverage has the tracing hook")
    with pytest.raises(tracecap.InputError, match=f"the strategy odd .*{words}"):
        tracecap.simulate_evasions(tmp_path, strategies=Strategy(rewrite, name="odd"), **ONE)
    assert not list(tmp_path.iterdir())


def test_bad_definitions_and_exceptions_are_named(cli, write_module):
    write_module("mine", CODE)
    evade = (*EVADE, "-o", "corpus", "--strategy")
    said = cli.refuses(*evade, "mine:fails")
    assert "0 // (5 - number)" in said
    assert "mine:fails raised ZeroDivisionError" in said
    assert "from 0 to 0.5" in cli.refuses(*evade, "mine:strategy@seconds=2")
    assert "missing a required argument: 'seconds'" in cli.refuses(*evade, "mine:nap")
    with pytest.raises(tracecap.InputError, match="has the default 5, from 0 to 1"):
        Strategy(sys.modules["mine"].nap, {"seconds": Parameter(5, 0, 1)})
    with pytest.raises(tracecap.InputError, match="built-in name"):
        tracecap.simulate(Strategy(spins, name="dilute").on("qwen4b"))
