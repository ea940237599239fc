from collections import Counter

import pytest

from tracecap.adversarial import hardening
from tracecap.adversarial.evasions import Evasion, cost, select_evasions, select_families
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.twin import load_twin_rig
from tracecap.workloads import catalogue

ONE = ("--family", "qwen4b", "--capture-rate", 5000, "--jobs", 1)


def test_the_default_is_the_papers_corpus():
    workloads = {
        each.on(family) for each in select_evasions(["paper"]) for family in select_families([])
    }
    assert workloads == set(catalogue("adversarial"))
    assert len(workloads) == 68


def test_ten_labelled_captures_of_each_strategy_with_its_cost(cli, tmp_path):
    made = cli.json("evade", "simulate", *ONE, "--duration", 1.5, "-o", tmp_path)
    metas = [ref.meta for ref in find_traces([tmp_path])]
    names = ("chunked_opt", "dilute", "lora_dilute", "throttle")
    assert Counter(meta.strategy for meta in metas) == dict.fromkeys(names, 10)
    assert {(meta.label, meta.origin) for meta in metas} == {("training", "simulated")}
    assert all(0.25 < made["strategies"][name]["cost"] < 0.7 for name in names)


def test_chosen_parameters_set_the_cost(cli, tmp_path):
    name = "vary+throttle@pause_share=0.6,spread=0"
    made = cli.json("evade", "--strategy", name, *ONE, "--captures", 1, "-o", tmp_path)
    ((canonical, figures),) = made["strategies"].items()
    assert figures["cost"] == pytest.approx(0.6, abs=0.03)
    assert Evasion.parse(canonical) == Evasion.parse(name)


def test_a_small_batch_is_paid_for_and_a_quick_optimizer_buys_nothing():
    def cost_of(text):
        return cost(Evasion.parse(text).on("llama8b"), load_twin_rig())

    assert cost_of("throttle@pause_share=0,batch=1") > 0.3
    assert cost_of("throttle@pause_share=0.3,optimizer=sgd") == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--strategy", "throttle@pause_share=1"], "no training"),
        (["--strategy", "dilute@decoys=1000"], "no training"),
        (["--strategy", "dilute@decoys=nan"], "expected a number"),
        (["--strategy", "dilute@decoys"], "key=value"),
        (["--strategy", "dilute@decoy=2"], "did you mean"),
        (["--strategy", "dilut"], "did you mean 'dilute'"),
        (["--strategy", "fused_backward+chunked_opt"], "can't be combined"),
        (["--family", "lama8b"], "did you mean 'llama8b'"),
        (["--setup", "nvml"], "twin"),
        (["--budget", 0.5], "goes with --search"),
        (["--search"], "needs --model"),
        (["--from", ".", "--family", "qwen4b"], "does not go with --from"),
        (["derive", ".", "--trials", 3], "No such option"),
    ],
)
def test_bad_requests_write_nothing(cli, tmp_path, arguments, words):
    assert words in cli.refuses("evade", *arguments, "-o", tmp_path / "corpus")
    assert not (tmp_path / "corpus").exists()


def test_captures_between_two_steps_are_not_training_examples(cli, honest, tmp_path, few_trees):
    sparse = ("--strategy", "lora_dilute@decoys=30", "--family", "qwen4b", "--rate", 20_000)
    made = cli("evade", *sparse, "--duration", 2.8, "--jobs", 1, "--seed", 1, "-o", tmp_path / "c")
    marks = [ref.open().meta.phases for ref in find_traces([tmp_path / "c"])]
    trains = sum(any(p.name in ("backward", "optimizer") for p in each) for each in marks)
    assert 0 < trains < 10
    assert f"{10 - trains} of 10 captures hold no training" in made.stderr
    model = cli.json("harden", honest, tmp_path / "c", "--jobs", 1, "-o", tmp_path / "m")
    added = hardening.prepare([honest, tmp_path / "c"], FitOptions(), None).lookalikes
    assert model["traces"] == len(find_traces([honest])) + len(added) + trains


def test_a_corpus_that_would_hold_no_training_is_refused(cli, tmp_path):
    sparse = ("--strategy", "throttle@pause_share=0.98", "--captures", 1, "--duration", 0.01)
    assert "any training" in cli.refuses("evade", *sparse, *ONE, "-o", tmp_path)
    assert not list(tmp_path.iterdir())
