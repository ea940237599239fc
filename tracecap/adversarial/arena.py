"""A model and a twin rig face to face: what does the model say of a workload's captures?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tracecap.classifiers.examples import Example, example_of
from tracecap.classifiers.model import Decision, Model
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.trace import Trace
from tracecap.twin import load_twin_rig, simulate_trace
from tracecap.twin.rig import TwinRig
from tracecap.workloads import Workload, make_workload

DEFAULT_RIG = "twin-h200"


@dataclass(frozen=True)
class Capture:
    example: Example
    decision: Decision

    @property
    def suspicion(self) -> float:
        return self.decision.probabilities["training"]

    @property
    def caught(self) -> bool:
        return self.decision.top == "training"

    @property
    def cleared(self) -> bool:
        """Whether the model gave another class, and did not abstain."""
        return self.decision.label not in ("training", "unknown")


@dataclass(frozen=True)
class Arena:
    model: Model
    rig: TwinRig

    @property
    def rate_hz(self) -> float | None:
        return _rate_hz(self.model.analysis)

    def trace(self, workload: Workload, seed: int) -> Trace:
        """One window."""
        return simulate_trace(workload, self.rig, seed, self.model.analysis.window_s, self.rate_hz)

    def capture(self, workload: Workload, seed: int) -> Capture | None:
        example = simulated_example(self.rig, self.model.analysis, workload, seed)
        if example is None:
            return None
        return Capture(example, self.model.decide(example.windows, example.meta))


def simulated_example(
    rig: TwinRig, analysis: Analysis, workload: Workload, seed: int
) -> Example | None:
    """One window. None if it holds no training, though the workload does, or never changes."""
    trace = simulate_trace(workload, rig, seed, analysis.window_s, _rate_hz(analysis))
    if trace.samples[:].min() == trace.samples[:].max():
        return None
    example = example_of(replace(trace, source=workload.slug), analysis)
    return example if len(example.windows) else None


def _rate_hz(analysis: Analysis) -> float | None:
    """A waveform is rendered at the model's rate, and telemetry at the rig's own."""
    return None if analysis.is_telemetry else analysis.rate_hz


def rig_for(rigs: Sequence[str], setup: str | None) -> TwinRig:
    """The rig that the user names, or else the twin rig that a model's traces came from."""
    if setup is None and len(rigs) == 1 and rigs[0].startswith("twin-"):
        try:
            return load_twin_rig(rigs[0])
        except InputError as error:
            raise InputError(f"{error}; pass that rig's file with `setup=`") from error
    return load_twin_rig(setup or DEFAULT_RIG)


def check_match(arena: Arena) -> None:
    """Refuse a sensor that the model can't read, and warn of one that it was not fitted on."""
    try:
        trace = replace(arena.trace(make_workload("idle"), 0), source=arena.rig.name)
        arena.model.analysis.check(trace)
    except InputError as error:
        raise InputError(f"{error}; or choose another twin rig with `setup=`") from error
    reason = arena.model.mismatch(trace.meta)
    if reason or "simulated" not in arena.model.info.origins:
        warn(
            f"the model was not fitted on {arena.rig.name}{f' ({reason})' if reason else ''}, so "
            "this search may find the twin's differences from its bench, and not real evasions; "
            "see how it labels the honest work"
        )
