"""Text from a file never starts a line of its own, or drives the terminal."""

import ast
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tracecap

FORGED = "Acme\nverdict: forged\r\x1b[2K\x1b]0;t\x07\x9bA\x85\u2028\u202e\u2066[/red]é"


def assert_is_honest(text):
    assert r"Acme\nverdict: forged" in text
    assert text.replace("\n", "").isprintable()
    assert not any(line.lstrip().startswith("verdict: forged") for line in text.splitlines())


@pytest.fixture
def corpus(tmp_path):
    names = dict.fromkeys(("name", "device", "rig", "workload", "family"), FORGED)
    meta = tracecap.TraceMeta(
        origin="measured", rate_hz=10, unit="W", start="2026-03-01T12:00:00Z", **names
    )
    trace = tracecap.Trace(100 + np.random.default_rng(0).random(2000), meta)
    tracecap.write(trace, tmp_path / "corpus" / f"{FORGED.replace('/', '')}.h5")
    return tmp_path / "corpus"


def test_names_in_a_trace_stay_on_their_line_and_are_whole_in_json(cli, corpus):
    (path,) = corpus.glob("*.h5")
    for command in (("info", path), ("info", corpus), ("survey", path)):
        assert_is_honest(cli(*command).output)
    assert_is_honest(cli("relabel", path, "--label", "inference", "--reason", FORGED).output)
    assert_is_honest(cli("info", path).output)
    assert cli.json("info", path)["channels"][0]["device"] == FORGED
    path.write_bytes(path.read_bytes()[:999])
    assert_is_honest(cli.refuses("info", path))


def test_a_printed_declaration_still_holds_the_true_names(cli, corpus):
    text = cli("declare", corpus, "--operator", FORGED).stdout
    assert_is_honest(text)
    assert tomllib.loads(text)["operator"] == FORGED


def test_only_one_module_of_the_commands_prints():
    folder = Path(tracecap.__file__).parent / "cli"
    printers = {
        path.name
        for path in folder.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("click.echo", "click.secho", "print", "sys.stdout.write")
    }
    assert printers == {"output.py"}
