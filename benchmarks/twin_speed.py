"""How fast the twin renders, beside drawing as many Gaussian numbers; and its peak memory."""

import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks.timing import peak_memory_mb, print_table, side_by_side
from tracecap.twin import Bench, Stretch, load_twin_rig

WORKLOADS = ("llama8b_training_lora", "llama8b_serve", "other_elementwise")
SECONDS_AT_HZ = {10e6: 0.5, 200e3: 20, 20e3: 60}


def main():
    rig, rng = load_twin_rig("twin-h200"), np.random.default_rng(0)
    rows = []
    for rate_hz, seconds in SECONDS_AT_HZ.items():
        count = int(rate_hz * seconds)
        rivals = {
            name: partial(Bench(rig, [Stretch(name)]).stream(rate_hz).read, count)
            for name in WORKLOADS
        }
        rivals["noise"] = partial(rng.standard_normal, count)
        costs_s = side_by_side(rivals).values()
        rows.append([f"{rate_hz:,.0f}", *(f"{5000 * cost_s / seconds:.0f}" for cost_s in costs_s)])
    print("CPU milliseconds per 5 s of trace\n")
    print_table(["Rate, S/s", *WORKLOADS, "NumPy's Gaussian noise alone"], rows)

    rows = []
    for seconds in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            options = ["--workload", WORKLOADS[0], "--rate", 10e6, "--duration", seconds]
            command = [sys.executable, "-m", "tracecap", "simulate", *options, "-o", folder]
            rows.append([seconds, f"{peak_memory_mb(command):.0f}"])
    print_table(["Seconds at 10 MS/s", "Peak memory, MB"], rows)


if __name__ == "__main__":
    main()
