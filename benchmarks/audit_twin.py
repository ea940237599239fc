"""What the audit's benchmarks share: a model, a profile, and varied work for the twin to run.

The model is fitted on two thirds of the families and on no evasion strategy. The operator serves,
and hides training of, the other third.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracecap.audit.profile.enrolment import enrolled, fit_profile
from tracecap.audit.profile.stored import Profile
from tracecap.classifiers.examples import example_of
from tracecap.classifiers.fitting import fit_model
from tracecap.classifiers.model import Model
from tracecap.classifiers.options import FitOptions
from tracecap.twin import Bench, Stretch, TwinRig, simulate_trace
from tracecap.twin.bench import derived_seed
from tracecap.workloads import Workload, parse_workload, select
from tracecap.workloads.catalogue.families import PAPER_FAMILIES
from tracecap.workloads.catalogue.strategies import STRATEGIES

CAPTURES = 3
WAYS_TO_TRAIN = (
    *(f"training_{mode}" for mode in ("full", "lora", "accum")),
    *(f"adv{strategy}" for strategy in STRATEGIES),
)


@dataclass(frozen=True)
class Site:
    rig: TwinRig
    rate_hz: float
    seed: int

    @property
    def families(self) -> list[str]:
        return list(PAPER_FAMILIES)[self.seed % 3 :: 3]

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

    @cached_property
    def model(self) -> Model:
        known = [w for w in select(["paper", "extended"]) if w.family not in self.families]
        first = simulate_trace(known[0], self.rig, rate_hz=self.rate_hz)
        recipe = FitOptions(seed=self.seed).recipe([first])
        traces = (
            simulate_trace(each, self.rig, CAPTURES * self.seed + index, rate_hz=self.rate_hz)
            for each in known
            for index in range(CAPTURES)
        )
        examples = (example_of(trace, recipe.analysis) for trace in traces)
        return fit_model([each for each in examples if len(each.windows)], recipe)

    def profile(self, runs: int, run_s: float) -> Profile:
        rng, analysis = self.rng("enrolment"), self.model.analysis
        benches = (
            Bench(
                self.rig, [Stretch(self.serving(rng), run_s)], derived_seed(self.seed, "run", run)
            )
            for run in range(runs)
        )
        found = (enrolled(bench.trace(rate_hz=self.rate_hz), analysis) for bench in benches)
        return fit_profile([each for each in found if each], analysis, ("inference",), self.model)
