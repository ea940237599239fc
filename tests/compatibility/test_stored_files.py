"""Files that earlier releases wrote still open, whole. `scripts/write_fixtures.sh` made them."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def each(pattern):
    paths = sorted(HERE.glob(f"v*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


def assert_kept(then, now):
    """Later releases may add keys, and change nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_kept(value, now[key])
    elif isinstance(then, list):
        for old, new in zip(then, now, strict=True):
            assert_kept(old, new)
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then)


@each("*.h5.json")
def test_a_trace_is_described_as_it_was(cli, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    then = json.loads(path.read_text())
    assert_kept(then, cli.json("info", then["path"]))


@each("*.model")
def test_a_model_answers_as_it_did(cli, path):
    (then,) = json.loads(Path(f"{path}.json").read_text())["traces"]
    (now,) = cli.json("classify", path.with_name(then["path"]), "--model", path)["traces"]
    assert now["top"] == then["top"]
    assert now["probabilities"] == pytest.approx(then["probabilities"], abs=0.02)


@each("*.profile")
def test_a_profile_is_described_as_it_was(cli, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert_kept(json.loads(Path(f"{path}.json").read_text()), cli.json("info", path.name))


@each("bundle")
def test_a_bundle_and_its_chain_verify_and_give_the_same_verdict(cli, path):
    key, evidence = ["--key", path.with_name("auditor.pub")], path.with_name("recorded")
    result = cli.json("verify", path, *key, "--evidence", evidence, "--recompute")
    assert result["verdict"] == json.loads((path / "result.json").read_text())["verdict"]
    cli("verify", evidence, *key)
