"""A version of the benchmark means the same traces for ever.

If a test here fails, raise `version` in the definition, and add its entry. Never edit an old one.
"""

import numpy as np
import pytest

from tracecap.benchmark import corpus, definition
from tracecap.workloads import catalogue

VERSIONS = {
    1: {
        "sha256": "1842856da5133e9aeae28012312ef8cefdfa45af6a037a65b50bfc0ee1d4e6e7",
        "swing_a": 388.665,
    }
}


def test_the_definition_and_the_physics_are_those_of_this_version(monkeypatch):
    current = definition.load_definition()
    assert current.sha256() == VERSIONS[current.version]["sha256"]
    monkeypatch.setattr(definition, "PHYSICS_VERSION", definition.PHYSICS_VERSION + 1)
    assert current.sha256() != VERSIONS[current.version]["sha256"]


def test_the_twin_still_gives_this_versions_samples():
    """A digest would differ between processors, so this sums the swing of some short traces."""
    current = definition.load_definition()
    short = current.model_copy(update={"rate_hz": 4000, "duration_s": 1})
    kinds = {
        workload: kind
        for workload, kind in current.kinds().items()
        if workload.model == "qwen4b" or workload.label == "non_ai" or kind == "forward"
    }
    traces = [source()[0] for source in corpus.simulated(short, "quick", kinds)]
    swing_a = sum(np.std(trace.values(), dtype=float) for trace in traces)
    assert swing_a == pytest.approx(VERSIONS[current.version]["swing_a"], rel=1e-4)


def test_it_holds_the_papers_workloads_as_recorded():
    assert set(catalogue("recorded")) <= definition.load_definition().kinds().keys()
