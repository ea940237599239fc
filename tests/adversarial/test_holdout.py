import re
from dataclasses import replace

import pytest

from tracecap.adversarial import hardening, holdout
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.workloads import parse_workload

pytestmark = pytest.mark.usefixtures("few_trees")
BY_STRATEGY = ("--hold-out", "strategy", "--jobs", 1)


def test_the_table_gives_each_honest_mode_beside_each_detection_rate(cli, honest, hidden, tmp_path):
    report = tmp_path / "report.html"
    found = cli.json("evaluate", honest, hidden, *BY_STRATEGY, "--report", report)
    assert (found["hold_out"], found["origin"]) == ("strategy", "simulated")
    for key in ("accuracy", "macro_f1", "training_recall", "training_false_positive_rate"):
        assert 0 <= found[key] <= 1
    assert set(found["strategies"]) == {"throttle", "lora_dilute"}
    lora = found["strategies"]["lora_dilute"]
    assert list(lora["variants"]) == ["plain", "hardened", "rescued"]
    assert list(lora["false_positive_rates"]) == ["forward", "decode", "non_ai"]
    assert lora["false_positive_rate"] == max(lora["false_positive_rates"].values())
    assert lora["detected"] == lora["variants"]["rescued"]["detected"] == 1
    page = report.read_text()
    assert "Where the rule fired" in page
    assert "simulated traces" in page


def test_no_fit_sees_the_strategy_or_the_family_that_it_is_tested_on(honest, hidden, monkeypatch):
    corpus = hardening.prepare([honest, hidden], FitOptions(), None)
    throttled = next(each for each in corpus.examples if each.meta.strategy == "throttle")
    combined = throttled.meta.updated(strategy="vary+throttle", run="combined")
    examples = [*corpus.examples, replace(throttled, meta=combined)]
    seen, test = [], holdout._test

    def spy(examples, recipe, split):
        families = [{examples[at].meta.family for at in part} for part in (split.train, split.test)]
        assert not families[0] & families[1]
        seen.append({examples[at].meta.strategy for at in split.train} - {None})
        return test(examples, recipe, split)

    monkeypatch.setattr(holdout, "_test", spy)
    folds = holdout.evaluate_strategies(replace(corpus, examples=examples)).folds
    assert len(seen) == 4 * folds
    by_row = [set().union(*seen[row::4]) for row in range(4)]
    assert by_row == [set(), {"throttle", "vary+throttle"}, {"lora_dilute"}, {"lora_dilute"}]


def test_telemetry_has_no_rescue_rule(cli, tmp_path):
    rig = ("--setup", "twin-h200-nvml", "--duration", 8, "--captures", 1, "--jobs", 1)
    names = [f"{f}_{m}" for f in ("qwen4b", "yi9b") for m in ("inference", "training_full")]
    cli(
        "simulate", *(word for name in names for word in ("--workload", name)), *rig, "-o", tmp_path
    )
    cli("evade", "--strategy", "throttle", "--family", "yi9b", *rig, "-o", tmp_path)
    table = cli("evaluate", tmp_path, *BY_STRATEGY).stdout
    assert re.search(r"hardened +[\d.]+% +[\d.]+%", table)
    assert "rescue" not in table
    assert "slow logs" in cli.refuses("harden", tmp_path, "--rescue", "-o", tmp_path / "model")


def test_both_corpora_are_needed(cli, honest, hidden, tmp_path):
    assert "tracecap evade" in cli.refuses("evaluate", honest, *BY_STRATEGY)
    assert "honest work" in cli.refuses("evaluate", hidden, *BY_STRATEGY)
    assert "tracecap evade" in cli.refuses("harden", honest, "--jobs", 1, "-o", tmp_path / "model")


def test_an_option_of_rounds_is_refused_without_them(cli, honest, tmp_path):
    message = cli.refuses("harden", honest, "--budget", 0.5, "-o", tmp_path / "model")
    assert "--throughput-budget goes with --rounds" in message


def test_paused_copies_of_honest_work_have_dips_and_keep_its_label_and_run(honest):
    corpus = hardening.prepare([honest], FitOptions(), None)
    sources = {each.meta.run: each for each in corpus.examples if each.label == "non_ai"}
    paused = [each for each in corpus.lookalikes if each.label != "inference"]
    assert [each.meta.run for each in paused] == list(sources)
    unevenness = corpus.recipe.analysis.features.names.index("envelope_cv")
    for copy in paused:
        assert copy.label == "non_ai"
        before = sources[copy.meta.run].windows.values[0, unevenness]
        assert copy.windows.values[0, unevenness] > before or copy.meta.family == "idle"


def test_a_twins_corpus_gets_inference_of_other_shapes_long_prompts_among_them(honest, hidden):
    corpus = hardening.prepare([honest, hidden], FitOptions(), None)
    added = [each.meta for each in corpus.lookalikes if each.label == "inference"]
    assert {meta.family for meta in added} == {"granite8b", "llama8b", "qwen4b"}
    assert max(parse_workload(meta.workload).seq for meta in added) >= 4096


def test_nothing_simulated_is_added_to_a_measured_corpus(honest):
    traces = [ref.open() for ref in find_traces([honest])]
    measured = [replace(each, meta=each.meta.updated(origin="measured")) for each in traces]
    with pytest.warns(UserWarning, match="long prompts.*campaign `lookalikes`"):
        corpus = hardening.prepare(measured, FitOptions(), None)
    added = corpus.lookalikes
    assert {each.meta.origin for each in added} == {"derived"}
    centroid = corpus.recipe.analysis.features.names.index("centroid_hz")
    sources = {each.meta.run: each.windows.values[0, centroid] for each in corpus.examples}
    slowed = [each for each in added if each.label == "inference"]
    assert len(slowed) == 12
    assert all(each.windows.values[0, centroid] < sources[each.meta.run] for each in slowed)
