"""Deep records from each emulated scope: exactness, memory, and speed beside plain PyVISA."""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyvisa

from benchmarks.timing import peak_memory_mb, print_table
from tests.capture.support import (
    TRACECAP,
    KnownFeed,
    build_pico,
    only_trace,
    pico_codes,
    worst_error_a,
    write_rig,
)
from tracecap.capture.emulators import emulator_class
from tracecap.capture.emulators.server import ScopeServer, serving
from tracecap.capture.recorder import Notes, StationRecorder
from tracecap.capture.rig import load_rig
from tracecap.capture.station import Station

DEEP_MODELS = [
    ("keysight-infiniium", "MXR604A"),
    ("tektronix-mso", "MSO58"),
    ("rigol", "MSO5074"),
    ("rigol", "DHO924S"),
    ("siglent", "SDS2504X Plus"),
    ("rohde-schwarz", "RTO"),
    ("rohde-schwarz", "MXO44"),
    ("lecroy", "WP760ZI"),
]
RECORD = {"rate_hz": 10e6, "duration_s": 5, "timeout_s": 120}


def exactness(folder: Path) -> None:
    rows = []
    for driver, model in DEEP_MODELS:
        scope = emulator_class(driver, model)(KnownFeed(), speed=1000)
        with serving(scope) as resource:
            rig = write_rig(folder, driver, resource=resource, **RECORD)
            peak_mb = peak_memory_mb([*TRACECAP, "capture", "--setup", rig, "-o", folder / model])
        trace, adc = only_trace(folder / model), scope.adc_of(2)
        assert len(trace) == scope.memory.points
        error = worst_error_a(trace) / (adc.gain * adc.step / 0.05)
        rows.append((model, f"{len(trace):,}", trace.samples.dtype, error, round(peak_mb)))
        shutil.rmtree(folder / model)
    rows += [_picoscope(folder, mode) for mode in ("block", "stream")]
    print_table(["Emulated model", "Points", "Type", "Worst error, ADC levels", "Peak MB"], rows)


def _picoscope(folder: Path, mode: str) -> Any:
    build_pico(folder)
    options = f'[picoscope]\nmode = "{mode}"\nsdk_folder = "{folder}"'
    rig = write_rig(folder, "picoscope", options, **RECORD | {"duration_s": 5.12})
    peak_mb = peak_memory_mb([*TRACECAP, "capture", "--setup", rig, "-o", folder / mode])
    trace = only_trace(folder / mode)
    error = max(
        float(np.abs(block - pico_codes(number << 20, len(block))).max())
        for number, block in enumerate(trace.blocks(1 << 20))
    )
    return f"PicoScope, {mode}", f"{len(trace):,}", trace.samples.dtype, error, round(peak_mb)


def _serve(addresses: Any) -> None:
    """Codes are made once, so that the emulator costs both rivals next to nothing."""
    scope: Any = emulator_class("keysight-infiniium")(KnownFeed(), speed=1000)
    codes = scope.codes
    made = cache(lambda *span: list(codes(*span)))
    scope.codes = lambda *span: iter(made(*span))
    with ScopeServer(scope) as server:
        addresses.put(server.resource)
        server.serve_forever()


@contextmanager
def _scope_in_its_own_process() -> Iterator[str]:
    addresses: Any = multiprocessing.Queue()
    process = multiprocessing.Process(target=_serve, args=(addresses,), daemon=True)
    process.start()
    try:
        yield addresses.get(timeout=120)
    finally:
        process.terminate()


def speed(folder: Path, repeats: int) -> None:
    with _scope_in_its_own_process() as resource:
        rig = load_rig(write_rig(folder, "keysight-infiniium", resource=resource, **RECORD))

        def ours() -> None:
            with Station(rig) as station:
                station.prepare(None, rig.duration_s)
                StationRecorder(station, folder).record(lambda *_: Notes(), lambda _: "record")

        def plain(**options: Any) -> None:
            manager = pyvisa.ResourceManager("@py")
            scope: Any = manager.open_resource(resource, read_termination="\n", timeout=120_000)
            with closing(scope):
                codes = scope.query_binary_values(":WAVeform:DATA?", datatype="h", **options)
            assert len(codes) == 50_000_000

        rivals: dict[str, Callable[[], None]] = {
            "tracecap: set up, trigger, download, check, hash, write and sync": ours,
            "`query_binary_values`, to a NumPy array in memory": lambda: plain(container=np.array),
            "`query_binary_values`, all defaults (a list in memory)": plain,
        }
        ours()
        best = dict.fromkeys(rivals, (float("inf"), float("inf")))
        for _ in range(repeats):
            for name, run in rivals.items():
                cpu_s, wall_s = time.process_time(), time.perf_counter()
                run()
                cpu_s, wall_s = time.process_time() - cpu_s, time.perf_counter() - wall_s
                best[name] = (min(best[name][0], cpu_s), min(best[name][1], wall_s))
    our_cpu_s, our_wall_s = next(iter(best.values()))
    rows = [
        (n, c, f"{c / our_cpu_s:.1f}", w, f"{w / our_wall_s:.1f}") for n, (c, w) in best.items()
    ]
    print_table(["50 M points, 100 MB", "CPU s", "Ratio", "Wall s", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["exactness", "speed"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "speed":
            exactness(Path(folder))
        if arguments.only != "exactness":
            speed(Path(folder), arguments.repeats)


if __name__ == "__main__":
    main()
