"""Every example runs, on tracecap's public names alone."""

import ast
import runpy
import sys
from pathlib import Path

import pytest

import tracecap

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
each_example = pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)


@each_example
def test_an_example_runs_in_an_empty_folder(script, tmp_path, monkeypatch, capsys, few_trees):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()


@each_example
def test_an_example_uses_only_public_names(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import):
            used |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used.add(f"{node.value.id}.{node.attr}")
    ours = {name.removeprefix("tracecap.") for name in used if name.startswith("tracecap.")}
    assert ours
    assert ours <= set(dir(tracecap))
