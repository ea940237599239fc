import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import tracecap
from tracecap.classifiers import evaluation

MINE = """
    import pathlib
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.naive_bayes import GaussianNB
    from sklearn.neighbors import KNeighborsClassifier
    from tracecap import PaperForest

    pathlib.Path("imported").touch()

    def forest():
        return ExtraTreesClassifier(3, max_features=13, min_weight_fraction_leaf=0.002)

    def near():
        return KNeighborsClassifier(3)

    def f(window):
        return {"Peak-A": window.values().max(), "sd": window.values().std()}

    class Broken(GaussianNB):
        def fit(self, X, y):
            open("no-such-file")
"""


def figures(traces, classifier, **options):
    return {**tracecap.evaluate(traces, classifier=classifier, **options), "classifier": None}


def answers(traces, model):
    return [each.probabilities for each in tracecap.classify(traces[::4], model)]


def test_a_users_forest_gives_the_figures_of_the_same_forest_built_in(
    cli, small_corpus, traces, write_module, few_trees
):
    write_module("mine", MINE)
    built_in = figures(traces, "paper", seed=3)
    assert figures(traces, tracecap.PaperForest(), seed=3) == built_in
    flags = ("--classifier", "mine:PaperForest", "--seed", 3)
    by_name = cli.json("evaluate", small_corpus, *flags)
    assert by_name["classifier"] == "mine:PaperForest"
    for key in ("folds", "confusion", "groups", "abstention", "macro_f1"):
        assert by_name[key] == built_in[key]

    ours = figures(traces, tracecap.TreeEnsemble(trees=3))
    theirs = ExtraTreesClassifier(3, max_features=13, min_weight_fraction_leaf=0.002)
    assert figures(traces, theirs) == figures(traces, "mine:forest") == ours
    assert not hasattr(theirs, "estimators_")


def test_a_dummy_scores_at_chance(traces):
    found = tracecap.evaluate(traces, classifier=DummyClassifier)
    assert np.mean(list(found["recall"].values())) == pytest.approx(1 / 3)
    assert found["abstention"]["coverage"] == 0


def test_splits_are_the_folds_of_evaluate(traces, monkeypatch):
    used, test_fold = [], evaluation._test_fold
    monkeypatch.setattr(evaluation, "_test_fold", lambda *a: used.append(a[2]) or test_fold(*a))
    tracecap.evaluate(traces, classifier=GaussianNB, seed=2)
    # An unlabelled trace is in no fold, and moves the rest along by one.
    unlabelled = traces[0].between(0, 1).with_meta(label=None)
    with pytest.warns(tracecap.TracecapWarning, match="no label"):
        folds = tracecap.splits([unlabelled, *traces], seed=2)
    assert len(folds) == len(used) == 6
    for (train, test), fold in zip(folds, used, strict=True):
        assert (list(train - 1), list(test - 1)) == (list(fold.train), list(fold.test))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (RandomForestClassifier(3), 3),
        (make_pipeline(StandardScaler(), LogisticRegression()), 3),
        (make_pipeline(StandardScaler(), LogisticRegression()), 2),
        (make_pipeline(StandardScaler(), MLPClassifier((8,), "tanh", max_iter=5)), 3),
    ],
)
def test_plain_arrays_need_no_code(traces, tmp_path, estimator, classes):
    traces = [each for each in traces if classes == 3 or each.meta.label != "non_ai"]
    model = tracecap.train(traces, classifier=estimator, output=tmp_path / "m")
    loaded = tracecap.load_model(tmp_path / "m")
    assert answers(traces, loaded) == answers(traces, model)


def test_a_linear_model_of_a_users_serves_in_a_signed_audit(traces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tracecap.train(traces, classifier=make_pipeline(StandardScaler(), LogisticRegression()))
    tracecap.simulate("qwen4b_training_full", duration_s=20, rate_hz=4000, output="recorded")
    span = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T00:00:20Z"}
    declared = {"operator": "x", "devices": ["twin-gpu-0"]}
    declared["span"] = [{**span, "permitted": ["inference"]}]
    signing = {"output": "bundle", "key": "a.key", "new_key": True, "rehearsal": True}
    near = tracecap.train(traces, classifier=GaussianNB)
    with pytest.raises(tracecap.InputError, match="plain arrays"):
        tracecap.audit(declared, "recorded", model=near, **{**signing, "key": "b.key"})
    verdict = tracecap.audit(declared, "recorded", model=model, **signing).verdict
    checked = tracecap.verify("bundle", "a.pub", evidence="recorded", recompute=True)
    assert checked["verdict"] == verdict != "consistent"


def test_a_model_gets_its_code_only_when_the_user_names_it(cli, small_corpus, write_module):
    write_module("mine", MINE)
    said = cli("train", small_corpus, "--classifier", "mine:near", "-o", "near.model").stderr
    assert "give it again with --classifier" in said
    cli("train", small_corpus, "--classifier", "mine:forest", "-o", "forest.model")
    del sys.modules["mine"]
    Path("imported").unlink()
    one = next(small_corpus.glob("*.h5"))
    Path("d.toml").write_text(
        'operator = "x"\ndevices = ["twin-gpu-0"]\n[[span]]\npermitted = ["inference"]\n'
        "start = 2026-01-01T00:00:00Z\nend = 2026-01-01T00:01:00Z\n"
    )

    near = ("--model", "near.model")
    for command in (("classify", one), ("evade", "--search"), ("adapt", one, "-o", "m")):
        assert "mine:near" in (said := cli.refuses(*command, *near))
        assert "name it again with --classifier" in said
    for command in (("audit", "d.toml", one), ("enroll", small_corpus, "-o", "p")):
        assert "plain arrays" in cli.refuses(*command, *near)
    assert cli.json("info", "near.model")["needs"] == {"classifier": "mine:near"}
    cli("plot", "near.model", "-o", "near.png")
    cli("classify", one, "--model", "forest.model")
    adapt = ("adapt", one, "--model", "forest.model", "-o", "m")
    assert "name it again" in cli.refuses(*adapt)
    assert not Path("imported").exists()

    cli("classify", one, *near, "--classifier", "mine:near", "--explain")
    cli(*adapt, "--classifier", "mine:forest")
    other = ("--classifier", "mine:GaussianNB")
    assert "does not answer as" in cli.refuses("classify", one, *near, *other)


class Numbered(ClassifierMixin, BaseEstimator):
    """Takes only numbers as classes, lists them backwards, and draws from NumPy's generator."""

    def fit(self, X, y):
        self.classes_ = np.unique(y.astype(int))[::-1]
        self.inner_ = GaussianNB(var_smoothing=np.random.rand() * 1e-6).fit(X, y)  # noqa: NPY002
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(X)[:, ::-1]


@pytest.mark.parametrize(
    "estimator",
    [
        Numbered,
        make_pipeline(StandardScaler(), KNeighborsClassifier(1)),
        VotingClassifier([("a", GaussianNB()), ("b", KNeighborsClassifier(1))], voting="soft"),
    ],
)
def test_any_other_estimator_is_fitted_again_to_the_same_answers(traces, tmp_path, estimator):
    model = tracecap.train(traces, classifier=estimator)
    tracecap.save_model(model, tmp_path / "m")
    loaded = tracecap.load_model(tmp_path / "m", classifier=estimator)
    assert answers(traces, loaded) == answers(traces, model)
    results = tracecap.classify(traces, loaded)
    assert np.mean([each.decision.top == each.meta.label for each in results]) > 0.8


def test_a_torch_module_keeps_its_weights(traces, tmp_path):
    from torch import nn

    def network(features, classes, width=8):
        layers = nn.Linear(features, width), nn.BatchNorm1d(width), nn.Linear(width, classes)
        return nn.Sequential(*layers)

    model = tracecap.train(traces, classifier=tracecap.TorchClassifier(network, epochs=20))
    results = tracecap.classify(traces, model)
    assert np.mean([each.decision.top == each.meta.label for each in results]) > 0.8
    tracecap.save_model(model, tmp_path / "m")
    untrained = tracecap.TorchClassifier(network(96, 3), epochs=1)
    loaded = tracecap.load_model(tmp_path / "m", classifier=untrained)
    assert answers(traces, loaded) == answers(traces, model)
    wider = tracecap.TorchClassifier(network(96, 3, 9))
    with pytest.raises(tracecap.InputError, match="other layers"):
        tracecap.load_model(tmp_path / "m", classifier=wider)
    with pytest.raises(tracecap.InputError, match="TorchClassifier"):
        tracecap.train(traces, classifier=network(96, 3))


class Unsure(GaussianNB):
    def predict_proba(self, X):
        return np.full((len(X), 3), np.nan)


@pytest.mark.parametrize(
    ("classifier", "said"),
    [
        (LinearSVC(), "sklearn.svm:LinearSVC gives no probabilities"),
        (make_pipeline(StandardScaler(), SVC()), "Pipeline gives no probabilities"),
        (Unsure(), r"Unsure gave \[nan, nan, nan\] as probabilities"),
        (lambda: 3, "has no fit method"),
        (3, "expected a classifier's name"),
        ("absent:Forest", "no module 'absent'"),
        ("sklearn.svm:SVX", "did you mean 'SV"),
    ],
)
def test_a_bad_classifier_is_named_with_the_cause(traces, classifier, said):
    with pytest.raises(tracecap.InputError, match=said):
        tracecap.train(traces, classifier=classifier)


def test_an_exception_keeps_its_traceback(cli, small_corpus, write_module):
    write_module("mine", MINE)
    said = cli.refuses("evaluate", small_corpus, "--classifier", "mine:Broken")
    assert 'open("no-such-file")' in said
    assert "error: the classifier mine:Broken, in fit, raised FileNotFoundError" in said
    with pytest.raises(tracecap.UserCodeError) as caught:
        tracecap.train(small_corpus, classifier="mine:Broken")
    assert isinstance(caught.value.__cause__, FileNotFoundError)


def test_tables_hardening_and_the_search_take_a_users_code(cli, small_corpus, write_module):
    write_module("mine", MINE)
    own = ("--classifier", "mine:GaussianNB", "--features", "mine:f")
    cli("features", small_corpus, "--set", "mine:f", "-o", "f.csv")
    table = cli.json("evaluate", "--table", "f.csv", *own[:2])
    assert table["analysis"]["columns"] == ["peak_a", "sd"]

    families = ("--family", "llama8b", "--family", "qwen4b", "--strategy", "throttle")
    cli("evade", *families, "--captures", 1, "--rate", 4000, "--duration", 2, "-o", "hidden")
    found = cli.json("evaluate", small_corpus, "hidden", "--hold-out", "strategy", *own)
    assert set(found["strategies"]["throttle"]["variants"]) == {"plain", "hardened", "rescued"}
    both = tracecap.read([small_corpus, "hidden"])
    folds = tracecap.splits(both, hold_out="strategy")
    assert not any(both[at].meta.strategy for train, _ in folds for at in train)
    assert sorted(at for _, test in folds for at in test) == list(range(len(both)))

    hardened = cli.json("harden", small_corpus, "hidden", *own, "-o", "m")
    assert hardened["classifier"] == "mine:GaussianNB+rescue"
    assert hardened["needs"] == {"classifier": "mine:GaussianNB", "feature_set": "mine:f"}
    search = ("--family", "qwen4b", "--trials", 2, "--captures", 1, "--report", "search.html")
    assert cli.json("evade", "--search", "--model", "m", *own, *search)["model"] == "m"

    cli("train", small_corpus, *own, "-o", "m")
    of_rows = cli.json("classify", "--table", "f.csv", "--model", "m", *own[:2])["traces"]
    of_traces = cli.json("classify", small_corpus, "--model", "m", *own)["traces"]
    assert [each["label"] for each in of_rows] == [each["label"] for each in of_traces]
