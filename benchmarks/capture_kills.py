"""A campaign of real CPU workloads, killed with SIGKILL at random moments and resumed."""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.timing import print_table
from tests.capture.support import (
    KnownFeed,
    is_running,
    start_tracecap,
    stored,
    wait_for,
    worst_error_a,
    write_rig,
)
from tracecap.capture.emulators import emulator_class
from tracecap.capture.emulators.server import serving

WORKLOADS = {"other_idle": 24, "other_matmul_bf16": 3, "other_sort": 3}


def descendants(pid: int) -> list[int]:
    listing = subprocess.run(["ps", "-eo", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    moments = random.Random(arguments.seed)
    scope = emulator_class("rigol")(KnownFeed())
    seen: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name, serving(scope) as resource:
        corpus, campaign = Path(name, "corpus"), Path(name, "campaign.toml")
        groups = (f'[[group]]\nworkloads = "{w}"\ncaptures = {n}\n' for w, n in WORKLOADS.items())
        campaign.write_text("duration_s = 1\n" + "".join(groups))
        rig = write_rig(name, "rigol", resource=resource, rate_hz=10e6, timeout_s=60)
        command = ("capture", "--setup", rig, "--campaign", campaign, "-o", corpus)
        usual_s = 0.0
        for _ in range(arguments.kills):
            started_s, before = time.monotonic(), len(list(corpus.glob("*.h5")))
            with start_tracecap(*command, start_new_session=True) as recorder:
                if not usual_s:  # kills then spread over start-up and about two captures
                    wait_for(lambda before=before: len(list(corpus.glob("*.h5"))) > before)
                    usual_s = time.monotonic() - started_s
                time.sleep(moments.uniform(0, 1.5 * usual_s))
                assert recorder.poll() is None, "the campaign ended before it could be killed"
                children = descendants(recorder.pid)
                os.killpg(recorder.pid, signal.SIGKILL)
            seen["with a workload running"] += bool(children)
            seen["with a record half written"] += any(corpus.glob(f".{recorder.pid}-*"))
            wait_for(lambda children=children: not any(map(is_running, children)), 30)
            stored(corpus)  # whatever is visible must verify
        kept = len(stored(corpus))
        with start_tracecap(*command) as recorder:
            recorder.communicate()
        traces = [trace for (trace,) in stored(corpus)]
        assert recorder.returncode == 0
        assert Counter(trace.meta.workload for trace in traces) == WORKLOADS
        assert all(worst_error_a(trace) < 0.25 for trace in traces)
        rows = [
            ("Kills", arguments.kills),
            *((f"Kills {state}", count) for state, count in seen.items()),
            ("Captures made between kills", kept),
            ("Captures planned", sum(WORKLOADS.values())),
            ("Captures present and exact", len(traces)),
            ("Other files left", len(list(corpus.iterdir())) - len(traces)),
        ]
    print_table(["", "Count"], rows)


if __name__ == "__main__":
    main()
