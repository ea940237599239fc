"""The demo's node: eight GPUs' own power logs, in which four ran as one job."""

from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np

from tracecap.audit.declaration_template import template
from tracecap.audit.files import Audit, audit_files
from tracecap.audit.plan import load_plan
from tracecap.audit.profile.enrolment import analyses_for, enroll
from tracecap.audit.profile.stored import save_profile
from tracecap.classifiers import registry
from tracecap.datasets.sources import find_traces
from tracecap.datasets.store.trace_file import write_traces
from tracecap.files import write_text
from tracecap.parallel import Workers
from tracecap.reports.audit import render_audit_report
from tracecap.survey.gpu_model import shipped_gpu_model
from tracecap.trace import Trace
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.twin.bench import EPOCH, derived_seed

RIG, GPU_MODEL = "twin-h200-nvml", "h200"
SERVING = "mistral7b_serve@rate_hz=3"
JOB = "mistral7b_training_fsdp@ranks=4"
WORK = (SERVING, SERVING, "idle", "idle", JOB, JOB, JOB, JOB)
ENROLLED = (SERVING, SERVING, SERVING, SERVING, "idle")
MOST_GPUS_PER_JOB = 2
LOG_S = 90
CLOCK_ERROR_S = 1.0
START = EPOCH + timedelta(days=2, hours=9)


def audit_node(folder: Path, seed: int, workers: Workers) -> Audit:
    """Leaves the declaration, the profile, the logs and `report.html` in `folder`."""
    known = workers.map(partial(_enrolled, seed), range(len(ENROLLED)), "Simulating")
    runs = find_traces(known)
    analyses = analyses_for(runs, registry.analysis_for(runs, registry.DEFAULT, None, None), None)
    save_profile(enroll(runs, analyses, ("inference",)), folder / "serving.profile")

    logs = workers.map(partial(_log, seed), range(len(WORK)), "Simulating")
    write_traces(folder / "logs.h5", logs)
    text = template(
        [str(each.meta.device) for each in logs],
        START,
        START + timedelta(seconds=LOG_S),
        operator="Demo operator",
        profile="serving.profile",
        only_enrolled=True,
        gpu=shipped_gpu_model(GPU_MODEL),
        most_gpus_per_job=MOST_GPUS_PER_JOB,
    )
    write_text(folder / "declaration.toml", text)
    plan = load_plan(folder / "declaration.toml", rehearsal=True)
    audit = audit_files(plan, [folder / "logs.h5"])
    write_text(folder / "report.html", render_audit_report(audit))
    return audit


def _enrolled(seed: int, run: int) -> Trace:
    own, start = derived_seed(seed, "node enrolled", run), EPOCH + timedelta(hours=run)
    return Bench(load_twin_rig(RIG), [Stretch(ENROLLED[run])], own, start=start).trace(LOG_S)


def _log(seed: int, gpu: int) -> Trace:
    """A job's GPUs are the ranks of one bench. Each GPU's log has a clock error of its own."""
    first = WORK.index(JOB) if WORK[gpu] == JOB else gpu
    error_s = np.random.default_rng(derived_seed(seed, "clock", gpu)).uniform(-1, 1) * CLOCK_ERROR_S
    start = START + timedelta(seconds=error_s)
    rig, own = load_twin_rig(RIG), derived_seed(seed, "node", first)
    bench = Bench(rig, [Stretch(WORK[gpu])], own, f"node:{gpu}", start, rank=gpu - first)
    unlabelled = dict.fromkeys(("label", "family", "workload", "strategy", "run"))
    return bench.trace(LOG_S).with_meta(**unlabelled, phases=(), groups={})
