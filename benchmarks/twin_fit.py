"""Fit the H200 twin's physical parameters to the tuning half of the real statistics.

Every parameter is shared by all workloads, and is held near its first estimate by a log-normal
prior. Starts from the values that hardware_setups/twin-h200.toml marks as fitted, and prints new
ones. Takes a few minutes.
"""

from operator import attrgetter

import numpy as np

from benchmarks.timing import data_dir, print_table
from tests.twin.h200_statistics import real_rows, twin_statistics
from tracecap.twin import load_twin_rig, throughput

# The first estimate of each parameter, and the standard deviation of its logarithm.
PRIORS = {
    "gpu.matmul_efficiency": (0.8, 0.08),
    "gpu.memory_efficiency": (0.9, 0.04),
    "gpu.strided_gelements_per_s": (320, 0.12),
    "gpu.drain_us": (4, 0.6),
    "gpu.tail_waves": (0.5, 0.5),
    "gpu.tail_fill": (0.5, 0.2),
    "gpu.busy_w": (90, 0.4),
    "gpu.tensor_w": (650, 0.25),
    "gpu.attention_w": (150, 0.4),
    "gpu.strided_w": (150, 0.4),
    "gpu.element_pj": (80, 0.5),
    "gpu.memory_w": (280, 0.25),
    "host.dispatch_us": (7, 0.4),
    "host.sync_us": (8, 0.6),
    "supply.resonance_hz": (8000, 0.3),
    "supply.quality": (1.3, 0.4),
}
# A miss of this size counts as one standard deviation.
LOG_TOLERANCES = {
    "env_cv": 0.1,
    "wav_spec_centroid_hz": 0.07,
    "wav_spec_rolloff95_hz": 0.1,
    "wav_frac_34_100hz": 0.4,
    "wav_frac_100hz_1khz": 0.15,
    "wav_frac_1_10khz": 0.15,
    "wav_frac_10_20khz": 0.25,
    "wav_frac_20_50khz": 0.3,
}
TOLERANCES = {
    "env_skew": 0.6,
    "env_p10_over_p50": 0.08,
    "env_p90_over_p50": 0.05,
    "env_ac_lag1": 0.12,
}
STEP_TOLERANCE = 0.03
# Each mode counts alike, though there are five rows of inference and of LoRA and one of the others.
# The sizes of the real non-AI kernels are unknown, so their rows say less.
WEIGHTS = {"forward": 1, "lora": 1, "full": 2.2, "accum": 2.2, "non_ai": 0.3}
ROUNDS = 4


def with_values(rig, values):
    """The rig at its nominal values, with no differences between captures."""
    tables = rig.model_dump()
    tables["variation"] |= {key: 0 for key in tables["variation"] if "jitter" not in key}
    for name, value in zip(PRIORS, values, strict=True):
        table, key = name.split(".")
        tables[table][key] = value
    return type(rig)(**tables)


def misses(rig, rows, seed):
    found = []
    for workload, real, _ in rows:
        twin = twin_statistics(workload, rig, seed)
        row = [np.log(twin[key] / real[key]) / size for key, size in LOG_TOLERANCES.items()]
        row += [(twin[key] - real[key]) / size for key, size in TOLERANCES.items()]
        # Past a few layers' length, the envelope's best lag is the time of one step.
        if workload.mode in ("forward", "full", "lora") and real["env_ac_peak_lag_s"] >= 0.1:
            step_s = workload.batch * workload.seq / throughput(workload, rig)
            row.append(np.log(step_s / real["env_ac_peak_lag_s"]) / STEP_TOLERANCE)
        found += [(miss, WEIGHTS[workload.mode]) for miss in row]
    return np.nan_to_num(found).T


def main():
    rig = load_twin_rig("twin-h200")
    rows = [row for row in real_rows(data_dir()) if row.tuned_on and not row.workload.strategy]
    rows = [row for row in rows if row.values["wav_spec_centroid_hz"] < 10e3]  # the rest are noise
    estimates, spreads = np.array(list(PRIORS.values())).T
    position = np.log([attrgetter(name)(rig) for name in PRIORS] / estimates) / spreads

    def at(point, seed):
        return misses(with_values(rig, estimates * np.exp(point * spreads)), rows, seed)

    # Gauss-Newton, with long differences because the misses are noisy, and outliers weighted down.
    for seed in range(ROUNDS):
        here, weights = at(position, seed)
        nudges = np.eye(len(PRIORS)) * 0.5 * (-1) ** seed
        slopes = np.array([(at(position + each, seed)[0] - here) / each.sum() for each in nudges])
        weighted = slopes * weights**2 / np.sqrt(1 + (here / 2) ** 2)
        curvature = weighted @ slopes.T + np.eye(len(PRIORS))
        step = np.linalg.solve(curvature, weighted @ here + position)
        position -= (0.8 if seed < ROUNDS - 2 else 0.5) * step.clip(-1.5, 1.5)
        print(
            f"round {seed}: mean miss {np.average(np.abs(here), weights=weights):.2f}", flush=True
        )
    fitted = estimates * np.exp(position * spreads)
    table = zip(PRIORS, estimates, fitted, strict=True)
    print_table(
        ["Parameter", "Estimate", "Fitted"], [[n, f"{a:g}", f"{b:.3g}"] for n, a, b in table]
    )


if __name__ == "__main__":
    main()
