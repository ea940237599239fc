"""Audits, watches and features come out as they did.

`scripts/write_audit_fixtures.py` made the fixtures, and says what each one holds.
"""

import csv
import gzip
import hashlib
import io
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tracecap.audit.policy import policy_of

V1 = Path(__file__).parent / "v1"
TABLES = json.loads(gzip.decompress((V1 / "features" / "tables.json.gz").read_bytes()))
EXIT_CODES = {"violation": 3, "inconclusive": 4}
# The wording may change, and a chain's head depends on the clock.
FREE = {"reasons", "notes", "text", "stopped", "head"}


def load(path):
    return json.loads(path.read_text())


def assert_same_figures(then, now, where="result"):
    """Chances are given to three digits, and another processor may round the last one otherwise."""
    if isinstance(then, dict):
        for key in then.keys() - FREE:
            assert_same_figures(then[key], now[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, (old, new) in enumerate(zip(then, now, strict=True)):
            assert_same_figures(old, new, f"{where}[{place}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=0.01 if "chance" in where else 0.002), where
    else:
        assert now == then, where


def columns(text):
    """By position within a name, since a spectrogram's bands repeat theirs."""
    header, *rows = csv.reader(io.StringIO(text))
    found = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        found.setdefault(name, []).extend(cells)
    return found


def numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


@pytest.fixture
def key(tmp_path):
    """The throw-away key that signed the fixtures."""
    private = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"tracecap fixtures").digest())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = tmp_path / "auditor.key"
    path.touch(0o600)
    path.write_bytes(private.private_bytes(*form, serialization.NoEncryption()))
    return path


@pytest.mark.parametrize(
    ("name", "with_evidence"),
    [
        (".", False),
        ("demo", False),
        ("violation", False),
        ("violation", True),
        ("fleet", False),
        ("fleet", True),
        ("marginal", False),
        ("marginal", True),
    ],
)
def test_a_bundle_recomputes_to_its_verdict(cli, name, with_evidence):
    folder = V1 / name
    evidence = ["--evidence", folder / "evidence", "--jobs", 1] if with_evidence else []
    given = [folder / "bundle", "--key", folder / "auditor.pub", *evidence]
    result = cli.json("verify", *given, "--recompute")
    assert result["verified"]
    assert result["verdict"] == load(folder / "bundle" / "result.json")["verdict"]


@pytest.mark.parametrize("name", ["violation", "fleet", "marginal"])
def test_the_same_audit_gives_the_same_scores_and_figures(cli, name, key, tmp_path):
    """Stricter than `verify`, which passes chances and lines that moved if the verdict stands."""
    bundle = V1 / name / "bundle"
    then = load(bundle / "result.json")
    now = cli.json(
        *("audit", bundle / "declaration.toml", V1 / name / "evidence", "--rehearsal"),
        *(f"--{path.stem}={path}" for path in bundle.glob("*.safetensors")),
        # The others' is the default, which is thereby pinned too.
        *(("--budget", then["budget"]["asked"]) if name == "violation" else ()),
        *(f"--nonce={nonce}" for nonce in load(bundle / "inputs.json")["nonces"]),
        *("--key", key, "-o", tmp_path / "bundle", "--jobs", 1),
        code=EXIT_CODES[then["verdict"]],
    )
    assert_same_figures(then, now)

    old, new = (columns((b / "windows.csv").read_text()) for b in (bundle, tmp_path / "bundle"))
    assert new["activity"] == old.pop("activity")
    for column, cells in old.items():
        is_probability = column in ("training", "inference", "non_ai")
        close = {"atol": 0.005} if is_probability else {"rtol": 0.001, "atol": 0.0002}
        np.testing.assert_allclose(numbers(new[column]), numbers(cells), **close, err_msg=column)


def test_the_model_of_the_demo_gives_the_same_labels(cli, monkeypatch):
    monkeypatch.chdir(V1 / "demo")
    now = cli.json("classify", "traces", "--model", "bundle/model.safetensors", "--jobs", 1)
    for old, new in zip(load(Path("labels.json"))["traces"], now["traces"], strict=True):
        assert (new["label"], new["timeline"]) == (old["label"], old["timeline"])
        assert new["probabilities"] == pytest.approx(old["probabilities"], abs=0.005)


def test_a_killed_watch_carries_on_with_its_episodes(cli, key, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1 / "watch", tmp_path / "watch"))
    Path("power.csv").write_bytes(gzip.decompress(Path("power.csv.gz").read_bytes()))
    chain, events = Path("watched/recordings.chain"), Path("watched/events.jsonl")
    chained, logged = chain.read_bytes(), len(events.read_text().splitlines())
    now = cli.json(
        *("watch", "declaration.toml", "--model", "rig.model", "--profile", "serving.profile"),
        *("--follow", "power.csv", "--timezone", "UTC", "--segment-length", 60),
        *("--key", key, "-o", "watched"),
        code=EXIT_CODES["violation"],
    )
    # One episode had closed before the kill, and two that were open must carry on unbroken.
    assert_same_figures(load(Path("resumed.json")), now)
    new = [json.loads(line) for line in events.read_text().splitlines()[logged:]]
    assert (new[0]["event"], new[0]["resumed"], new[0]["interrupted"]) == ("started", True, True)
    assert not [each for each in new if each["event"] == "alarm"]
    assert chain.read_bytes().startswith(chained)
    verified = cli.json("verify", "watched", "--key", "auditor.pub", "--head", now["watch"]["head"])
    assert verified["closed"]


@pytest.mark.parametrize("given", TABLES)
def test_features_keep_their_values(cli, given, tmp_path, monkeypatch):
    """Stored models hold thresholds on these values, so a change needs a new feature set."""
    monkeypatch.chdir(V1)
    cli("features", *given.split(), "-o", tmp_path / "table.csv", "--jobs", 1)
    old, new = columns(TABLES[given]), columns((tmp_path / "table.csv").read_text())
    names = list(old)
    assert [name for name in new if name in old] == names
    for name in names[names.index("rate_hz") :]:
        # The absolute part is for values that are differences, and lie near zero.
        np.testing.assert_allclose(
            numbers(new[name]), numbers(old[name]), rtol=1e-4, atol=1e-5, err_msg=name
        )


def test_a_released_policy_never_changes():
    assert asdict(policy_of(1, "the fixtures")) == load(V1 / "policy.json")
