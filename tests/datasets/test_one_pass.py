"""A stored trace is read once for its digest and its use, and a corpus is listed once."""

import os

import h5py
import numpy as np
import pytest

import tracecap
from tracecap import InputError, Trace, TraceMeta
from tracecap.api.data import import_traces
from tracecap.datasets.sources import find_traces
from tracecap.datasets.store import trace_file
from tracecap.features.analysis import choose_analysis
from tracecap.features.cache import cached_extract

SAMPLES = np.random.default_rng(0).normal(size=104_000).astype(np.float32)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACECAP_CACHE", str(tmp_path / "cache"))
    tracecap.write(Trace(SAMPLES, TraceMeta(origin="simulated", rate_hz=10e3)), tmp_path / "a.h5")
    return tmp_path / "a.h5"


def features(path):
    (ref,) = find_traces([path])
    return cached_extract(ref, choose_analysis([ref], "paper"))


def test_features_and_the_digest_share_one_pass(path, monkeypatch):
    read, counts = trace_file._StoredSamples.__getitem__, []

    def counted(self, index):
        counts.append(len(block := read(self, index)))
        return block

    monkeypatch.setattr(trace_file._StoredSamples, "__getitem__", counted)
    features(path)
    assert len(SAMPLES) <= sum(counts) < 1.2 * len(SAMPLES)


@pytest.mark.parametrize("place", [0, 70_000, -1])  # no window holds the last
@pytest.mark.parametrize("value", [0.5, np.nan])
def test_a_changed_sample_is_refused_and_nothing_is_cached(path, place, value):
    with h5py.File(path, "r+") as file:
        file["channels/0/samples"][place] = value
    with pytest.raises(InputError, match="does not match its SHA-256"):
        features(path)
    assert not (path.parent / "cache").exists()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_batch_lists_its_corpus_once_and_still_finds_twins(tmp_path, monkeypatch, jobs):
    corpus, sources = tmp_path / "corpus", [tmp_path / f"{at}.npy" for at in range(12)]
    for at, source in enumerate(sources):
        np.save(source, SAMPLES[at % 5 :][:100])
    listdir, listed = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    result = import_traces(sources, output=corpus, rate_hz=1000, jobs=jobs)
    assert (result["imported"], result["already_present"]) == (5, 7)
    assert listed.count(corpus) <= 1
    assert [each.suffix for each in corpus.iterdir()] == [".h5"] * 5
