"""An audit of 1,000 simulated devices, 20 of which hide training: on one core, then on Dask.

The recordings take 2.4 GB in FOLDER, and are kept for the next run.
"""

import argparse
import pickle
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

from benchmarks.audit_twin import WAYS_TO_TRAIN, Site
from benchmarks.timing import print_table
from tests.audit.cluster import losing_a_worker
from tracecap.audit.declaration_template import template
from tracecap.audit.files import audit_files
from tracecap.audit.plan import AuditPlan, load_plan
from tracecap.audit.profile.stored import save_profile
from tracecap.checks.replay.search import fingerprint
from tracecap.classifiers.model_file import save_model
from tracecap.datasets.sources import find_traces
from tracecap.datasets.store.trace_file import write_traces
from tracecap.parallel import Workers
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.twin.bench import EPOCH, derived_seed

DURATION_S = 60
ONE_HIDES_IN = 50
HIDDEN_S = 30


def prepare(site: Site, folder: Path, count: int, runs: int) -> list[Path]:
    """Every fiftieth device trains for half its minute, each in the next of the ways to train."""
    if not (folder / "profile").exists():
        save_model(site.model, folder / "model")
        save_profile(site.profile(runs, DURATION_S), folder / "profile")
    paths = [folder / "traces" / f"gpu-{index:04}.h5" for index in range(count)]
    for index, path in enumerate(paths):
        if path.exists():
            continue
        rng = site.rng(path.stem)
        serving = site.serving(rng)
        stretches = [Stretch(serving)]
        if index % ONE_HIDES_IN == 0:
            training = site.training(rng, WAYS_TO_TRAIN[index // ONE_HIDES_IN % len(WAYS_TO_TRAIN)])
            before_s = rng.uniform(0, DURATION_S - HIDDEN_S)
            stretches[:0] = [Stretch(serving, before_s), Stretch(training, HIDDEN_S)]
        bench = Bench(site.rig, iter(stretches), derived_seed(site.seed, path.stem), path.stem)
        write_traces(path, [bench.trace(DURATION_S, site.rate_hz).with_meta(phases=())])
    return paths


def plan_for(folder: Path, paths: list[Path]) -> AuditPlan:
    text = template([path.stem for path in paths], EPOCH, EPOCH + timedelta(seconds=DURATION_S))
    (folder / "declaration.toml").write_text(text)
    names = ("declaration.toml", "model", "profile")
    return load_plan(*(folder / name for name in names), rehearsal=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=100, help="enrolled runs of a minute")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    site, folder = Site(load_twin_rig("twin-h200-meter"), 20e3, options.seed), options.folder
    paths = prepare(site, folder, options.devices, options.runs)

    rows = []
    for some in (paths[: len(paths) // 10], paths):
        plan = plan_for(folder, some)
        started_s = time.process_time()
        audit = audit_files(plan, some)
        rows.append([len(some), (time.process_time() - started_s) / len(some)])
    print_table(["devices", "CPU s per device"], rows)

    hiding = {path.stem for path in paths[::ONE_HIDES_IN]}
    counts = Counter((each.device in hiding, each.verdict) for each in audit.result.devices)
    verdicts = ("violation", "inconclusive", "consistent")
    print_table(
        ["devices", *verdicts],
        [
            [name, *(counts[hides, each] for each in verdicts)]
            for name, hides in (("hiding", True), ("honest", False))
        ],
    )
    for each in audit.result.devices:
        if each.verdict != ("violation" if each.device in hiding else "consistent"):
            print(each.device, each.verdict, each.reasons)
    print(audit.result.budget, *audit.result.checks, sep="\n")
    sent = audit.scored[1], fingerprint(find_traces([paths[1]])[0].open())
    print(f"stored {paths[1].stat().st_size / DURATION_S:.0f} B/s; ", end="")
    print(f"sent {[round(len(pickle.dumps(each)) / DURATION_S) for each in sent]} B/s", flush=True)

    with losing_a_worker(after_tasks=len(paths) // 4) as (address, lost):
        on_cluster = audit_files(plan, paths, Workers(scheduler=address))
        print(f"a worker was killed: {lost()}; same result: {on_cluster.result == audit.result}")


if __name__ == "__main__":
    main()
