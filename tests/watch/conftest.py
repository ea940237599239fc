import pytest

from tests.capture.conftest import compiler, nvml, nvml_folder, pico_folder, stand_in  # noqa: F401
from tests.watch.support import RATE_HZ, SERVING, STREAM_HZ, TRAINING, WINDOW_S, Site
from tracecap.classifiers.examples import example_of
from tracecap.classifiers.fitting import fit_model
from tracecap.classifiers.model_file import save_model
from tracecap.classifiers.options import FitOptions
from tracecap.twin import load_twin_rig, simulate_trace

KNOWN = [(SERVING, seed) for seed in range(24)] + [(TRAINING, seed) for seed in range(8)]


def write_model(path, traces, rate_hz=None):
    """Each run passes for a workload of its own, so that a few seconds support a verdict."""
    traces = [
        each.with_meta(family=f"run{n % 4}", workload=f"run{n}") for n, each in enumerate(traces)
    ]
    recipe = FitOptions("paper", rate_hz, WINDOW_S).recipe(traces)
    save_model(fit_model([example_of(each, recipe.analysis) for each in traces], recipe), path)
    return path


@pytest.fixture(scope="session")
def probe_model(tmp_path_factory):
    rig = load_twin_rig("twin-h200")
    traces = [simulate_trace(name, rig, seed, 2 * WINDOW_S, STREAM_HZ) for name, seed in KNOWN]
    return write_model(tmp_path_factory.mktemp("watch") / "probe.model", traces, RATE_HZ)


@pytest.fixture(scope="session")
def log_model(tmp_path_factory):
    """Passed off as measured, since logs are taken to be."""
    rig = load_twin_rig("twin-h200-nvml")
    traces = [simulate_trace(name, rig, seed, 2 * WINDOW_S) for name, seed in KNOWN]
    traces = [each.with_meta(origin="measured", rig=None) for each in traces]
    return write_model(tmp_path_factory.mktemp("watch") / "log.model", traces)


@pytest.fixture
def site(tmp_path, probe_model):
    return Site(tmp_path, probe_model)


@pytest.fixture
def log_site(tmp_path, log_model):
    return Site(tmp_path, log_model)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("tracecap.watch.recording.recorder.RETRY_PAUSES_S", (0.01,))
    monkeypatch.setattr("tracecap.watch.sources.log.POLL_S", 0.01)
