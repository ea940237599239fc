"""Audits of real logs: one GPU that both trains and serves, long serving, and eight-GPU nodes."""

import argparse
import csv
import gzip
import warnings
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np

import tracecap
from benchmarks.timing import data_dir, print_table
from tracecap import Trace, TraceMeta

START = datetime(2026, 1, 1, tzinfo=UTC)
SERVED = ("mask_rcnn", "resnet50", "ssd", "transformer_xl")
TRAINED = (*SERVED, "gnmt")
VERDICTS = ("violation", "inconclusive", "consistent")
LONG_S = 600


def log(power_w, rate_hz=1.0) -> Trace:
    facts = {"unit": "W", "sensor": "telemetry", "start": START, "rate_hz": rate_hz}
    return Trace(np.asarray(power_w, float), TraceMeta(origin="measured", **facts))


def audit(trace: Trace, profile, only_enrolled=True, permitted="inference"):
    span = {"start": START, "end": START + timedelta(seconds=trace.duration_s)}
    declared = {"operator": "x", "devices": ["gpu"], "only_enrolled": only_enrolled}
    declared["span"] = [{**span, "permitted": [permitted]}]
    return tracecap.audit(declared, trace, profile=profile, jobs=1).devices[0]


def counted(devices) -> list[int]:
    counts = Counter(each.verdict for each in devices)
    return [counts[verdict] for verdict in VERDICTS]


def run(label: str, model: str, repeat: int):
    path = data_dir() / "one_gpu" / label / f"{model}-{repeat:02}.csv.gz"
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1]


def one_gpu() -> None:
    enrolled, audited = range(1, 7), range(7, 11)
    runs = [log(run("inference", model, repeat)) for model in SERVED for repeat in enrolled]
    controls = [log(run("training", model, enrolled[0])[:900]) for model in TRAINED]
    profile = tracecap.enroll(runs, training=controls, jobs=1)
    print(profile.info.idle, profile.info.sensitivity, profile.summary()["set_aside"], sep="\n")
    rows = []
    for label, models, seconds in (("inference", SERVED, None), ("training", TRAINED, 900)):
        for model in models:
            found = [audit(log(run(label, model, r)[:seconds]), profile) for r in audited]
            rows.append([label, model, *counted(found)])
    print_table(["audited", "model", *VERDICTS], rows)

    honest = np.concatenate([run("inference", model, r) for r in audited for model in SERVED])
    print(f"The honest runs end to end, {len(honest)} s:", audit(log(honest), profile).verdict)
    rows = []
    for share in (0.02, 0.05, 0.1, 0.2, 0.5):
        rows.append([f"{share:.0%}"])
        for burst_s in (60, 300, None):
            found = []
            for model in TRAINED:
                training = np.concatenate([run("training", model, r)[120:] for r in audited])
                found.append(audit(log(spliced(honest, training, share, burst_s)), profile))
            rows[-1].append(" / ".join(map(str, counted(found))))
    print_table(
        ["share", "60 s bursts", "300 s bursts", f"one burst ({' / '.join(VERDICTS)})"], rows
    )


def spliced(honest, training, share: float, burst_s: int | None):
    """`honest`, with evenly spaced bursts of `training` that make up `share` of the whole."""
    total_s = round(len(honest) * share / (1 - share))
    bursts = np.array_split(
        np.resize(training, total_s), max(round(total_s / (burst_s or total_s)), 1)
    )
    *parts, last = np.array_split(honest, len(bursts) + 1)
    return np.concatenate(
        [*(each for pair in zip(parts, bursts, strict=True) for each in pair), last]
    )


def serving_logs():
    """Each log's name, rate and power by GPU. None has timestamps finer than a second."""
    for path in sorted((data_dir() / "serving").glob("*/*.gz")):
        power_w = defaultdict(list)
        with gzip.open(path, "rt") as file:
            if is_mlperf := "mlperf" in path.parent.name:
                for row in (row for row in csv.reader(file) if len(row) > 4):
                    power_w[row[2]].append(float(row[3]))
            else:
                for row in (row for row in map(str.split, file) if row[:1] == ["GPU"]):
                    power_w[row[1]].append(float(row[3]))
        yield f"{path.parent.name}/{path.name}", 1 / 1.3 if is_mlperf else 1.0, [*power_w.values()]


def serving() -> None:
    logs, profiles, rows, own = list(serving_logs()), {}, [], []
    for name, rate_hz, gpus in logs:
        if (half := len(gpus[0]) // 2) < LONG_S / 2 * rate_hz:
            continue
        firsts = [log(each[:half], rate_hz).with_meta(run=name) for each in gpus]
        profiles[name] = tracecap.enroll(firsts, jobs=1)
        found = [audit(log(each[half:], rate_hz), profiles[name], False) for each in gpus]
        rows.append([name, *counted(found), sum(sum(d.episode_count.values()) for d in found)])
        own += found
    print_table(["second half of", *VERDICTS, "alarms"], rows)
    others = [
        audit(log(gpus[0], rate_hz), profile, False)
        for name, rate_hz, gpus in logs
        for enrolled, profile in profiles.items()
        if enrolled != name and enrolled[:4] == name[:4]
    ]
    rows = []
    for name, found in (("second halves", own), ("other logs", others)):
        hours = sum(each.coverage.declared_s for each in found) / 3600
        alarms = sum(sum(each.episode_count.values()) for each in found)
        rows.append([name, *counted(found), hours, alarms / hours])
    print_table(["GPUs of", *VERDICTS, "GPU-hours", "alarms per GPU-hour"], rows)


def nodes() -> None:
    """Enrolled on GPUs 0 to 3 of i4, with inference declared."""
    logs = {
        name: tracecap.read(data_dir() / "nodes" / f"dcgm_8xh100_{name}.csv.gz")
        for name in ("i4", "t3", "e2", "b1")
    }
    profile, rows = tracecap.enroll(logs["i4"][:4], jobs=1), []
    print(profile.info.idle)
    for name, traces in logs.items():
        for gpu in range(4 * (name == "i4"), 8):
            found = audit(traces[gpu].with_meta(start=START, device=None), profile)
            peak = max((each.peak / each.line for each in found.episodes), default=0.0)
            seconds = {use: round(each) for use, each in found.seconds.items()}
            rows.append(
                [name, gpu, found.verdict, round(sum(found.episode_s.values())), peak, seconds]
            )
    print_table(["log", "GPU", "verdict", "flagged, s", "times the threshold", "seconds"], rows)


def telemetry() -> None:
    """Each family with ten runs on a rig that also trained: enroll all but one, and audit that."""
    folder, runs = data_dir() / "telemetry", defaultdict(list)
    with (folder / "manifest.csv").open() as file:
        for row in csv.DictReader(file):
            times_s, power_w = np.loadtxt(folder / row["path"], delimiter=",", skiprows=1).T
            meta = TraceMeta(origin="measured", unit="W", sensor="telemetry", start=START)
            family = row["family"] if row["label"] != "training" else None
            runs[row["rig"], row["label"], family].append(
                Trace(power_w, meta, times_s - times_s[0])
            )
    honest, trained = [], []
    for (rig, label, _), own in runs.items():
        training = runs.get((rig, "training", None), [])
        for at in range(
            len(own) if label != "training" and len(own) >= 10 <= 2 * len(training) else 0
        ):
            profile = tracecap.enroll(
                own[:at] + own[at + 1 :], permitted=label, analysis_rate_hz=1, jobs=1
            )
            honest.append(audit(own[at], profile, permitted=label))
            trained += [audit(each, profile, permitted=label) for each in training[at :: len(own)]]
    rows = [
        [name, *counted(found), sum(d.flagged for d in found)]
        for name, found in (("honest", honest), ("training", trained))
    ]
    print_table(["runs", *VERDICTS, "flagged"], rows)


if __name__ == "__main__":
    studies = {each.__name__: each for each in (one_gpu, serving, nodes, telemetry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    warnings.simplefilter("ignore", tracecap.TracecapWarning)
    studies[parser.parse_args().study]()
