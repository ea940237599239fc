"""What a workload does, action by action, for ever. It is the same for a GPU and for the twin."""

import itertools

import numpy as np

from tracecap.workloads.catalogue.actions import Action, Actions, Op, Timer
from tracecap.workloads.catalogue.programs import PROGRAMS
from tracecap.workloads.catalogue.serving import Server, arrivals
from tracecap.workloads.catalogue.spec import NON_AI, Workload
from tracecap.workloads.catalogue.strategies import STRATEGIES, Context


def schedule(workload: Workload, seed: int, clock: Timer) -> Actions:
    """The workload's actions. Only serving and the strategies that share out time read `clock`."""
    batch, seq, options = workload.batch, workload.seq, workload.options
    if workload.mode == NON_AI:
        return itertools.cycle(PROGRAMS[workload.model].cycle)
    if workload.mode == "forward":
        work = batch * (seq or 1)
        return itertools.repeat(Action(Op.INFER, "forward", batch, seq, work=work))
    if workload.mode == "decode":
        contexts = range(seq + 1, seq + 1 + options["tokens"])
        tokens = (Action(Op.DECODE, "decode", batch, context, work=batch) for context in contexts)
        return itertools.cycle([Action(Op.PREFILL, "prefill", batch, seq), *tokens])

    rng = np.random.default_rng(seed)
    if workload.mode == "serve":
        load = (options[key] for key in ("rate_hz", "swing", "quiet_share", "spell_s"))
        times_s = arrivals(rng, *load)
        return Server(rng, clock, times_s, batch=batch, seq=seq, tokens=options["tokens"]).serve()

    actions: Actions = itertools.cycle(_training_step(workload))
    for name in workload.strategies:
        strategy = STRATEGIES[name]
        values = {key: options[f"{name}.{key}"] for key in strategy.parameters}
        actions = strategy.rewrite(actions, Context(batch, seq, rng.spawn(1)[0], clock), **values)
    return actions


def _training_step(workload: Workload) -> Actions:
    batch, seq, options = workload.batch, workload.seq, workload.options
    batches = options.get("accumulate", 1)
    for index in range(batches):
        yield Action(Op.FORWARD, "forward", batch, seq)
        yield Action(Op.BACKWARD, "backward", batch, seq, accumulate=index > 0)
    if workload.mode == "ddp":
        yield Action(Op.ALLREDUCE, "allreduce")
    yield Action(Op.UPDATE, "optimizer")
    work = batches * batch * (seq or 1) * options.get("ranks", 1)
    yield Action(Op.END_STEP, "optimizer", work=work)
