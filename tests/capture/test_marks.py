import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tracecap
from tests.capture.support import only_trace, stored
from tracecap import marks

pytestmark = pytest.mark.filterwarnings("ignore::tracecap.TracecapWarning")

SCRIPT = """
import time, tracecap
tracecap.mark("forward")
time.sleep(0.2)
with tracecap.mark("optimizer"):
    time.sleep(0.1)
time.sleep(0.05)
"""
# Each rank stands in for torch.cuda, with a GPU that is never behind.
RANKS = """
import os, sys, time, types, tracecap
for rank, uuid in enumerate(sys.argv[1:]):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        nothing = lambda *_: 0
        event = types.SimpleNamespace(
            record=nothing, synchronize=nothing, query=lambda: True, elapsed_time=nothing
        )
        sys.modules["torch.cuda"] = types.SimpleNamespace(
            is_initialized=lambda: True,
            is_current_stream_capturing=nothing,
            current_device=nothing,
            Event=lambda **_: event,
            get_device_properties=lambda _: types.SimpleNamespace(uuid=uuid[4:]),
        )
        with tracecap.mark(f"backward{rank}"):
            time.sleep(0.2)
        os._exit(0)
for _ in sys.argv[1:]:
    os.wait()
"""


def named(trace):
    return [phase.name for phase in trace.meta.phases]


def test_a_mark_outside_a_capture_imports_nothing_heavy_and_writes_nothing(tmp_path):
    code = SCRIPT.replace("time.sleep", "") + "import sys; print(*sys.modules)"
    for env in ({}, {marks.VARIABLE: str(tmp_path / "of-a-capture-that-is-over")}):
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | env, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b"")
        assert not {b"numpy", b"torch", b"pydantic"} & set(done.stdout.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("launch", ["", '[launch]\nprefix = ["env"]\npython = "PYTHON"\n'])
def test_a_commands_marks_are_its_phases(cli, nvml, tmp_path, launch):
    (rig := tmp_path / "rig.toml").write_text(
        'driver = "nvml"\n' + launch.replace("PYTHON", sys.executable)
    )
    through_a_shell = ("sh", "-c", '"$0" -c "$1"; sleep 0.3', sys.executable, SCRIPT)
    cli("capture", "--setup", rig, "--label", "training", "-o", tmp_path, "--", *through_a_shell)
    trace = only_trace(tmp_path)
    assert named(trace) == ["forward", "optimizer", "forward"]
    first, second, third = trace.meta.phases
    assert (first.end_s, second.end_s) == (second.start_s, third.start_s)
    assert second.end_s - second.start_s >= 0.1
    assert third.end_s < trace.duration_s - 0.1  # it ends with its process


def test_marks_that_show_no_training_leave_the_label_its_phase(cli, tmp_path):
    command = (sys.executable, "-c", "import tracecap; tracecap.mark('load')")
    cli(
        "capture",
        "--setup",
        "twin-h200-nvml",
        "--label",
        "training",
        "-o",
        tmp_path,
        "--",
        *command,
    )
    assert named(only_trace(tmp_path)) == ["training", "load"]


def test_each_gpu_gets_the_marks_of_its_own_rank(cli, nvml, tmp_path):
    nvml(gpus=2)
    with tracecap.record() as both:
        pass
    uuids = [trace.meta.device for trace in both.traces]
    cli("capture", "--setup", "nvml", "-o", tmp_path, "--", sys.executable, "-c", RANKS, *uuids)
    (channels,) = stored(tmp_path)
    found = {each.meta.device: named(each) for each in channels if not each.meta.auxiliary}
    assert found == {uuids[0]: ["backward0"], uuids[1]: ["backward1"]}
    with pytest.raises(tracecap.InputError, match="2 GPUs"):
        _ = both.trace


def test_a_mark_is_moved_to_when_the_gpu_reached_it(tmp_path, monkeypatch):
    gpu = SimpleNamespace(behind_s=0.0, waits=0)

    class Event:
        def __init__(self, enable_timing):
            self.at_s = time.time() + gpu.behind_s

        def record(self):
            pass

        def query(self):
            return time.time() >= self.at_s

        def synchronize(self):
            gpu.waits += 1
            time.sleep(max(self.at_s - time.time(), 0))

        def elapsed_time(self, later):
            return (later.at_s - self.at_s) * 1000

    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        current_device=lambda: 0,
        get_device_properties=lambda _: SimpleNamespace(uuid="0"),
        Event=Event,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    (path := tmp_path / "marks").touch()
    writer = marks.MarkWriter(str(path))
    writer("forward")
    gpu.behind_s = 0.3
    writer("backward")
    assert gpu.waits == 1
    writer.close()
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    on_host_s, on_gpu_s = (time_s for *_, time_s, name in lines if name == "backward")
    assert on_gpu_s - on_host_s == pytest.approx(0.3, abs=0.1)


def test_a_block_gives_its_trace_its_marks_and_its_energy(nvml):
    with tracecap.record(label="inference", family="mine") as recording:
        with pytest.raises(tracecap.InputError, match="not finished"):
            _ = recording.trace
        with tracecap.mark("prefill"):
            time.sleep(0.3)
        subprocess.run([sys.executable, "-c", "import tracecap; tracecap.mark('child')"])
        time.sleep(0.3)  # a mark after the last reading lies outside the trace
    trace = recording.trace
    assert (trace.meta.label, trace.meta.family, recording.path) == ("inference", "mine", None)
    assert named(trace) == ["prefill", "child"]
    watts = np.asarray(trace)
    assert 0.999 * watts.min() <= recording.energy_j / recording.duration_s <= 1.001 * watts.max()
    assert marks.VARIABLE not in os.environ


def test_a_current_gives_energy_only_if_it_is_dc_and_the_supply_is_known(tmp_path):
    with tracecap.record("twin-h200", rate_hz=2000) as coil:
        time.sleep(0.1)
    with pytest.raises(tracecap.InputError, match="AC-coupled"):
        _ = coil.energy_j
    with tracecap.record("twin-h200-hall", rate_hz=2000, output=tmp_path) as clamp:
        time.sleep(0.2)
    assert "supply's volts" in repr(clamp)
    clamp.volts = 12
    stored_a = np.mean(tracecap.read(clamp.path)[0])
    assert clamp.energy_j == pytest.approx(12 * stored_a * clamp.duration_s, rel=0.1)


def test_a_scope_keeps_its_one_record_when_the_block_raises(bench):
    scope, seen = bench(speed=1), []

    def work():
        with tracecap.record(scope.rig, duration_s=0.1, rate_hz=1e4, volts=12) as recording:
            seen.append(recording)
            tracecap.mark("forward")
            time.sleep(0.5)
            raise KeyError

    with pytest.raises(KeyError):
        work()
    assert named(seen[0].trace) == ["forward"]
    assert "outlasted the record" in repr(seen[0])
