"""No output replaces what can't be made again, a full disk is named, and kills leave no litter."""

import errno
import gzip
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import pytest

import tracecap
from tests.core.test_command_line import commands
from tracecap.api.outputs import OUTPUTS
from tracecap.cli import main

STORED = Path(__file__).parent.parent / "compatibility" / "v1"


def probe(samples=2000, seed=0):
    values = 100 + np.random.default_rng(seed).random(samples)
    return tracecap.Trace(values, tracecap.TraceMeta(origin="simulated", rate_hz=10, unit="W"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    rows = (f"{1772366400 + row / 10},{100 + row % 37}.25\n" for row in range(2000))
    Path("logs/x.csv").write_text("timestamp,power_w\n" + "".join(rows))
    tracecap.write(probe(), "corpus/trace.h5")
    cli("keygen", "-o", "k")


def named(group=main, words=()):
    for name, command in group.commands.items():
        is_group = isinstance(command, click.Group)
        yield from named(command, (*words, name)) if is_group else [((*words, name), command)]


def is_output(param):
    is_path = isinstance(param.type, click.Path)
    return isinstance(param, click.Option) and is_path and not param.type.exists


EVERY_OUTPUT = [
    pytest.param(words, command, param, id=f"{' '.join(words)} {param.name}")
    for words, command in named()
    for param in filter(is_output, command.params)
]


def needed(command, output):
    """Any values at all for what is required, since the guard comes before they are looked at."""
    for param in command.params:
        if param.required and param is not output:
            kind = param.type
            value = getattr(kind, "choices", ["1"])[0]
            if isinstance(kind, click.Path) and kind.exists:
                value = "logs/x.csv" if kind.file_okay else "logs"
            yield from [value] if isinstance(param, click.Argument) else [param.opts[0], value]


def test_every_option_that_names_an_output_is_known_to_the_guard():
    found = {param.name for command in commands() for param in filter(is_output, command.params)}
    assert found == set(OUTPUTS)


@pytest.mark.parametrize(("words", "command", "param"), EVERY_OUTPUT)
def test_no_output_of_any_command_replaces_a_key_or_a_trace(cli, tmp_path, words, command, param):
    before = contents(tmp_path)
    for victim in ("k.key", "k.pub", "corpus/trace.h5"):
        message = cli.refuses(*words, *needed(command, param), param.opts[0], victim)
        assert ("written over" if param.type.file_okay else "is a file") in message
    assert contents(tmp_path) == before


@pytest.mark.parametrize("source", ["logs/x.csv", "logs", "link.csv"])
@pytest.mark.parametrize("output", ["logs/x.csv", "corpus/../logs/x.csv", "link.csv", "hard.csv"])
def test_an_input_is_known_by_any_name(cli, tmp_path, source, output):
    Path("link.csv").symlink_to("logs/x.csv")
    Path("hard.csv").hardlink_to("logs/x.csv")
    before = contents(tmp_path)
    assert f"{output}: would be written over" in cli.refuses("features", source, "-o", output)
    assert contents(tmp_path) == before


def test_files_that_an_input_leads_to_are_inputs(cli, tmp_path):
    cli("export", "logs/x.csv", "-o", "x.sigmf-meta")
    cli("export", "logs/x.csv", "-o", "y.csv")
    cli("relabel", "corpus", "--label", "inference", "--reason", "known")
    Path("d.toml").write_text(
        cli("declare", "logs").stdout.replace('# profile = "serving', 'profile = "serving')
    )
    shutil.copy(STORED / "serving.profile", "serving.profile")
    before = contents(tmp_path)
    for command in (
        "features x.sigmf-meta -o x.sigmf-data",
        "features y.csv -o y.csv.tracecap.json",
        "features corpus -o corpus/trace.h5.amendments.json",
        "export logs -o logs",
        "audit d.toml logs --report serving.profile",
    ):
        assert "written over" in cli.refuses(*command.split()), command
    assert contents(tmp_path) == before


def test_two_outputs_cannot_share_a_name(cli):
    command = ("harden", "corpus", "-o", "out.html", "--report", "logs/../out.html")
    assert "named by both --output and --report" in cli.refuses(*command)


def test_python_functions_are_guarded_too(tmp_path):
    before, (trace,) = contents(tmp_path), tracecap.read("logs/x.csv")
    for call in (
        lambda: tracecap.window_features(Path("logs").glob("*.csv"), output="logs/x.csv"),
        lambda: tracecap.window_features([trace], output="logs/x.csv"),
        lambda: tracecap.write(trace, "logs/x.csv"),
        lambda: tracecap.write(trace, "corpus/trace.h5"),
        lambda: tracecap.write(trace, "k.key"),
        lambda: tracecap.save_model(tracecap.load_model(STORED / "nvml-paper.model"), "k.key"),
    ):
        with pytest.raises(tracecap.InputError, match="written over"):
            call()
    tracecap.write(probe(), "corpus/trace.h5")
    assert contents(tmp_path) == before


def test_an_earlier_output_is_replaced_even_beside_the_inputs(cli):
    for command, output in (
        ("features corpus -o", "corpus/f.csv"),
        ("features logs -o", "logs/f.md"),
    ):
        Path(output).write_text("earlier")
        cli(*command.split(), output)
        assert Path(output).read_bytes() != b"earlier"


def test_a_pipe_is_not_replaced(cli):
    os.mkfifo("pipe")
    assert "not a regular file" in cli.refuses("features", "logs", "-o", "pipe")


@contextmanager
def disk_holding(size_bytes):
    """Python ignores SIGXFSZ, so the kernel's refusal comes as an error from the write itself."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    "command",
    [
        "import logs -o out",
        "features logs -o out.csv",
        "export corpus -o out.npy",
        "export corpus -o out.sigmf",
        "declare logs -o out.toml",
        "keygen -o out",
        "simulate --workload llama8b_decode --capture-rate 1000 --duration 1 -o out",
    ],
)
def test_a_full_disk_names_the_output_and_leaves_nothing(cli, tmp_path, command):
    before = contents(tmp_path)
    with disk_holding(100):
        message = cli.refuses(*command.split())
    assert message.splitlines()[-1].startswith("error: out")
    assert os.strerror(errno.EFBIG) in message
    assert contents(tmp_path) == before


def test_a_trace_file_may_fill_the_disk_at_any_byte(tmp_path):
    before, trace = contents(tmp_path), probe()
    size_bytes = Path("corpus/trace.h5").stat().st_size
    for room_bytes in [*range(0, size_bytes, 997), size_bytes - 1]:
        with pytest.raises(OSError, match=r"out\.h5"), disk_holding(room_bytes):
            tracecap.write(trace, "out.h5")
    assert contents(tmp_path) == before


def test_a_full_temporary_folder_is_named_and_no_input_is_blamed(cli, monkeypatch):
    cli("export", "logs", "-o", "x.npy")
    Path("x.npy.gz").write_bytes(gzip.compress(Path("x.npy").read_bytes()))
    monkeypatch.setattr("tracecap.datasets.channels.spool.MEMORY_BYTES", 1000)
    for command in ("import logs -o out", "survey logs", "info x.npy.gz --rate 10"):
        with disk_holding(2000):
            message = cli.refuses(*command.split())
        assert message.startswith(f"error: {tempfile.gettempdir()}"), command


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_is_named():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "tracecap", "challenge", "new"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        2,
        "error: standard output: No space left on device\n",
    )


WRITER = """
from pathlib import Path
from tracecap.files import atomic_path, partial_in
with atomic_path(Path("out/a.csv")), partial_in(Path("out"), folder_mode=0o700) as draft:
    (draft / "report.html").touch()
    print(flush=True)
    input()
"""


def test_the_next_run_clears_a_killed_runs_partial_files_and_never_a_live_ones(cli):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as writer:
        writer.stdout.readline()
        Path(f"out/.{writer.pid}-0123456789ab.partial").touch()  # as the first release named them
        cli("export", "logs", "-o", "out/b.npy")
        assert len(list(Path("out").glob(".*"))) == 3
        writer.send_signal(signal.SIGKILL)
    Path("out/.my-notes.partial").touch()
    cli("export", "logs", "-o", "out/b.npy")
    assert [path.name for path in Path("out").glob(".*")] == [".my-notes.partial"]
