"""The declared-work check on real telemetry: the corpus's protocol, then the eight-GPU logs."""

import csv
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.timing import data_dir, print_table
from tracecap.audit.declaration import Declaration
from tracecap.audit.files import audit_files, judge_all
from tracecap.audit.plan import AuditPlan
from tracecap.audit.policy import POLICY
from tracecap.audit.profile.distance import Distance, feature_vectors_of
from tracecap.audit.profile.enrolment import enrolled, fit_profile, load_enrolled, within
from tracecap.audit.scorer import Scorer
from tracecap.classifiers import registry
from tracecap.datasets.sources import find_traces
from tracecap.errors import InputError, TracecapWarning
from tracecap.trace import Trace, TraceMeta

REPEATS = 10
START = datetime(2026, 1, 1, tzinfo=UTC)
Score = Callable[[int], float]


def declaration(devices, start, end, permitted="inference", audited=None) -> Declaration:
    span = {"start": start, "end": end, "permitted": [permitted], "devices": audited}
    return Declaration.model_validate({"operator": "x", "devices": devices, "span": [span]})


class Corpus:
    def __init__(self) -> None:
        folder = data_dir() / "telemetry"
        with (folder / "manifest.csv").open() as file:
            self.rows = list(csv.DictReader(file))
        self.traces = []
        for row in self.rows:
            times_s, power_w = np.loadtxt(folder / row["path"], delimiter=",", skiprows=1).T
            meta = TraceMeta(origin="measured", unit="W", sensor="telemetry", start=START)
            self.traces.append(Trace(power_w, meta, times_s - times_s[0], row["path"]))
        self.analysis = registry.analysis_for(self.traces, registry.DEFAULT, 1.0)
        self.runs = [enrolled(trace, self.analysis) for trace in self.traces]
        self.vectors = [
            feature_vectors_of(run.reading.windows, self.analysis, True, POLICY)
            for run in self.runs
        ]

    def pairs(self) -> Iterator[tuple[str, list[int], list[int]]]:
        """The declared class, its runs, and the training runs on the same rig."""
        declared, training = defaultdict(list), defaultdict(list)
        for at, row in enumerate(self.rows):
            if row["label"] == "training":
                training[row["rig"]].append(at)
            else:
                declared[row["rig"], row["family"], row["label"]].append(at)
        for (rig, _, label), runs in declared.items():
            if len(runs) >= 10 and len(training[rig]) >= 5:
                yield label, runs, training[rig]

    def distance(self, fitted: list[int]) -> Score:
        known = Distance(np.concatenate([self.vectors[at] for at in fitted]), POLICY)
        return lambda at: float(np.median(known.nearest(self.vectors[at])))

    def power(self, fitted: list[int]) -> Score:
        return lambda at: float(np.median(self.runs[at].reading.windows.mean))

    def power_either_way(self, fitted: list[int]) -> Score:
        level = self.power(fitted)
        usual_w = np.median([level(at) for at in fitted])
        return lambda at: abs(level(at) - usual_w)


def protocol(fit: Callable[[list[int]], Score], honest: list[int], training: list[int]):
    """Leave one run out, fit on half of the rest, and take the other half's highest score."""
    rng, flagged = np.random.default_rng(0), []
    for _ in range(REPEATS):
        for left_out in honest:
            rest = rng.permutation([at for at in honest if at != left_out]).tolist()
            score = fit(rest[: len(rest) // 2])
            threshold = max(map(score, rest[len(rest) // 2 :]))
            caught = np.mean([score(at) > threshold for at in training])
            flagged.append((caught, score(left_out) > threshold))
    return np.mean(flagged, axis=0)


def whole_audits(corpus: Corpus, label: str, honest: list[int], training: list[int]):
    """`enroll` on all but one run, then `audit`. Shares flagged and accused: training, honest."""
    found = []
    for left_out in honest:
        rest = [corpus.runs[at] for at in honest if at != left_out]
        try:
            scorer = Scorer(None, fit_profile(rest, corpus.analysis, (label,)))
        except InputError:
            continue
        outcomes = []
        for trace in (corpus.traces[at] for at in (left_out, *training)):
            end = START + timedelta(seconds=trace.duration_s)
            plan = AuditPlan(declaration(["gpu"], START, end, label), scorer)
            (device,) = judge_all(plan, [scorer.score(trace)]).devices
            outcomes.append((device.flagged, device.verdict == "violation"))
        found.append([*np.mean(outcomes[1:], axis=0), *outcomes[0]])
    return np.array(found).reshape(-1, 4)


def declared_work() -> None:
    corpus = Corpus()
    pairs = list(corpus.pairs())
    inference = np.array([label == "inference" for label, _, _ in pairs])
    rows = []
    for name, fit in (
        ("profile distance", corpus.distance),
        ("mean power, above", corpus.power),
        ("mean power, either way", corpus.power_either_way),
    ):
        shares = np.array([protocol(fit, honest, training) for _, honest, training in pairs])
        rows.append([name, *shares.mean(axis=0), *shares[inference].mean(axis=0)])
    print(f"{len(pairs)} pairs, {inference.sum()} of them inference; {REPEATS} random halvings")
    print_table(["score", "training flagged", "honest flagged", "inference pair", "honest"], rows)
    audits = [whole_audits(corpus, *pair) for pair in pairs]
    print(f"{sum(map(len, audits))} of {sum(len(pair[1]) for pair in pairs)} profiles enrolled")
    print_table(
        ["training flagged", "training accused", "honest flagged", "honest accused"],
        [np.mean([each.mean(axis=0) for each in audits if len(each)], axis=0).tolist()],
    )


def nodes() -> None:
    """Enrolled on GPUs 0 to 3 of i4, with inference declared."""
    gpus, rows, scorer = [str(index) for index in range(8)], [], None
    for name in ("i4", "t3", "e2", "b1"):
        path = data_dir() / "nodes" / f"dcgm_8xh100_{name}.csv.gz"
        refs = find_traces([path])
        start = refs[0].meta.start
        end = start + timedelta(seconds=refs[0].duration_s)
        if scorer is None:
            analysis = registry.analysis_for(refs, registry.DEFAULT)
            part = within(load_enrolled(refs, analysis), declaration(gpus[:4], start, end))
            scorer = Scorer(None, fit_profile(part, analysis, ("inference",)))
        audited = gpus[4:] if name == "i4" else None
        result = audit_files(
            AuditPlan(declaration(gpus, start, end, audited=audited), scorer), [path]
        )
        for device in sorted(result.result.devices, key=lambda each: each.device):
            peak = max((each.peak for each in device.episodes), default=0.0)
            seconds = {use: round(each) for use, each in device.seconds.items()}
            flagged_s = round(sum(device.episode_s.values()))
            rows.append([name, device.device, device.verdict, flagged_s, peak, seconds])
        print(name, f"line {result.result.checks[0].line}; idle below {scorer.idle.ceiling:.0f} W")
    print_table(["log", "GPU", "verdict", "flagged, s", "distance", "seconds"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", TracecapWarning)
    nodes()
    declared_work()
