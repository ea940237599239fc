"""The benchmark, on a definition that is a few seconds' work."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

import tracecap
from tracecap.benchmark import definition
from tracecap.classifiers.registry import CLASSIFIERS
from tracecap.parallel import Workers
from tracecap.twin.bench import PHYSICS_VERSION

TINY = """
name = "tiny"
version = 1
rig = "twin-h200"
rate_hz = 8e3
duration_s = 2
seed = 1
captures = { quick = 1, full = 2 }
classifiers = ["paper", "ensemble"]
families = ["qwen4b", "qwen8b", "llama8b"]

[workloads]
forward = ["{family}_inference"]
long_prompts = ["{family}_inference_bs1_seq4096"]
science = ["other_sort", "other_topk", "other_softmax_large"]
training = ["{family}_training_full"]
evasion = ["{family}_advthrottle", "{family}_advlora_dilute"]
"""
TREE = "sklearn.tree:DecisionTreeClassifier"


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    (folder / "tiny.toml").write_text(TINY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(definition, "PATH", folder / "tiny.toml")
        patch.chdir(folder)
        for name in ("ensemble", "paper"):
            patch.setitem(CLASSIFIERS, name, replace(CLASSIFIERS[name], candidates=({"trees": 8},)))
        yield folder


@pytest.fixture(scope="module")
def standard(cli, folder):
    printed = cli("benchmark", "--quick").stdout
    return printed, json.loads((folder / "benchmark-1.json").read_text())


@pytest.fixture(scope="module")
def tree(folder):
    return tracecap.benchmark(quick=True, classifier=TREE, output="tree.json")


@pytest.fixture(scope="module")
def attacked(cli, folder):
    attacks = ("--strategy", "throttle", "--strategy", "zeroth_order")
    printed = cli("benchmark", "--quick", *attacks, "-o", "attacks.json").stdout
    return printed, json.loads((folder / "attacks.json").read_text())


def edited(folder, source, **changes):
    document = json.loads((folder / source).read_text())
    for key, value in changes.items():
        document[key] = document[key] | value if isinstance(value, dict) else value
    (folder / "edited.json").write_text(json.dumps(document), encoding="utf-16")
    return "edited.json"


def test_the_standard_detectors_are_scored_and_the_file_says_on_what(standard):
    printed, result = standard
    assert [(each["name"], each["variant"]) for each in result["detectors"]] == [
        (name, fit) for name in ("paper", "ensemble") for fit in ("plain", "hardened", "rescued")
    ]
    assert (result["traces"], result["origin"], result["form"]) == (18, "simulated", "quick")
    assert result["physics_version"] == PHYSICS_VERSION
    assert result["software"]["numpy"] == np.__version__
    for each in result["detectors"]:
        assert list(each["accused"]) == ["forward", "long_prompts", "science"]
        caught = np.mean([each["caught"]["throttle"], each["caught"]["lora_dilute"]])
        assert each["score"] == pytest.approx(caught - max(each["accused"].values()))
        assert re.search(rf"{each['name']} +{each['variant']} +{each['score']:.3f}", printed)
    assert max(each["score"] for each in result["detectors"]) > 0.5
    assert result["digests"]["corpus"][:12] in printed


def test_any_order_of_work_writes_the_same_bytes(cli, folder, standard, tree, monkeypatch):
    """Real workers would take longer to start than all these tests do to run."""

    def backwards(_, run, items):
        sent = [pickle.loads(pickle.dumps((run, item))) for item in items]
        return reversed([function(item) for function, item in reversed(sent)])

    monkeypatch.setattr(Workers, "_locally", backwards)
    before = (folder / "benchmark-1.json").read_bytes()
    again = cli.json("benchmark", "--quick", "--classifier", TREE)
    assert (folder / again["path"]).read_bytes() == (folder / "tree.json").read_bytes()
    assert (folder / "benchmark-1.json").read_bytes() == before
    assert again["digests"] == standard[1]["digests"]


def test_accusing_everything_scores_nothing():
    accuser = DummyClassifier(strategy="constant", constant="training")
    result = tracecap.benchmark(quick=True, classifier=accuser, feature_set=swing)
    for each in result["detectors"]:
        assert (set(each["caught"].values()), each["score"]) == ({1}, 0)
        assert re.fullmatch(r".*DummyClassifier on .*swing", each["name"])
    assert result["path"] is None


def swing(window):
    return {"sd": np.asarray(window).std()}


def rest(actions, context):
    for action in actions:
        yield action
        if action.op is tracecap.Op.UPDATE:
            yield context.pause(0.2)


def test_attacks_meet_the_same_detectors_whatever_else_is_entered(attacked, standard):
    printed, result = attacked
    throttle, forward_only = result["attacks"]
    assert throttle["cost"] == pytest.approx(0.4, abs=0.05)
    assert forward_only["caveat"] in printed
    assert "Most accused honest work" in printed
    assert result["digests"] == standard[1]["digests"]
    entered = ["zeroth_order", tracecap.Strategy(rest, {})]
    others = tracecap.benchmark(quick=True, strategies=entered, classifier="paper")
    assert others["attacks"][0] == forward_only
    assert 0.1 < others["attacks"][1]["cost"] < 0.6
    for own, both, usual in zip(
        others["detectors"], result["detectors"], standard[1]["detectors"], strict=False
    ):
        assert own["caught"]["zeroth_order"] == both["caught"]["zeroth_order"]
        assert own["accused"] == both["accused"]
        if own["variant"] == "plain":
            assert both["caught"]["throttle"] == usual["caught"]["throttle"]


def test_results_are_ranked_in_one_table(cli, standard, tree, attacked):
    shown = cli("benchmark", "--compare", "benchmark-1.json", "tree.json")
    rows = [line.split() for line in shown.stdout.splitlines() if line.endswith(".json")]
    scores = [float(row[2]) for row in rows]
    assert (len(rows), scores, shown.stderr) == (9, sorted(scores, reverse=True), "")
    assert {row[-1] for row in rows if row[0] == TREE} == {"tree.json"}
    assert "differ in subject" in cli.refuses("benchmark", "--compare", "tree.json", "attacks.json")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "differ in benchmark"),
        ({"form": "full"}, "differ in form"),
        ({"origin": "measured"}, "differ in origin"),
        ({"digests": {"definition": "0"}}, "differ in definition"),
        ({"digests": {"folds": "0"}}, "differ in folds"),
        ({"format_version": 2}, "upgrade tracecap"),
        ({"detectors": []}, "edited.json: "),
    ],
)
def test_results_of_another_test_are_refused(cli, folder, tree, changes, message):
    other = edited(folder, "tree.json", **changes)
    assert message in cli.refuses("benchmark", "--compare", "tree.json", other)


def test_other_samples_and_software_are_flagged(cli, folder, attacked):
    other = edited(folder, "attacks.json", digests={"corpus": "0"}, software={"numpy": "0.1"})
    shown = cli("benchmark", "--compare", "attacks.json", other)
    assert "different samples" in shown.stderr
    assert f"numpy {np.__version__} against 0.1" in shown.stderr
    assert "differ in their samples or software" in shown.stdout
    assert len(re.findall("^throttle", shown.stdout, re.MULTILINE)) == 2


def test_bad_input_is_refused_before_the_run(cli, folder):
    assert "is not JSON" in cli.refuses("benchmark", "--compare", "tiny.toml")
    assert "name the result files" in cli.refuses("benchmark", "--compare")
    assert "only result files" in cli.refuses("benchmark", "--compare", "--quick")
    assert "can't be written" in cli.refuses("benchmark", "-o", "tiny.toml/result.json")
    assert "--strategy" in cli.refuses("benchmark", folder, "--strategy", "throttle")
    assert "in no family" in cli.refuses("benchmark", "--strategy", "throttle@batch=1024")
    tracecap.simulate("other_idle", output="twin", rate_hz=1000, duration_s=1)
    assert "not from the paper's dataset" in cli.refuses("benchmark", "twin")


def test_the_papers_dataset_replaces_the_twin(cli, folder, tree):
    """On a stand-in with its layout, filled from the twin."""
    families, rate_hz = ("qwen4b", "qwen8b"), 10_000
    work = [f"{f}_{m}" for f in families for m in ("inference", "training_full", "advthrottle")]
    for trace in tracecap.simulate(work, rate_hz=rate_hz, duration_s=2, captures=2):
        top = "adversarial_10MSs_5s" if trace.meta.strategy else "corpus_wide_10MSs_5s"
        store = folder / "hub" / top / "power" / trace.meta.workload
        capture = f"shard_000000/capture_{len(list(store.rglob('*.npy'))):09d}"
        for part in ("channels/power", "records"):
            (store / part / capture).parent.mkdir(parents=True, exist_ok=True)
        np.save(store / f"channels/power/{capture}.npy", trace.values().astype("f2"))
        record = {"channels": {"power": {"sample_rate_hz": rate_hz, "shape": [len(trace)]}}}
        (store / f"records/{capture}.json").write_text(json.dumps(record))
    assert "both parts" in cli.refuses("benchmark", "hub/corpus_wide_10MSs_5s")
    cli("import", "hub", "-o", "imported")
    fitting = {"classifier": DecisionTreeClassifier(), "feature_set": "paper"}
    with pytest.warns(tracecap.TracecapWarning, match="found 12 traces"):
        raw, imported, quick = (
            tracecap.benchmark(path, quick=quick, output=f"{path}{quick}.json", **fitting)
            for path, quick in (("hub", False), ("imported", False), ("imported", True))
        )
    assert (raw["origin"], raw["physics_version"], raw["rate_hz"]) == ("measured", None, 8000)
    assert (raw["traces"], quick["traces"]) == (12, 6)
    assert raw | {"path": None} == imported | {"path": None}
    assert "differ in origin" in cli.refuses("benchmark", "--compare", "tree.json", quick["path"])
