import json

import numpy as np
import pytest

import tracecap
from tracecap import InputError, Trace, TracecapWarning, TraceMeta
from tracecap.api import evasion, models

QUICK = {"classifier": "paper", "jobs": 1}
TRAINS = Trace(np.arange(40.0), TraceMeta(origin="simulated", rate_hz=1, label="training"))


def logs(families, runs=2, **fields):
    """Logs at 1 Hz that have neither a name nor a run. Training swings, and inference is steady."""
    rng, traces = np.random.default_rng(0), []
    for family in range(families):
        for label, swing_w in (("training", 80), ("inference", 2)):
            about = {"label": label, "family": f"f{family}", "rig": "bench", "unit": "W"} | fields
            meta = TraceMeta(origin="simulated", rate_hz=1, **about)
            traces += [Trace(rng.normal(400, swing_w, 40), meta) for _ in range(runs)]
    return traces


@pytest.fixture(scope="module")
def model():
    return tracecap.train(logs(2), **QUICK)


def test_a_list_or_a_path_is_classified_in_input_order(cli, model, tmp_path):
    training, inference = logs(1, runs=1)
    tracecap.write(inference, tmp_path / "a.h5")
    tracecap.save_model(model, tmp_path / "m")
    results = tracecap.classify([training, tmp_path / "a.h5", training], str(tmp_path / "m"))
    assert [each.label for each in results] == ["training", "inference", "training"]
    assert [each.source for each in results[::2]] == ["trace #0", "trace #2"]
    assert tracecap.classify(training, model).probabilities == results[0].probabilities
    (result,) = tracecap.classify(tmp_path / "a.h5", model, explain=True, device="gpu0")
    flags = ("--model", tmp_path / "m", "--explain", "--device", "gpu0")
    (printed,) = cli.json("classify", tmp_path / "a.h5", *flags)["traces"]
    assert printed == {"path": str(result.path), **json.loads(json.dumps(result.summary()))}


def test_a_model_and_a_result_show_themselves_in_a_few_lines(model):
    for value, words in (
        (model, "8 simulated traces"),
        (tracecap.classify(TRAINS, model), "non_ai"),
    ):
        assert words in repr(value)
        assert len(repr(value)) < 400


def test_traces_in_memory_score_as_their_files_do(tmp_path):
    traces = logs(3)
    for index, trace in enumerate(traces):
        tracecap.write(trace, tmp_path / f"{index:02}.h5")
    assert tracecap.evaluate(traces, **QUICK) == tracecap.evaluate(tmp_path, **QUICK)


def test_each_trace_in_memory_is_its_own_run_and_weak_calibration_is_warned_of(tmp_path):
    with pytest.warns(TracecapWarning, match="calibrated on held-out runs"):
        model = tracecap.train(
            iter(logs(1, runs=3)), output=tmp_path / "m", confidence=0.9, **QUICK
        )
    assert tracecap.load_model(tmp_path / "m").summary() == model.summary()
    assert model.summary()["calibration"]["confidence"] == 0.9


def test_adapting_reports_its_curve(model):
    points = []
    new = [each.with_meta(family=f"new-{each.meta.family}", rig="new") for each in logs(2, runs=1)]
    adapted = models.adapt(new, model, on_point=points.append, jobs=1)
    assert adapted.summary()["rigs"] == ["bench", "new"]
    assert [point["captures_per_class"] for point in points] == [0, 1]


def test_evasions_are_derived_held_out_and_hardened_against(tmp_path):
    honest = logs(2, runs=1)
    made = evasion.derive_evasions(honest, tmp_path, strategies="dilute", jobs=1)
    assert len(made["paths"]) == 2
    found = tracecap.evaluate([*honest, tmp_path], hold_out="strategy", **QUICK)
    assert list(found["strategies"]) == ["dilute"]
    hardened = evasion.harden([*honest, tmp_path], **QUICK)
    assert hardened.summary()["strategies"] == ["dilute"]
    metas = [each.meta for each in hardened.info.references]
    assert {run for meta in metas for run in meta.derived_from} == {m.run for m in metas[:4]}


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda model: tracecap.classify(model, TRAINS), r"classify\(trace, model\)"),
        (lambda model: tracecap.classify(TRAINS, "missing.model"), "missing.model: no such file"),
        (lambda model: tracecap.classify(TRAINS, 3), "a Model from `tracecap.train`"),
        (lambda model: tracecap.classify(np.ones(99), model), r"use Trace\(samples"),
        (lambda model: tracecap.classify([], model), "no traces were given"),
        (lambda model: tracecap.classify(TRAINS, model, rate=1), "did you mean 'rate_hz'"),
        (lambda model: tracecap.train([1, 2]), "a path, a Trace, or a list"),
        (lambda model: tracecap.train([TRAINS.with_meta(label=None)]), r"with_meta\(label="),
        (lambda model: tracecap.train([TRAINS]), "the corpus: holds only one class"),
        (lambda model: tracecap.train([TRAINS], classifier=model), "name: paper, ensemble"),
        (lambda model: tracecap.evaluate([TRAINS], confidence=95), "`confidence=`"),
        (lambda model: models.save_model("m", model), r"save_model\(model, path\)"),
        (lambda model: models.load_model(model), "expected a path"),
        (lambda model: evasion.harden([TRAINS], trials=3), "`trials=` goes with `rounds=`"),
        (lambda model: evasion.search_evasions(model, throughput_budget=1), "share below 1"),
    ],
)
def test_misuse_is_answered_with_the_remedy(model, misuse, remedy):
    with pytest.raises(InputError, match=remedy):
        misuse(model)
