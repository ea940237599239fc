from dataclasses import replace

import numpy as np
import pytest

from tracecap.adversarial import hardening, space
from tracecap.adversarial.arena import Arena
from tracecap.adversarial.evasions import Evasion
from tracecap.adversarial.search import SearchOptions, search
from tracecap.classifiers.model_file import load_model
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.errors import InputError
from tracecap.twin import load_twin_rig

TINY = ("--family", "qwen4b", "--trials", 4, "--captures", 2, "--jobs", 1)


def runs(trials):
    return {capture.example.meta.run for trial in trials for capture in trial.captures}


def test_every_proposal_is_a_schedule_that_can_be_typed_back():
    rng, used = np.random.default_rng(0), set()
    for evasion in [*space.defaults(), *(space.random_evasion(rng) for _ in range(20))]:
        for _ in range(6):
            evasion = space.mutated(rng, evasion)
            assert Evasion.parse(evasion.name) == evasion
            used.add(len(evasion.strategies))
    assert used == {1, 2, 3}


def test_the_search_keeps_to_its_budget_and_scores_winners_afresh(hardened, monkeypatch):
    known = [Evasion.parse(name) for name in ("throttle", "dilute@decoys=20", "vary@lora=1")]
    monkeypatch.setattr(space, "defaults", lambda: known)
    monkeypatch.setattr(space, "openings", list)
    monkeypatch.setattr("tracecap.adversarial.search.GENERATION", 3)
    options = SearchOptions(budget=0.45, trials=6, captures=2, families=("qwen4b",))
    found = search(Arena(load_model(hardened), load_twin_rig()), options)
    assert len(found.tried) == 6
    assert all(trial.cost <= 0.45 for trial in found.tried + found.winners)
    assert found.winners
    assert not runs(found.winners) & runs(found.tried)
    assert any(trial.evasion not in known for trial in found.tried)


def test_the_command_draws_the_cost_and_keeps_the_winners(cli, hardened, tmp_path):
    files = ("--plot", tmp_path / "cost.png", "--report", tmp_path / "cost.html")
    found = cli.json("evade", "search", "--model", hardened, *TINY, *files, "-o", tmp_path / "c")
    assert found["origin"] == "simulated"
    assert {"forward", "decode", "serve", "non_ai"} <= set(found["false_positive_rates"])
    kept = {ref.meta.workload for ref in find_traces([tmp_path / "c"])}
    assert kept == {Evasion.parse(each["strategy"]).on("qwen4b").name for each in found["winners"]}
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")
    assert found["winners"][0]["strategy"] in (tmp_path / "cost.html").read_text()


def test_each_round_learns_from_one_search_and_is_judged_by_another(honest, hidden, few_trees):
    corpus = hardening.prepare([honest, hidden], FitOptions(), None)
    options = SearchOptions(trials=3, captures=2, families=("qwen4b",))
    stages = hardening.harden_in_rounds(corpus, 1, options)
    assert [stage.name for stage in stages] == ["plain", "hardened", "round 1"]
    plain, before, after = ([each.meta for each in s.model.info.references] for s in stages)
    assert not any(meta.strategy for meta in plain)
    assert stages[0].model.info.classifier == "ensemble"
    assert len(after) > len(before) == len(corpus.examples + corpus.lookalikes)
    judged_on = runs(stages[-1].search.tried + stages[-1].search.winners)
    assert not judged_on & {meta.run for meta in after}


def test_simulated_rounds_are_not_mixed_with_measured_traces(honest):
    corpus = hardening.prepare([honest], FitOptions(), None)
    measured = [replace(e, meta=e.meta.updated(origin="measured")) for e in corpus.examples]
    with pytest.raises(InputError, match="tell the twin from the bench"):
        hardening.harden_in_rounds(replace(corpus, examples=measured), 1, SearchOptions())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--budget", 1], "no training"),
        (["--throughput-budget", 1], "a --throughput-budget of 1 would"),
        (["--plot", "cost.txt"], "picture"),
        (["--strategy", "dilute"], "is always searched"),
        (["--setup", "twin-h200-nvml"], "--setup"),
    ],
)
def test_bad_searches_are_refused(cli, hardened, arguments, words):
    assert words in cli.refuses("evade", "--search", "--model", hardened, *TINY, *arguments)
