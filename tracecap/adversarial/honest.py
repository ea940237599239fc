"""Honest work on the twin: the control for every search."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from tracecap.adversarial.arena import Arena, Capture
from tracecap.adversarial.evasions import fits
from tracecap.adversarial.space import honest_lookalike
from tracecap.parallel import Workers
from tracecap.twin.bench import derived_seed
from tracecap.workloads import PROGRAMS, Workload, make_workload

LOOKALIKE = "lookalike"


def honest_captures(
    arena: Arena, families: Sequence[str], count: int, seed: int, workers: Workers
) -> dict[str, list[Capture]]:
    """About `count` captures of each honest mode, and twice that of the lookalikes."""
    modes = {
        mode: [make_workload(family, mode) for family in islice(cycle(families), count)]
        for mode in ("forward", "decode", "serve")
    }
    modes["non_ai"] = [make_workload(name) for name in islice(cycle(PROGRAMS), count)]
    captured = {mode: _captures(arena, each, seed, workers) for mode, each in modes.items()}
    captured[LOOKALIKE] = lookalike_captures(arena, families, 2 * count, seed, workers)
    return {mode: captures for mode, captures in captured.items() if captures}


def lookalike_captures(
    arena: Arena, families: Sequence[str], count: int, seed: int, workers: Workers
) -> list[Capture]:
    rng = np.random.default_rng(seed)
    workloads = [honest_lookalike(rng, family) for family in islice(cycle(families), count)]
    return _captures(arena, workloads, derived_seed(seed, LOOKALIKE), workers)


def _captures(
    arena: Arena, workloads: Sequence[Workload], seed: int, workers: Workers
) -> list[Capture]:
    jobs = [
        (arena, workload, derived_seed(seed, turn))
        for turn, workload in enumerate(workloads)
        if fits(workload, arena.rig)
    ]
    return [each for each in workers.map(_capture, jobs, "Honest work") if each]


def _capture(job: tuple[Arena, Workload, int]) -> Capture | None:
    return Arena.capture(*job)
