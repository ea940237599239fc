"""Importing a 50 M-row CSV, against `pandas.read_csv` merely reading it.

python -m benchmarks.csv_import [ROWS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import peak_memory_mb, print_table, side_by_side
from tracecap.cli import main

BLOCK_ROWS = 1_000_000
MEMORY_LIMIT_MB = 500


def write_capture(path: Path, rows: int) -> None:
    """Time and current at 10 MS/s, with the digits that a scope would print."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"time_s,current_a\n")
        for first in range(0, rows, BLOCK_ROWS):
            ticks = np.arange(first, min(first + BLOCK_ROWS, rows))
            current_a = np.round(30 + 20 * np.sin(ticks / 9e4) + random.normal(size=len(ticks)), 4)
            table = pa.table([ticks / 1e7, current_a], names=["time_s", "current_a"])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def run(rows: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source, corpus = Path(folder, "capture.csv"), Path(folder, "corpus")
        write_capture(source, rows)
        arguments = ["import", str(source), "-o", str(corpus), "--jobs", "1"]
        wall_s: dict[str, float] = {}

        def import_it() -> None:
            main(arguments, standalone_mode=False)
            shutil.rmtree(corpus)

        def timed(name, function):
            def call() -> None:
                started_s = time.perf_counter()
                function()
                wall_s[name] = min(time.perf_counter() - started_s, wall_s.get(name, np.inf))

            return call

        rivals = {"tracecap import": import_it, "pandas.read_csv": lambda: pd.read_csv(source)}
        cpu_s = side_by_side({name: timed(name, each) for name, each in rivals.items()}, 3)
        read_it = "import pandas, sys; pandas.read_csv(sys.argv[1])"
        peak_mb = {
            "tracecap import": peak_memory_mb([sys.executable, "-m", "tracecap", *arguments]),
            "pandas.read_csv": peak_memory_mb([sys.executable, "-c", read_it, source]),
        }
        print(f"{rows:,} rows, {source.stat().st_size / 1e6:.0f} MB")
    table = [[name, cpu_s[name], wall_s[name], round(peak_mb[name])] for name in rivals]
    print_table(["", "CPU s", "wall s", "peak MB"], table)
    ratio = cpu_s["tracecap import"] / cpu_s["pandas.read_csv"]
    print(f"import takes {ratio:.2f} of pandas' CPU time")
    return ratio <= 1 and peak_mb["tracecap import"] < MEMORY_LIMIT_MB


if __name__ == "__main__":
    sys.exit(0 if run(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000_000) else 1)
