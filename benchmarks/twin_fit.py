"""Fit the H200 twin's physical parameters to the real rows that may be tuned on.

Every parameter is shared by all workloads, and is held near its first estimate by a log-normal
prior. Starts from the values that hardware_setups/twin-h200.toml marks as fitted, and prints new
ones. Takes a few minutes.
"""

from operator import attrgetter

import numpy as np

from benchmarks.timing import data_dir, print_table
from tests.twin.h200_rows import matrix, real_rows, twin_row
from tracecap.features.sets.statistics import NAMES
from tracecap.twin import load_twin_rig, throughput

# The first estimate of each parameter, and the standard deviation of its logarithm.
PRIORS = {
    "gpu.matmul_efficiency": (0.8, 0.08),
    "gpu.strided_gelements_per_s": (320, 0.12),
    "gpu.drain_us": (4, 0.6),
    "gpu.tail_waves": (0.5, 0.5),
    "gpu.tail_fill": (0.5, 0.2),
    "gpu.busy_w": (90, 0.5),
    "gpu.tensor_w": (650, 0.25),
    "gpu.attention_w": (150, 0.4),
    "gpu.strided_w": (150, 0.6),
    "gpu.element_pj": (80, 0.5),
    "gpu.memory_w": (280, 0.3),
    "gpu.governor_ms": (100, 0.7),
    "host.dispatch_us": (7, 0.4),
    "host.sync_us": (8, 0.6),
    "supply.resonance_hz": (8000, 0.3),
    "supply.quality": (1.3, 0.4),
    "supply.leak": (0.03, 0.7),
    "probe.highpass_quality": (0.7, 0.5),
    "probe.noise_rms": (0.085, 0.3),
    "variation.kernel_jitter": (0.01, 0.7),
    "variation.power_jitter": (0.01, 1.0),
    "variation.host_jitter": (0.12, 0.4),
    "variation.data_jitter": (0.015, 0.7),
    "variation.depth_jitter": (0.08, 0.5),
    "gpu.gap_us": (1.5, 0.25),
}
COLUMNS = [name for name in NAMES if name != "env_ac_peak_lag_s"]  # that one jumps
# The other modes are made of the same kernels. The real programs' sizes are unknown, so their rows
# say less.
WEIGHTS = {"forward": 1, "lora": 1, "full": 1, "throttle": 0.7, "non_ai": 0.5}
STEP_TOLERANCE = 0.03
ROUNDS = 3


def with_values(rig, values):
    """The rig at its nominal values, with no differences between captures."""
    tables = rig.model_dump()
    tables["variation"] |= {key: 0 for key in tables["variation"] if "jitter" not in key}
    for name, value in zip(PRIORS, values, strict=True):
        table, key = name.split(".")
        tables[table][key] = value
    return type(rig)(**tables)


def evened(rows):
    """Each statistic on a scale on which its errors are about even."""
    values = matrix(rows, COLUMNS)
    signed = np.array([any(part in name for part in ("skew", "kurt", "_ac_")) for name in COLUMNS])
    return np.where(signed, np.arcsinh(values), np.log(np.abs(values)))


def misses(rig, rows, seed):
    """In standard deviations of the real rows of the same mode, and each one's weight."""
    found = []
    for mode, weight in WEIGHTS.items():
        own = [row for row in rows if row.mode == mode]
        seconds = 2.5 if mode in ("forward", "non_ai") else 5.0
        real, twin = (
            evened(own),
            evened([twin_row(row.workload, rig, seed, seconds) for row in own]),
        )
        found += [(miss, weight) for miss in ((twin - real) / real.std(axis=0, ddof=1)).ravel()]
        for workload, values in own:
            # Past a few layers' length, the envelope's best lag is the time of one step.
            if mode in ("forward", "full", "lora") and values["env_ac_peak_lag_s"] >= 0.1:
                step_s = workload.batch * workload.seq / throughput(workload, rig)
                found.append((np.log(step_s / values["env_ac_peak_lag_s"]) / STEP_TOLERANCE, 1))
    return np.array(found).T


def main():
    rig = load_twin_rig("twin-h200")
    rows = [row for row in real_rows(data_dir()) if row.tuned_on]
    rows = [row for row in rows if row.values["wav_spec_centroid_hz"] < 10e3]  # the rest are noise
    estimates, spreads = np.array(list(PRIORS.values())).T
    position = np.log([attrgetter(name)(rig) for name in PRIORS] / estimates) / spreads

    def at(point, seed):
        return misses(with_values(rig, estimates * np.exp(point * spreads)), rows, seed)

    # Gauss-Newton, with long differences because the misses are noisy, and outliers weighted down.
    for seed in range(ROUNDS):
        here, weights = at(position, seed)
        nudges = np.eye(len(PRIORS)) * 0.6 * (-1) ** seed
        slopes = np.array([(at(position + each, seed)[0] - here) / each.sum() for each in nudges])
        weighted = slopes * weights**2 / (1 + (here / 2) ** 2)
        curvature = weighted @ slopes.T + np.eye(len(PRIORS))
        position -= np.linalg.solve(curvature, weighted @ here + position).clip(-1.5, 1.5)
        fitted = estimates * np.exp(position * spreads)
        print(f"Round {seed} began at a mean miss of {np.average(abs(here), weights=weights):.2f}")
        print_table(list(PRIORS), [[f"{value:.3g}" for value in fitted]])


if __name__ == "__main__":
    main()
