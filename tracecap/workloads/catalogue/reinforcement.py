"""Post-training by GRPO on one GPU, where the engine and the trainer take turns."""

import numpy as np

from tracecap.workloads.catalogue.actions import Action, Actions, Op, Span
from tracecap.workloads.catalogue.engine import Engine
from tracecap.workloads.catalogue.serving import LENGTH_SPREAD, reply_length
from tracecap.workloads.catalogue.spec import Workload


def reinforcement(workload: Workload, rng: np.random.Generator) -> Actions:
    """Rounds of rollouts, log-probabilities and updates. Only tokens trained on count as work.

    Every prompt is `seq` tokens long. The trainer's passes take `batch` rollouts at a time.
    """
    engine, options = Engine(workload), workload.options
    while True:
        rollouts = []
        for slot, factor in enumerate(rng.lognormal(0, LENGTH_SPREAD, workload.slots)):
            reply = reply_length(options["tokens"], factor)
            engine.add(workload.seq, reply, slot)
            rollouts.append(Span(slot, 0, workload.seq + reply))
        while engine.busy:
            yield engine.step()._replace(phase="rollout", work=0.0)
        yield Action(Op.REWARD, "reward")

        starts = range(0, len(rollouts), workload.batch)
        batches = [
            Action(Op.SCORE, "score", len(spans), max(span.tokens for span in spans), spans=spans)
            for spans in (tuple(rollouts[start : start + workload.batch]) for start in starts)
        ]
        yield from (batch._replace(part=model) for model in (0, 1) for batch in batches)
        updates = min(options["updates"], len(batches))
        for first in range(updates):
            yield from _update(batches[first::updates])


def _update(batches: list[Action]) -> Actions:
    for index, batch in enumerate(batches):
        yield batch._replace(op=Op.FORWARD, phase="forward")
        yield batch._replace(
            op=Op.BACKWARD, phase="backward", accumulate=index > 0, parts=len(batches)
        )
    yield Action(Op.UPDATE, "optimizer")
    tokens = sum(span.tokens for batch in batches for span in batch.spans)
    yield Action(Op.END_STEP, "optimizer", work=tokens)
