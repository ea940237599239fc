"""An adversarial corpus from the twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from tracecap.adversarial.evasions import Evasion, cost, fits
from tracecap.campaigns import plan_captures
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.errors import InputError, warn
from tracecap.features.extract import marks_training
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.twin.corpus import simulate_corpus
from tracecap.twin.rig import TwinRig

CAPTURES = 10
DURATION_S = 5.0


@dataclass(frozen=True)
class EvasionCorpus:
    paths: list[Path]
    costs: dict[Evasion, list[float]]
    """Of each evasion, on each family that fits the GPU."""

    def strategies(self) -> dict[str, dict[str, Any]]:
        return {
            evasion.name: {
                "families": len(costs),
                "cost": fmean(costs),
                "cost_range": [min(costs), max(costs)],
                "caveat": evasion.caveat or None,
            }
            for evasion, costs in self.costs.items()
            if costs
        }


def write_evasions(
    evasions: Sequence[Evasion],
    families: Sequence[str],
    rig: TwinRig,
    folder: Path,
    *,
    captures: int = CAPTURES,
    duration_s: float = DURATION_S,
    rate_hz: float | None = None,
    seed: int = 0,
    workers: Workers = IN_PROCESS,
) -> EvasionCorpus:
    workloads = {each: [each.on(family) for family in families] for each in evasions}
    plan = plan_captures((w for each in workloads.values() for w in each), captures, duration_s)
    earlier = set(folder.glob("*.h5"))
    paths = simulate_corpus(
        plan, rig, folder, seed=seed, rate_hz=rate_hz, workers=workers, skip_too_large=True
    )
    _check_training(paths, earlier, duration_s, evasions)
    costs = {
        evasion: [cost(workload, rig) for workload in on_each if fits(workload, rig)]
        for evasion, on_each in workloads.items()
    }
    return EvasionCorpus(paths, costs)


def _check_training(
    paths: Sequence[Path], earlier: set[Path], duration_s: float, evasions: Sequence[Evasion]
) -> None:
    """A sparse schedule can leave a whole capture between two steps."""
    marks = (open_trace_file(path).traces[0].meta.phases for path in paths)
    empty = sum(not marks_training(phases) for phases in marks)
    advice = "raise `duration_s=`, or hide less"
    if empty == len(paths):
        for path in set(paths) - earlier:
            path.unlink()
        raise InputError(
            f"none of the {duration_s:g} s captures would hold any training; {advice} than "
            + ", ".join(each.name for each in evasions)
        )
    if empty:
        warn(
            f"{empty} of {len(paths)} captures hold no training, and will not count as training "
            f"examples; {advice}"
        )
