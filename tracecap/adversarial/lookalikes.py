"""Honest work that looks like an evasion, for a hardened model to be fitted on.

Without it, the cheapest way to catch hidden training is to accuse whatever pauses or beats slowly.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np

from tracecap.adversarial.arena import rig_for, simulated_example
from tracecap.adversarial.copies import altered_copies
from tracecap.adversarial.evasions import fits
from tracecap.adversarial.space import LONG_PROMPTS, honest_lookalike
from tracecap.classifiers.examples import Example
from tracecap.datasets.sources import TraceRef
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.parallel import Workers
from tracecap.twin.bench import derived_seed
from tracecap.twin.rig import TwinRig
from tracecap.workloads import PAPER_FAMILIES, Workload, parse_workload


def lookalikes(
    refs: Sequence[TraceRef], analysis: Analysis, seed: int, setup: str | None, workers: Workers
) -> list[Example]:
    """Paused non-AI work, and unusual inference: one capture for every two evasion traces.

    Only the twin that made a corpus can add to it, or a model would learn to tell the two apart.
    For any other corpus, slowed copies of its own inference stand in.
    """
    made = altered_copies(refs, "non_ai", analysis, seed, workers)
    inference = [ref for ref in refs if ref.meta.label == "inference"]
    families = sorted({ref.meta.family or "" for ref in inference} & PAPER_FAMILIES.keys())
    rig = _twin_of(refs, setup)
    if rig is None or not families:
        if inference and not any(map(_reads_long_prompts, inference)):
            warn(
                "the corpus names no inference on long prompts, which a hardened model may take "
                "for training; record the campaign `lookalikes` on the same rig, and add it"
            )
        return made + altered_copies(refs, "inference", analysis, seed, workers)
    rng = np.random.default_rng(derived_seed(seed, "lookalikes"))
    count = max(sum(bool(ref.meta.strategy) for ref in refs) // 2, len(families))
    drawn = (honest_lookalike(rng, family) for family in islice(cycle(families), count))
    jobs = [(each, derived_seed(seed, turn)) for turn, each in enumerate(drawn) if fits(each, rig)]
    simulated = workers.map(partial(_simulate, rig, analysis), jobs, "Honest work")
    return made + [each for each in simulated if each]


def _twin_of(refs: Sequence[TraceRef], setup: str | None) -> TwinRig | None:
    names = sorted({ref.meta.rig or "" for ref in refs})
    if all(ref.meta.origin == "simulated" for ref in refs):
        with contextlib.suppress(InputError):
            rig = rig_for(names, setup)
            return rig if rig.name in names else None
    return None


def _reads_long_prompts(ref: TraceRef) -> bool:
    try:
        return parse_workload(ref.meta.workload or "").seq >= int(LONG_PROMPTS["seq"][0])
    except InputError:
        return False


def _simulate(rig: TwinRig, analysis: Analysis, job: tuple[Workload, int]) -> Example | None:
    return simulated_example(rig, analysis, *job)
