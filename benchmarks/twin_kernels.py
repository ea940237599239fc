"""The twin's kernel durations beside those in two H100 profiler traces.

The H100's efficiencies were read off the Qwen trace; the TimeSformer trace was not used.
Only kernels whose operator states its shapes can be predicted.
"""

import numpy as np

from benchmarks.timing import data_dir, print_table
from tests.twin.h100_kernels import TRACES, compare
from tracecap.workloads import Kind


def main():
    rows = []
    for name, file in TRACES.items():
        measured_s, predicted_s, kinds, total = compare(data_dir() / "kernel_timelines" / file)
        groups = {f"all ({total} in the trace)": kinds >= 0}
        groups |= {Kind(kind).name.lower(): kinds == kind for kind in np.unique(kinds)}
        for group, chosen in groups.items():
            errors = np.abs(predicted_s[chosen] / measured_s[chosen] - 1)
            totals_ms = [1e3 * each[chosen].sum() for each in (measured_s, predicted_s)]
            quantiles = [f"{error:.0%}" for error in np.quantile(errors, [0.5, 0.9])]
            rows.append([name, group, chosen.sum(), *quantiles, *(f"{ms:.1f}" for ms in totals_ms)])
    header = ["Trace", "Kernels", "Count", "Median error", "90th percentile"]
    print_table([*header, "Measured, ms", "Twin, ms"], rows)


if __name__ == "__main__":
    main()
