import sys
import textwrap

import pytest

import tracecap
from tracecap import plugins

SMALL = {"rate_hz": 4000, "duration_s": 2, "jobs": 1}


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    families, modes = ("llama8b", "qwen4b", "granite8b"), ("inference", "training_full")
    names = [f"{family}_{mode}" for family in families for mode in modes]
    names += ["other_matmul_bf16", "other_cufft_c2c", "other_reduce_sum"]
    folder = tmp_path_factory.mktemp("small")
    tracecap.simulate(names, captures=2, output=folder, **SMALL)
    return folder


@pytest.fixture(scope="session")
def traces(small_corpus):
    return tracecap.read(small_corpus)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a user's module in the current folder, and forgets it afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("_folders", "_added", "_modules"):
        monkeypatch.setattr(plugins, name, type(getattr(plugins, name))())
    names = []

    def write(name, text, folder=tmp_path):
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
        names.append(name)
        sys.modules.pop(name, None)

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def install(write_module, tmp_path):
    """Lays a package out as pip does, in a folder on the search path."""
    site = tmp_path / "site"
    site.mkdir()
    sys.path.append(str(site))

    def installed(name, code, points):
        write_module(name, code, site)
        (info := site / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(points)

    return installed
