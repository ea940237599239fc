"""Measuring and printing, shared by the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

# A child's peak memory starts at its parent's, so a small process stands in between.
_REPORT_PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def side_by_side(rivals: Mapping[str, Callable[[], object]], repeats: int = 3) -> dict[str, float]:
    """Each rival's least CPU seconds on one thread. They take turns, so noise hits all alike."""
    best_s = dict.fromkeys(rivals, float("inf"))
    with threadpool_limits(1):
        for _ in range(repeats):
            for name, run in rivals.items():
                started_s = time.process_time()
                run()
                best_s[name] = min(best_s[name], time.process_time() - started_s)
    return best_s


def peak_memory_mb(command: Sequence[object]) -> float:
    """The peak resident memory of a command's largest process."""
    arguments = [sys.executable, "-c", _REPORT_PEAK, *map(str, command)]
    peak = int(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def data_dir() -> Path:
    """The folder of real measurements made by others."""
    folder = Path(os.environ.get("TRACECAP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        raise SystemExit(f"no real measurements at {folder}; set TRACECAP_DATA")
    return folder


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, ready for the results page."""
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
