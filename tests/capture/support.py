"""A known signal, rig files and process helpers. The benchmarks use them too."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tracecap.datasets.store.trace_file import open_trace_file

TRACECAP = [sys.executable, "-m", "tracecap"]
PERIOD = 100_003
VOLTS_PER_AMPERE, ZERO_VOLTS = 0.05, 0.1
# The signal runs from -0.7 V to 1.1 V, so it crosses zero and is off the centre of the screen.
CURRENT = f"""
[[channel]]
input = 2
range = 30
centre = 6
device = "GPU-aaaa"
[channel.probe]
model = "Clamp 50"
serial = "SN-7"
calibrated = 2026-01-31
volts_per_unit = {VOLTS_PER_AMPERE}
zero_volts = {ZERO_VOLTS}
"""
_CYCLE = np.random.default_rng(0).uniform(-0.7, 1.1, PERIOD)


def known_volts(number, first, count):
    """Noise with a prime period, so that any page out of place shows. Inputs are shifted."""
    start = (first + 1000 * number) % PERIOD
    return np.tile(_CYCLE, (start + count) // PERIOD + 1)[start : start + count]


class KnownFeed:
    def __init__(self, gain=1.0):
        self.gain, self.records, self.workloads = gain, [], []

    def record(self, rate_hz, points):
        self.records.append((time.time(), rate_hz, points))
        return lambda number, first, count: self.gain * known_volts(number, first, count)

    def run(self, workload, seed):
        self.workloads.append(workload)


def write_rig(folder, driver, text=CURRENT, **keys):
    keys = {"driver": driver, "rate_hz": 1e5, "duration_s": 0.1, **keys}
    path = Path(folder) / "bench.toml"
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + text)
    return path


def build_library(source, library, *defines):
    source = Path(__file__).parent / source
    options = ["-shared", "-fPIC", "-O1", "-w", *defines]
    subprocess.run(["cc", *options, "-o", library, source, "-lm"], check=True)


def build_pico(folder, series="ps6000a"):
    defines = (f"-DSERIES={series}", f"-DIS_{series}")
    build_library("pico_stand_in.c", Path(folder) / f"lib{series}.so", *defines)


def pico_codes(first, count, number=0):
    """What the PicoScope stand-in records on an input, counted from 0."""
    return (7 * np.arange(first, first + count) + 1000 * number) % 40001 - 20000


def worst_error_a(trace, number=2):
    """The largest difference from the known signal, in amperes, over every sample."""
    worst = 0.0
    for first in range(0, len(trace), 1 << 18):
        found = trace.values(first, first + (1 << 18))
        expected = (known_volts(number, first, len(found)) - ZERO_VOLTS) / VOLTS_PER_AMPERE
        worst = max(worst, np.abs(found - expected).max())
    return worst


def stored(folder):
    """The channels of each file in a corpus, in order of time, with their digests checked."""
    files = [open_trace_file(path) for path in Path(folder).glob("*.h5")]
    for file in files:
        file.verify()
    return sorted((file.traces for file in files), key=lambda traces: traces[0].meta.start)


def only_trace(folder):
    ((trace, *_),) = stored(folder)
    return trace


def checks(trace):
    return {finding.check: finding.severity for finding in trace.meta.health}


def start_tracecap(*arguments, **options):
    command = [*TRACECAP, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes | options)


def wait_for(condition, deadline_s=120):
    end_s = time.monotonic() + deadline_s
    while not (result := condition()):
        assert time.monotonic() < end_s, "timed out"
        time.sleep(0.01)
    return result


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")
