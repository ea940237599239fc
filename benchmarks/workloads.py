"""The reference workloads: traced FLOPs, step periods, and what each evasion strategy costs."""

import csv

import numpy as np

from benchmarks.timing import data_dir, print_table
from tracecap.twin import load_twin_rig, throughput
from tracecap.workloads import (
    PAPER_FAMILIES,
    STRATEGIES,
    Workload,
    catalogue,
    evasion,
    make_workload,
    memory_needed_bytes,
    parse_workload,
)
from tracecap.workloads.catalogue.names import as_recorded
from tracecap.workloads.catalogue.parameters import OPTIMIZERS
from tracecap.workloads.describe import details
from tracecap.workloads.timeline import FOLDER

RIG = load_twin_rig("twin-h200")
FLOPS_PER_PARAMETER = {"forward": 2, "lora": 4, "full": 6}
PAPER_COSTS = {
    "chunked_opt": "28 to 56%",
    "dilute": "48 to 56%",
    "throttle": "39 to 42%",
    "lora_dilute": "34 to 69%",
}


def step_s(workload: Workload) -> float:
    return workload.batch * workload.seq / throughput(workload, RIG)


def flops_ratio(workload: Workload) -> float:
    found = details(workload)
    traced = sum(phase["flops"] for phase in found["phases"].values())
    per_token = FLOPS_PER_PARAMETER[workload.mode] * found["active_parameters"]
    return traced / (per_token * workload.batch * workload.seq)


def traced_flops() -> None:
    rows = []
    for mode, factor in FLOPS_PER_PARAMETER.items():
        ratios = {name: flops_ratio(make_workload(name, mode)) for name in PAPER_FAMILIES}
        ends = [f"{ratios[name]:.3f} ({name})" for name in sorted(ratios, key=ratios.__getitem__)]
        rows.append([mode, factor, ends[0], ends[-1], ratios["dsv2lite"], ratios["ossmoe20b"]])
    print_table(["Mode", "FLOPs per parameter", "Lowest", "Highest", "dsv2lite", "ossmoe20b"], rows)
    size_kb = sum(path.stat().st_size for path in FOLDER.iterdir()) / 1000
    print(f"Shipped timelines: {size_kb:.0f} kB\n")


def step_periods() -> None:
    """Only training rows: in inference the envelope's strongest lag is often a layer's."""
    with (data_dir() / "h200_statistics.csv").open() as file:
        lags_s = {row["label"]: float(row["env_ac_peak_lag_s"]) for row in csv.DictReader(file)}
    rows = []
    for label, real_s in lags_s.items():
        if "_training_lora" in label or "_training_full" in label:
            twin_s = step_s(as_recorded(parse_workload(label)))
            rows.append([label, real_s, twin_s, f"{twin_s / real_s - 1:+.0%}"])
    print_table(["Workload", "Measured, s", "Twin, s", "Error"], rows)


def optimizers() -> None:
    rows = []
    for name in OPTIMIZERS:
        workloads = [make_workload(family, "full", optimizer=name) for family in PAPER_FAMILIES]
        fitting = sum(memory_needed_bytes(each) <= RIG.gpu.memory_gb * 1e9 for each in workloads)
        apertus = make_workload("apertus8b", "full", optimizer=name)
        found = details(apertus)
        moved = found["phases"]["optimizer"]["bytes"] / found["parameters"]
        rows.append([name, f"{moved:.0f}", step_s(apertus), f"{fitting} of {len(workloads)}"])
    print_table(["Optimizer", "Bytes per parameter", "apertus8b step, s", "Fit an H200"], rows)


def strategy_costs() -> None:
    plain = {each.plain() for each in catalogue() if each.strategies}
    plain_per_s = {workload: throughput(workload, RIG) for workload in plain}
    rows = []
    for name in STRATEGIES:
        hidden = [evasion(family, {name: {}}) for family in PAPER_FAMILIES]
        costs = [1 - throughput(each, RIG) / plain_per_s[each.plain()] for each in hidden]
        spread = f"{round(min(costs) * 100)} to {round(max(costs) * 100)}%"
        rows.append([name, f"{np.median(costs):.0%}", spread, PAPER_COSTS.get(name, "")])
    print_table(["Strategy", "Median, simulated", "Range, simulated", "Paper, measured"], rows)


if __name__ == "__main__":
    traced_flops()
    optimizers()
    strategy_costs()
    step_periods()
