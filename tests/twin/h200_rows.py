"""Statistics of the paper's real captures, from $TRACECAP_DATA, and the same of twin captures."""

import csv
from typing import NamedTuple

import numpy as np

from tracecap.features.sets.statistics import NAMES, RATE_HZ, statistics
from tracecap.twin import simulate_trace
from tracecap.workloads import Workload, parse_workload
from tracecap.workloads.catalogue.names import as_recorded

# Every other one, by name, of the model families and of the programs in h200_modes.csv.
TUNED_ON = {
    *("apertus8b", "granite8b", "olmo13b", "qwen4b", "yi9b"),
    *("atomics_contended", "cufft_c2c", "cumsum", "gather_random", "idle", "layernorm_only"),
    *("matmul_fp16", "matmul_tall", "pcie_h2d", "rng_normal", "softmax_large", "spmv_csr"),
    "transpose",
}


class Row(NamedTuple):
    workload: Workload
    values: dict[str, float]

    @property
    def tuned_on(self):
        return self.workload.family in TUNED_ON

    @property
    def mode(self):
        return self.workload.strategy or self.workload.mode


def real_rows(folder, name="h200_modes.csv"):
    """A blank, or a column that the file lacks, is NaN."""
    with (folder / name).open(newline="") as file:
        return [
            Row(
                as_recorded(parse_workload(record["label"])),
                {key: float(record.get(key) or "nan") for key in NAMES},
            )
            for record in csv.DictReader(file)
        ]


def twin_row(workload, rig, seed, duration_s=5.0):
    return Row(
        workload, statistics(simulate_trace(workload, rig, seed, duration_s, RATE_HZ).samples)
    )


def matrix(rows, columns=NAMES):
    return np.array([[row.values[column] for column in columns] for row in rows])
