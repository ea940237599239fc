"""Damaged input gives a trace or exit code 2: no traceback, no hang and no spike in memory.

For a longer run, set TRACECAP_MUTATIONS to the number of cases for each sample.
"""

import gzip
import json
import os
import random
import signal
import tracemalloc
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from tests.datasets import files
from tests.datasets.files import CODES, SAMPLES, Sample
from tracecap.cli import main
from tracecap.datasets.store.trace_file import write_traces
from tracecap.trace import Trace, TraceMeta

CASES = int(os.environ.get("TRACECAP_MUTATIONS", 6))
CPU_LIMIT_S = 20
MEMORY_LIMIT_BYTES = 100e6

_TOKENS = [b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(8), b"\0\0\xc0\x7f", b"\0\0\0\x80", b"\n", b"\r"]
_TOKENS += [
    b",",
    b";",
    b'"',
    b"-",
    b"#",
    b" ",
    b"9" * 20,
    b"e308",
    b"e-308",
    b"nan",
    b"inf",
    b"null",
]


def mutate(content, random):
    """One to three changes, half of them in the first few hundred bytes, where headers are."""
    data = bytearray(content)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(min(len(data), random.choice([400, len(data)])) + 1)
        token, length = random.choice(_TOKENS), random.randint(1, 200)
        match random.randrange(9):
            case 0 | 1:
                data[at : at + 1] = random.randbytes(1)
            case 2:
                data[at : at + 1] = bytes(byte ^ 1 << length % 8 for byte in data[at : at + 1])
            case 3 | 4:
                data[at : at + len(token)] = token
            case 5:
                data[at:at] = token
            case 6:
                data[at:at] = data[at : at + length]
            case 7:
                del data[at : at + length]
            case 8:
                del data[at:]
    return bytes(data)


@contextmanager
def within_limits():
    def stop(*_):
        pytest.fail(f"still running after {CPU_LIMIT_S} s of CPU time")

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_LIMIT_S)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MEMORY_LIMIT_BYTES
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def survives_mutation(sample, folder, arguments, cases=CASES):
    def exit_code(content):
        path = sample.write(folder, content)
        command = [str(path if each == "FILE" else each) for each in arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False).exit_code

    assert exit_code(sample.content) == 0
    for seed in range(cases):
        content = mutate(sample.content, random.Random(f"{sample.content[:999]}{seed}"))
        print(f"seed {seed}")
        with within_limits():
            assert exit_code(content) in (0, 2)


INFO = ["info", "FILE", "--json", "--rate", 10, "--timezone", "Europe/Oslo"]
INFO += ["--segment", "all", "--pairs", "mean"]
OTHERS = {
    "gzip": Sample("", gzip.compress(SAMPLES["smi"].content, mtime=0)),
    "utf-16": Sample("", SAMPLES["long-iso"].content.decode().encode("utf-16")),
    "fastframe": Sample("", files.tek_wfm(frames=3)),
    "sequence": Sample("", files.lecroy_trc(segments=3)),
}


@pytest.mark.parametrize("name", [*SAMPLES, *OTHERS])
def test_every_reader(name, tmp_path):
    survives_mutation((SAMPLES | OTHERS)[name], tmp_path, INFO)


def test_the_trace_file(tmp_path):
    write_traces(tmp_path / "a.h5", [Trace(CODES, TraceMeta(origin="measured", rate_hz=1))])
    survives_mutation(Sample("", (tmp_path / "a.h5").read_bytes()), tmp_path, INFO)


def test_a_sidecapture_record(save, tmp_path):
    save(files.npy(CODES), "channels/power/0/capture_0.npy")
    stated = {"sample_rate_hz": 1e6, "shape": [len(CODES)], "unit": "V"}
    record = {"channels": {"power": stated}, "captured_at": "2026-03-14T09:26:53+00:00"}
    path = save(json.dumps({**record, "health": {"ok": False}}), "records/0/capture_0.json")
    sample = Sample("", path.read_bytes(), name=path.name)
    survives_mutation(sample, path.parent, ["info", tmp_path, "--json"])


def test_a_manifest(tmp_path):
    text = "path,label,rate_hz,start,timezone,gpus\na.npy,training,1e3,2026-03-14 09:26,+01:00,1\n"
    sample = Sample("", text.encode(), beside={"a.npy": files.npy(CODES)})
    survives_mutation(sample, tmp_path, ["import", "--manifest", "FILE", "-o", tmp_path / "out"])


def test_instrument_made_files(data_dir, tmp_path):
    """Only in a longer run, as these are larger."""
    paths = sorted(path for path in data_dir.glob("formats/*/*") if "rtp" not in path.name)
    for path in paths if CASES >= 100 else [min(paths, key=lambda path: path.stat().st_size)]:
        survives_mutation(Sample("", path.read_bytes()), tmp_path, INFO, max(CASES // 5, 10))
