"""The workload's own process, through its pipes."""

import contextlib
import itertools
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tracecap.capture import guard
from tracecap.capture.launch import Launcher
from tracecap.capture.rig import Launch
from tracecap.capture.workload import RunningWorkload
from tracecap.errors import InputError
from tracecap.workloads import parse_workload
from tracecap.workloads.protocol import (
    RunSettings,
    Started,
    format_event,
    parse_event,
    runner_command,
)

TELLS_ITS_GPUS = """#!{python} -S
import json, os, sys
if "--device" not in sys.argv:
    os.execv(sys.executable, [sys.executable, "-S", {guard!r}])
device = sys.argv[-1] + " " + str(os.environ.get("CUDA_VISIBLE_DEVICES"))
ready = dict(event="ready", time_s=0, device=device, software=dict(torch="2"))
print("tracecap-workload", json.dumps(ready), flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def launched(name, duration_s=None, **options):
    command = runner_command(name, RunSettings(**{"device": "cpu", "tiny": True} | options))
    command += ["--duration", str(duration_s)] if duration_s else []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process, map(parse_event, process.stdout)
        finally:
            process.kill()


def wait_for(events, kind):
    return next(event for event in events if event.event == kind)


def test_a_run_reports_its_phases_and_throughput():
    with launched("other_stencil") as (process, events):
        assert wait_for(events, "started").pid == process.pid
        ready = wait_for(events, "ready")
        marks = list(itertools.takewhile(lambda event: event.event == "phase", events))
        process.stdin.close()
        finished = wait_for(events, "finished")
        assert process.wait(60) == 0
    assert [mark.name for mark in marks[:2]] == ["checkpoint", "idle"]
    assert ready.time_s <= marks[0].start_s
    assert all(one.end_s == later.start_s for one, later in itertools.pairwise(marks))
    assert finished.unit == "iterations"
    assert finished.per_s == pytest.approx(
        finished.work / (finished.time_s - ready.time_s), rel=0.3
    )


@pytest.mark.parametrize("how", ["close", "terminate", "duration"])
def test_it_stops_cleanly(how):
    with launched("other_idle", duration_s=0.1 if how == "duration" else None) as (process, events):
        wait_for(events, "ready")
        if how != "duration":
            (process.stdin.close if how == "close" else process.terminate)()
        assert wait_for(events, "finished").unit == "iterations"
        assert process.wait(60) == 0


def test_it_tells_the_time_while_loading_and_does_not_outlive_its_parent():
    with launched("llama8b_training_full") as (process, events):
        before_s = time.time()
        process.stdin.write(b"nonsense\nclock\n")
        process.stdin.close()
        rest = list(events)
        assert process.wait(60) == 0
    assert [event.event for event in rest] == ["started", "clock"]
    assert before_s <= rest[1].time_s <= time.time()


def test_a_bad_name_is_reported_as_an_event():
    with launched("other_idel") as (process, events):
        failed = wait_for(events, "failed")
        assert process.wait(60) == 2
    assert failed.reason == "bad_input"
    assert "did you mean 'idle'" in failed.message


def test_other_output_is_passed_over_and_a_newer_protocol_is_refused():
    line = format_event(Started(pid=1, time_s=2))
    assert parse_event(f"a prompt with no newline> {line}\r\n".encode()).pid == 1
    for other in ("Welcome to the lab", b"\xff\xfe", "", line[:-5], '{"event": "ready"}'):
        assert parse_event(other) is None
    with pytest.raises(InputError, match="same release"):
        parse_event(format_event(Started(version=2, pid=1, time_s=2)))


@pytest.mark.parametrize(
    ("name", "device", "visible"),
    [("qwen4b_training_fsdp", "GPU-aaaa", None), ("qwen4b_training_full", "auto", "GPU-aaaa")],
)
def test_capture_leaves_other_gpus_visible_only_to_a_workload_with_ranks(
    tmp_path, monkeypatch, name, device, visible
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    python = tmp_path / "python"
    python.write_text(TELLS_ITS_GPUS.format(python=sys.executable, guard=guard.__file__))
    python.chmod(0o755)
    station = SimpleNamespace(
        launcher=Launcher(Launch(python=str(python))),
        instrument=SimpleNamespace(origin="measured"),
        cuda_id="GPU-aaaa",
    )
    with RunningWorkload(station, parse_workload(name), seed=0, tiny=False) as running:
        assert running.settings == {"ran_on": f"{device} {visible}", "software": {"torch": "2"}}
