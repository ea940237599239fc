"""The benchmark's traces, from the twin or the paper's dataset, reduced to features.

No trace is stored, so that no stale or edited file can stand in for one.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from tracecap.benchmark.definition import Definition, Form
from tracecap.campaigns import plan_captures
from tracecap.classifiers.examples import Example, example_of, labelled
from tracecap.datasets import paper
from tracecap.datasets.sources import TraceRef, find_traces
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.parallel import Workers
from tracecap.trace import BLOCK_SAMPLES, Trace
from tracecap.twin import load_twin_rig
from tracecap.twin.corpus import Simulation
from tracecap.workloads import Workload

PAPER_TRACES = 1610

Source = Callable[[], list[Trace]]
"""Gives one workload's traces, in a worker. Their group `mode` is the workload's kind."""


@dataclass(frozen=True)
class Reduced:
    """One trace, as each classifier sees it."""

    sha256: str
    examples: tuple[Example, ...]


def simulated(definition: Definition, form: Form, kinds: Mapping[Workload, str]) -> list[Source]:
    return [partial(_simulate, definition, form, *each) for each in kinds.items()]


def _simulate(definition: Definition, form: Form, workload: Workload, kind: str) -> list[Trace]:
    plan = plan_captures([workload], definition.captures[form], definition.duration_s)
    rig = load_twin_rig(definition.rig)
    traces = Simulation(plan, rig, seed=definition.seed, rate_hz=definition.rate_hz).traces()
    return [trace.with_meta(groups={"mode": kind}) for trace in traces]


def measured(definition: Definition, form: Form, paths: Sequence[Path]) -> list[Source]:
    """The paper's dataset, as downloaded or as imported."""
    refs = labelled(find_traces(paths))
    for ref in refs:
        if (ref.meta.origin, ref.meta.rig) != ("measured", paper.RIG):
            raise InputError(
                f"{ref.source}: is not from the paper's dataset, the only one that the benchmark "
                "takes; test on any other corpus with `tracecap evaluate`"
            )
    if not any(ref.meta.strategy for ref in refs) or all(ref.meta.strategy for ref in refs):
        raise InputError(
            f"expected both parts of the paper's dataset, {' and '.join(paper.TOP_FOLDERS)}, "
            "and found one; name the other's folder too"
        )
    if len(refs) != PAPER_TRACES:
        warn(
            f"found {len(refs):,} traces, and the paper's dataset has {PAPER_TRACES:,}; "
            "the result compares only with others on the same traces"
        )
    rate_hz = min(definition.rate_hz, *(ref.rate_hz for ref in refs))
    most = definition.captures[form] if form == "quick" else None
    refs.sort(key=lambda ref: (ref.meta.workload or "", ref.path.name))
    return [
        partial(_read, list(islice(captures, most)), rate_hz)
        for _, captures in groupby(refs, lambda ref: ref.meta.workload)
    ]


def _read(refs: Sequence[TraceRef], rate_hz: float) -> list[Trace]:
    traces = (ref.open() for ref in refs)
    return [each if each.rate_hz == rate_hz else each.resample(rate_hz) for each in traces]


def reduce(
    sources: Sequence[Source], analyses: Sequence[Analysis], workers: Workers
) -> list[Reduced]:
    """Training whose marks show none is left out, as it is everywhere."""
    parts = workers.map(partial(_reduce, analyses), sources, "Traces")
    return [each for part in parts for each in part if len(each.examples[0].windows)]


def _reduce(analyses: Sequence[Analysis], source: Source) -> list[Reduced]:
    reduced = []
    for trace in source():
        digest = hashlib.sha256()
        for first in range(0, len(trace), BLOCK_SAMPLES):
            digest.update(trace.samples[first : first + BLOCK_SAMPLES].tobytes())
        examples = tuple(example_of(trace, analysis) for analysis in analyses)
        reduced.append(Reduced(digest.hexdigest(), examples))
    return reduced
