"""From a file of the paper's size to its 30 features, beside the usual ways to a spectrum."""

import hashlib
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import librosa
import numpy as np
from scipy import signal

import tracecap
from benchmarks.timing import peak_memory_mb, print_table, side_by_side
from tracecap.datasets.sources import ReadOptions, find_traces
from tracecap.features.analysis import choose_analysis
from tracecap.features.extract import extract
from tracecap.reports.style import image_bytes
from tracecap.reports.trace_plots import View, trace_figure
from tracecap.twin import load_twin_rig, simulate_trace

RATE_HZ = 9_765_625
TRACECAP = [sys.executable, "-m", "tracecap"]


def features(path, name="paper"):
    """Opens the file, and never uses the cache. A trace file's SHA-256 is checked."""
    rate_hz = RATE_HZ if path.suffix == ".npy" else None
    (ref,) = find_traces([path], ReadOptions(rate_hz=rate_hz))
    with ref.verifying() as trace:
        return extract(trace, choose_analysis([ref], name))


def read_and_hash(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")


def rivals(path):
    def load():
        return np.load(path).astype(np.float32)

    def mel():
        slow = librosa.resample(load(), orig_sr=RATE_HZ, target_sr=200_000)
        return librosa.feature.melspectrogram(y=slow, sr=200_000)

    return {
        "full-rate Welch": lambda: signal.welch(load(), RATE_HZ, nperseg=2**20),
        "resample_poly and Welch": lambda: signal.welch(
            signal.resample_poly(load(), 64, 3125), 200_000, nperseg=2**16
        ),
        "librosa resample and mel": mel,
        "read and SHA-256": partial(read_and_hash, path),
    }


def speed(folder, trace):
    for samples in (trace.samples[:], (trace.values() / 50).astype(np.float16)):
        bare, stored = folder / f"{samples.dtype}.npy", folder / f"{samples.dtype}.h5"
        np.save(bare, samples)
        tracecap.write(tracecap.Trace(samples, trace.meta), stored)
        ours = {"ours, .npy": partial(features, bare), "ours, .h5": partial(features, stored)}
        # Ours are short, so they get more turns to meet a quiet moment.
        seconds = side_by_side({**ours, **rivals(bare)})
        quick = side_by_side({**ours, "read and SHA-256": partial(read_and_hash, bare)}, 10)
        seconds.update({name: min(seconds[name], quick[name]) for name in quick})
        print_table(
            [f"{len(samples):,} {samples.dtype}", "CPU s", *(f"× {name}" for name in ours)],
            ([name, s, *(s / seconds[each] for each in ours)] for name, s in seconds.items()),
        )


def default_set(folder, workload, rig):
    tracecap.write(simulate_trace(workload, rig), folder / "slow.h5")
    rows = []
    for path in (folder / "int16.npy", folder / "slow.h5"):
        (trace,) = tracecap.read(path, rate_hz=RATE_HZ if path.suffix == ".npy" else None)
        sets = {
            n: partial(extract, trace, choose_analysis([trace], n)) for n in ("paper", "mechanism")
        }
        paper_s, mechanism_s = side_by_side(sets, 20).values()
        rows.append(
            [f"{trace.rate_hz:,.0f}", 1e3 * paper_s, 1e3 * mechanism_s, mechanism_s / paper_s]
        )
    print_table(["S/s", "paper, ms", "mechanism, ms", "ratio"], rows)


def memory(folder):
    once = np.load(folder / "float16.npy", mmap_mode="r")
    np.lib.format.open_memmap(folder / "long.npy", "w+", once.dtype, (10 * len(once),)).reshape(
        10, -1
    )[:] = once
    command = [*TRACECAP, "features", "--rate", RATE_HZ, "-o", folder / "features.csv"]
    names = ("int16.npy", "float16.npy", "long.npy")
    print_table(
        ["file", "peak MB"],
        ([name, round(peak_memory_mb([*command, folder / name]))] for name in names),
    )


def start_up():
    walls_s = []
    for _ in range(5):
        started_s = time.perf_counter()
        subprocess.run([*TRACECAP, "--help"], check=True, capture_output=True)
        walls_s.append(time.perf_counter() - started_s)
    return min(walls_s)


def main():
    workload, rig = "llama8b_training_full", load_twin_rig("twin-h200")
    trace = simulate_trace(workload, rig, rate_hz=RATE_HZ)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        speed(folder, trace)
        default_set(folder, workload, rig)
        memory(folder)
    plot_s = side_by_side({"plot": lambda: image_bytes(trace_figure(View(trace, "")))}, 2)["plot"]
    print(f"plot: {plot_s:.2f} CPU s; --help: {start_up():.2f} s")


if __name__ == "__main__":
    main()
