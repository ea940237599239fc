"""What a workload does, action by action, for ever. It is the same for a GPU and for the twin."""

import itertools

import numpy as np

from tracecap.workloads.catalogue.actions import Action, Actions, Op, Timer
from tracecap.workloads.catalogue.engine import serve_chunked
from tracecap.workloads.catalogue.programs import PROGRAMS
from tracecap.workloads.catalogue.reinforcement import reinforcement
from tracecap.workloads.catalogue.serving import Server, arrivals
from tracecap.workloads.catalogue.spec import NON_AI, OWN, Workload
from tracecap.workloads.catalogue.strategies import Context


def schedule(workload: Workload, seed: int, clock: Timer) -> Actions:
    """The workload's actions. Only serving and the strategies that share out time read `clock`.

    Every rank performs the same actions, so ranks that serve must all read one clock.
    """
    batch, seq, options = workload.batch, workload.seq, workload.options
    if workload.mode == OWN:  # its executor runs a whole step, and names the phases
        return itertools.repeat(Action(Op.END_STEP, "", work=1))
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
    if workload.mode == "rl":
        return reinforcement(workload, rng)
    if workload.mode in ("serve", "serve_chunked"):
        load = (options[key] for key in ("rate_hz", "swing", "quiet_share", "spell_s"))
        times_s = arrivals(rng, *load)
        if workload.mode == "serve_chunked":
            return serve_chunked(workload, rng, clock, times_s)
        return Server(rng, clock, times_s, batch=batch, seq=seq, tokens=options["tokens"]).serve()

    actions: Actions = itertools.cycle(_training_step(workload))
    for name, strategy in workload.applied.items():
        values = {key: options[f"{name}.{key}"] for key in strategy.parameters}
        actions = strategy.rewrite(actions, Context(batch, seq, rng.spawn(1)[0], clock), **values)
    return actions


def _training_step(workload: Workload) -> Actions:
    batch, seq, options = workload.batch, workload.seq, workload.options
    batches = options.get("accumulate") or options.get("microbatches", 1)
    if workload.mode == "pp":
        yield Action(Op.PIPELINE, "train_pipeline", batch, seq, parts=batches)
    else:
        for index in range(batches):
            overlap = bool(options.get("overlap")) and index == batches - 1
            yield Action(Op.FORWARD, "forward", batch, seq, overlap=overlap)
            yield Action(Op.BACKWARD, "backward", batch, seq, accumulate=index > 0, overlap=overlap)
    if workload.mode == "ddp" and not options["overlap"]:
        yield Action(Op.ALLREDUCE, "allreduce")
    yield Action(Op.UPDATE, "optimizer")
    replicas = workload.ranks if workload.mode in ("ddp", "fsdp") else 1
    work = batches * batch * (seq or 1) * replicas
    yield Action(Op.END_STEP, "optimizer", work=work)
