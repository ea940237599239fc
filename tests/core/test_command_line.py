import subprocess
import sys

import pytest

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
