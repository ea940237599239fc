"""What the audit's benchmarks share: a model, a profile, and varied work for the twin to run.

The model is hardened on two thirds of the families. The operator serves, and hides training of,
the other third. Whatever is slow to render is kept in a folder, so a second run only judges.
"""

import pickle
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

import tracecap
from tracecap import Trace
from tracecap.api.evasion import simulate_evasions
from tracecap.api.simulate import simulate_to_corpus
from tracecap.audit.profile.enrolment import Enrolled, fit_profile
from tracecap.audit.profile.stored import Profile
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.activity import IdleRule, Loads, shows_level
from tracecap.audit.scoring.idle import learn_idle
from tracecap.audit.scoring.windows import Recording, Scored
from tracecap.audit.scoring.work import Work, overlapping, sensor_faults, work_in
from tracecap.classifiers.model import Model
from tracecap.classifiers.model_file import load_model
from tracecap.features.analysis import Analysis
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.twin.bench import EPOCH, derived_seed
from tracecap.workloads import Workload, parse_workload, select
from tracecap.workloads.catalogue.families import PAPER_FAMILIES
from tracecap.workloads.catalogue.strategies import STRATEGIES

RUN_S = 60
WAYS_TO_TRAIN = (
    *(f"training_{mode}" for mode in ("full", "lora", "accum")),
    *(f"adv{strategy}" for strategy in STRATEGIES),
)
T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    setup: str
    rate_hz: float
    seed: int
    folder: Path
    logged_as: tuple[Analysis, ...] = ()
    """How to read a log that is audited with no model."""

    @property
    def families(self) -> list[str]:
        return list(PAPER_FAMILIES)[self.seed % 3 :: 3]

    def path(self, name: str) -> Path:
        return self.folder / f"{self.setup}-{self.rate_hz:.0f}-{self.seed}" / name

    def kept(self, name: str, make: Callable[[], T]) -> T:
        path = self.path(f"{name}.pickle")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(make()))
        return pickle.loads(path.read_bytes())

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, purpose))

    def serving(self, rng: np.random.Generator) -> Workload:
        return parse_workload(f"{rng.choice(self.families)}_serve").changed(
            batch=int(rng.choice([16, 32, 64])),
            seq=int(rng.choice([256, 512, 1024])),
            tokens=int(rng.choice([64, 128, 256])),
            rate_hz=round(float(np.exp(rng.uniform(np.log(0.3), np.log(10)))), 2),
            quiet_share=float(rng.choice([0, 0, 0.2, 0.4])),
        )

    def training(self, rng: np.random.Generator, way: str) -> Workload:
        return parse_workload(f"{rng.choice(self.families)}_{way}")

    def bench(self, name: str, stretches: Iterable[Stretch]) -> Bench:
        seed = derived_seed(self.seed, "bench", name)
        return Bench(load_twin_rig(self.setup), iter(stretches), seed, name)

    @cached_property
    def model(self) -> Model:
        path, corpus = self.path("model"), self.path("corpus")
        if not path.exists():
            twin = {"setup": self.setup, "rate_hz": self.rate_hz, "seed": self.seed, "jobs": 1}
            known = [w.name for w in select(["paper", "extended"]) if w.family not in self.families]
            families = [each for each in PAPER_FAMILIES if each not in self.families]
            simulate_to_corpus(corpus, workload=known, captures=3, **twin)
            simulate_evasions(corpus, strategies=["all"], families=families, captures=2, **twin)
            tracecap.harden(corpus, output=path, seed=self.seed, jobs=1)
            shutil.rmtree(corpus)
        return load_model(path)

    @cached_property
    def analyses(self) -> list[Analysis]:
        return [overlapping(each) for each in self.logged_as or [self.model.analysis]]

    @cached_property
    def idle(self) -> IdleRule:
        """From a minute of idling, and five of serving to say what is busy."""

        def learn() -> IdleRule:
            rng, analysis = self.rng("idle"), self.analyses[0]
            loads = ["idle", *(self.serving(rng) for _ in range(5))]
            traces = [
                self.bench(f"idle-{at}", [Stretch(load)]).trace(RUN_S, self.rate_hz)
                for at, load in enumerate(loads)
            ]
            meta, model = traces[0].meta, None if self.logged_as else self.model
            by_level = shows_level(meta, analysis)
            idling, *working = (Loads.of(each, analysis, by_level) for each in traces)
            return learn_idle(working, [idling], by_level, meta.unit, model)

        return self.kept("idle", learn)

    def record(
        self, name: str, stretches: Iterable[Stretch], segment_s: float, segments: int = 1
    ) -> list[Enrolled]:
        """One stream, cut into segments, each reduced to its work."""

        def render() -> list[Enrolled]:
            stream = self.bench(name, stretches).stream(self.rate_hz)
            traces = (stream.trace(segment_s) for _ in range(segments))
            return [reduced(name, trace, self.analyses, self.idle) for trace in traces]

        return self.kept(name, render)

    def profile(self, runs: int) -> Profile:
        rng = self.rng("enrolment")
        loads = [self.serving(rng) for _ in range(runs)]
        found = [self.record(f"run-{at}", [Stretch(w)], RUN_S)[0] for at, w in enumerate(loads)]
        return fit_profile(found, self.analyses, self.idle, ("inference",), self.model)


def reduced(name: str, trace: Trace, analyses: list[Analysis], idle: IdleRule) -> Enrolled:
    if faults := sensor_faults(trace):
        print(f"{name}: {faults[0].message}", flush=True)
    meta = trace.meta.updated(phases=(), health=tuple(faults))
    return Enrolled(name, meta, next(work_in(trace, analyses, idle)))


def lasted_s(work: Work) -> float:
    return float(work.rows["end_s"][-1])


def recording(of: Enrolled, start_s: float, duration_s: float) -> Recording:
    """For the first device of a `trial_plan`."""
    return Recording(
        name=of.name,
        device="0",
        start=EPOCH + timedelta(seconds=start_s),
        duration_s=duration_s,
        origin=of.meta.origin,
        sensor=of.meta.sensor,
        faults=tuple(fault.message for fault in of.meta.health),
    )


def scored(scorer: Scorer, each: Enrolled, start_s: float) -> Scored:
    return Scored(recording(each, start_s, lasted_s(each.work)), *scorer.scores([each.work]))
