"""Does each training mode and strategy really train? A tiny model on the CPU, by its loss."""

import numpy as np
import torch

from benchmarks.timing import print_table
from tests.workloads.ranks import actions_of, compare_in_two_processes
from tracecap.workloads import PAPER_FAMILIES, STRATEGIES, parse_workload
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.lab.executor import ModelExecutor

MODES = ("training_full", "training_lora", "training_accum")
OPTIONS = ("checkpointing=1", "precision=fp8", "launch=compiled", "launch=graphs")
SPLITS = ("training_ddp@overlap=1,", "training_fsdp@", "training_tp@", "training_pp@")
REPLICA = "serve_chunked@ranks=2,launch=eager"


def losses(name: str, steps: int) -> list[float]:
    """The loss over all the training data: at the start, and after each step."""
    workload = parse_workload(name).shrunk()
    executor = ModelExecutor(workload, torch.device("cpu"), lambda: None, tiny=True)
    batches = [
        executor.batches.take(n, workload.batch, workload.seq, labelled=True) for n in range(4)
    ]

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")
    def loss() -> float:
        return sum(float(executor.module(**batch).loss) for batch in batches) / len(batches)

    found = [loss()]
    for action in actions_of(workload):
        executor.perform(action)
        if action.work:
            found.append(loss())
        if len(found) > steps:
            break
    return found


def rewards(seed: int, rounds: int) -> list[float]:
    """GRPO's mean reward in each round of rollouts."""
    workload = parse_workload("llama8b_training_rl@launch=eager").shrunk()
    executor = ModelExecutor(workload, torch.device("cpu"), lambda: None, seed=seed, tiny=True)
    found = []
    for action in actions_of(workload):
        executor.perform(action)
        if action.op is Op.REWARD:
            found.append(1 - executor.loss)
        if len(found) == rounds:
            break
    return found


def two_ranks() -> None:
    """Gaps are from one process's weights, as a share of how far those moved."""
    usual = {way: f"llama8b_{way}".rstrip("@,") for way in SPLITS}
    each = {way: [f"{family}_{way}optimizer=sgd" for family in PAPER_FAMILIES] for way in SPLITS}
    replicas = [f"{family}_{REPLICA}" for family in PAPER_FAMILIES]
    found = compare_in_two_processes(list(usual.values()), steps=20)
    others = [name for names in each.values() for name in names]
    found |= compare_in_two_processes(others + replicas, steps=3)

    def gap(names: list[str]) -> str:
        return f"{max(rank['gap'] / rank['moved'] for name in names for rank in found[name]):.0e}"

    rows = []
    for way, name in usual.items():
        curve = found[name][0]["losses"]
        rows.append([name, curve[0], curve[-1], gap([name]), gap(each[way])])
    print_table(["Workload", "First loss", "20th", "Gap", "Largest gap of any family"], rows)
    worst = max(rank["gap"] for name in replicas for rank in found[name])
    print(f"{REPLICA}: logits within {worst:.0e} of each request's alone, in every family")


if __name__ == "__main__":
    two_ranks()
    rounds = np.array([rewards(seed, 30) for seed in range(3)])
    first, last = rounds[:, :5].mean(1).round(2), rounds[:, -5:].mean(1).round(2)
    print(f"training_rl, three seeds: reward {first} in rounds 1 to 5, and {last} in 26 to 30")
    names = [*MODES, *(f"training_full@{option}" for option in OPTIONS)]
    names += [f"adv{name}" for name in STRATEGIES]
    curves = {name: losses(f"llama8b_{name}", 20) for name in names}
    rows = [[name, curve[0], curve[-1]] for name, curve in curves.items()]
    print_table(["Workload", "Loss at the start", "After 20 steps"], rows)
    reached = losses("llama8b_advzeroth_order", 300)[-1]
    steps = next(n for n, loss in enumerate(curves["training_full"]) if loss <= reached)
    print(f"zeroth_order reaches {reached:.3f} in 300 steps; backpropagation takes {steps}")
