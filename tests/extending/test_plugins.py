import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import tracecap

CODE = """
    import os
    from datetime import UTC, datetime

    import numpy as np
    from sklearn.naive_bayes import GaussianNB

    import tracecap

    class Bayes(GaussianNB):
        def fit(self, X, y):
            return super().fit(X, y)

    def spread(window):
        return {"sd": np.std(window), "peak": np.max(window)}

    def process(window):
        return {"pid": os.getpid(), "version": 1}

    def fails(window):
        return {"ratio": 1 / (os.getpid() == PARENT)}

    class Lab:
        def recognises(source):
            return source.head.startswith(b"LAB1")

        def read(source):
            watts = np.array(source.text().split()[1:], float)
            return [tracecap.Channel("power", watts, unit="W", interval_s=0.1)]

    class Meter(tracecap.Instrument):
        identity = "a meter"

        @classmethod
        def connect(cls, rig):
            meter = cls()
            meter.rig = rig
            return meter

        def prepare(self, rate_hz, duration_s):
            self.plan = tracecap.RecordPlan(rate_hz or self.rig.rate_hz, duration_s)
            return self.plan

        def start(self):
            self.started = datetime.now(UTC)

        def blocks(self):
            meta = tracecap.TraceMeta(
                origin="measured", rate_hz=self.plan.rate_hz, unit="W", start=self.started
            )
            count = round(self.plan.rate_hz * self.plan.duration_s)
            yield tracecap.Block(0, meta, 300 + np.random.default_rng(0).normal(size=count))
"""
POINTS = """
[tracecap.classifiers]
bayes = lab_plugin:Bayes
paper = lab_plugin:Bayes
twice = lab_plugin:Bayes
[tracecap.features]
spread = lab_plugin:spread
process = lab_plugin:process
[tracecap.formats]
lab = lab_plugin:Lab
[tracecap.scopes]
lab-meter = lab_plugin:Meter
"""


@pytest.fixture
def install(install):
    install("lab_plugin", CODE, POINTS)
    return install


def test_a_plugin_is_found_here_by_jobs_and_by_dask_workers(
    cli, small_corpus, install, write_module
):
    def pids(name, **workers):
        return set(tracecap.window_features(small_corpus, feature_set=name, **workers)["pid"])

    evaluate = ("evaluate", small_corpus, "--classifier", "bayes", "--features", "spread")
    here = cli.json(*evaluate, "--jobs", 1)
    assert (here["classifier"], here["analysis"]["feature_set"]) == ("bayes", "spread")
    assert cli.json(*evaluate, "--jobs", 2) == here
    assert os.getpid() not in pids("process", jobs=2)
    assert os.getpid() not in pids(lambda window: {"pid": os.getpid()}, jobs=2)

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        address = cluster.scheduler_address
        assert cli.json(*evaluate, "--scheduler", address) == here
        assert os.getpid() not in pids("process", scheduler=address)
        # Workers that are already running find the current folder, and notice an edit.
        for version in ("1", "20"):
            write_module("mine", CODE.replace('"version": 1', f'"version": {version}'))
            for workers in ({"jobs": 2}, {"scheduler": address}):
                rows = tracecap.window_features(small_corpus, feature_set="mine:process", **workers)
                assert set(rows["version"]) == {int(version)}
        write_module("mine", CODE.replace("PARENT", str(os.getpid())))
        for workers in (("--jobs", 2), ("--scheduler", address)):
            said = cli.refuses("features", small_corpus, "--set", "mine:fails", "-o", "f", *workers)
            assert 'return {"ratio": 1 /' in said
            assert "mine:fails" in said.splitlines()[-1]


def test_a_name_in_a_model_imports_no_plugin(cli, small_corpus, install):
    own = ("--classifier", "bayes", "--features", "spread")
    cli("train", small_corpus, *own, "-o", "m")
    del sys.modules["lab_plugin"]
    said = cli.refuses("classify", small_corpus, "--model", "m")
    assert "the classifier bayes and the feature set spread" in said
    cli("info", "m")
    assert "lab_plugin" not in sys.modules
    cli("classify", small_corpus, "--model", "m", *own)


def test_clashes_and_broken_plugins_stop_only_their_own_use(cli, small_corpus, install, few_trees):
    points = "[tracecap.classifiers]\nbad = broken:X\ntwice = broken:X\n"
    install("broken", "import absent_library", points + "[tracecap.formats]\nbad = broken\n")
    train = ("train", small_corpus, "-o", "m", "--classifier")
    said = cli.refuses(*train, "bad")
    assert "import absent_library" in said
    assert "the plug-in 'bad' of broken" in said
    assert "share a name" in cli.refuses(*train, "twice")
    assert "did you mean 'bayes'" in cli.refuses(*train, "bays")
    assert "has the name of a built-in classifier" in cli(*train, "paper").stderr
    assert cli.json("info", "m")["estimator"] is None
    Path("log.csv").write_text("time_s,power_w\n0,100\n1,200\n2,150\n")
    assert "going on without it" in cli("info", "log.csv").stderr


def test_a_plugin_reads_a_format(cli, install):
    Path("good.lab").write_text("LAB1\n100\n200\n150\n")
    (trace,) = tracecap.read("good.lab")
    assert (list(trace.values()), trace.rate_hz) == ([100, 200, 150], 10)
    Path("bad.lab").write_text("LAB1\nwatts\n")
    said = cli.refuses("import", "bad.lab", "-o", "corpus")
    assert "the format lab raised ValueError" in said
    assert 'lab_plugin.py", line' in said


@pytest.mark.parametrize("driver", ["lab-meter", "lab_plugin:Meter"])
def test_a_plugin_drives_an_instrument(cli, install, driver):
    Path("rig.toml").write_text(f'driver = "{driver}"\nrate_hz = 1000\n')
    cli("capture", "--setup", "rig.toml", "--duration", 0.5, "-o", "recorded")
    (trace,) = tracecap.read("recorded")
    assert (len(trace), np.mean(trace)) == (500, pytest.approx(300, abs=1))
