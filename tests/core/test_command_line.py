import ast
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import tracecap
from tracecap.cli import main

HEAVY = {"numpy", "scipy", "sklearn", "pydantic", "h5py", "matplotlib", "torch", "rich"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tracecap", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)(main, {}, "tracecap", "_TRACECAP_COMPLETE")
    assert "_TRACECAP_COMPLETE" in completion.source()
    assert [item.value for item in completion.get_completions(["evaluate"], "--ho")] == [
        "--hold-out"
    ]


def commands(group=main):
    for command in group.commands.values():
        yield command
        yield from commands(command) if isinstance(command, click.Group) else ()


def test_the_help_lists_every_command_on_one_whole_line(cli):
    text = cli("--help").stdout
    for name, command in main.commands.items():
        summary = command.help.splitlines()[0]
        assert summary.endswith(".")
        assert re.search(rf"^  {name} +{re.escape(summary)}$", text, re.MULTILINE), name


@pytest.mark.parametrize(
    ("command", "old", "new"),
    [
        ("audit", "--budget", "--false-alarm-budget"),
        ("harden", "--budget", "--throughput-budget"),
        ("simulate", "--rate", "--capture-rate"),
        ("challenge run", "--device", "--torch-device"),
    ],
)
def test_an_old_spelling_is_understood_but_left_out_of_the_help(cli, command, old, new):
    shown = cli(*command.split(), "--help").stdout
    assert new in shown
    assert old not in shown
    assert "requires an argument" in cli.refuses(*command.split(), old)


def test_below_the_commands_no_error_names_a_flag_and_each_argument_named_has_one():
    package = Path(tracecap.__file__).parent
    params = [param for command in commands() for param in command.params]
    flags = {flag for param in params for flag in param.opts if flag.startswith("--")}
    known = {param.name for param in params}
    found = []
    for path in set(package.rglob("*.py")) - set(package.glob("cli/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            called = isinstance(node, ast.Call) and ast.unparse(node.func)
            if called and re.search(r"(?i)(error|warn)$", called):
                text = re.sub(r"`(tracecap|nvidia-smi) [^`]*`", "", ast.unparse(node))
                found += [(path, f) for f in re.findall(r"--[a-z-]+", text) if f in flags]
                if not {"trace.py", "signals"} & set(path.relative_to(package).parts):  # no command
                    found += [(path, n) for n in re.findall(r"`(\w+)=", text) if n not in known]
    assert not found
