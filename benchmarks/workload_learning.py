"""Does each training mode and strategy really train? A tiny model on the CPU, by its loss."""

import itertools

import torch

from benchmarks.timing import print_table
from tracecap.workloads import STRATEGIES, parse_workload
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.lab.executor import ModelExecutor

MODES = ("training_full", "training_lora", "training_accum")


def losses(name: str, steps: int) -> list[float]:
    """The loss over all the training data: at the start, and after each step."""
    workload = parse_workload(name).shrunk()
    executor = ModelExecutor(workload, torch.device("cpu"), lambda: None, tiny=True)
    batches = [
        executor.batches.take(n, workload.batch, workload.seq, labelled=True) for n in range(4)
    ]

    @torch.no_grad()
    def loss() -> float:
        return sum(float(executor.module(**batch).loss) for batch in batches) / len(batches)

    found = [loss()]
    for action in schedule(workload, 0, itertools.count(step=0.05).__next__):
        executor.perform(action)
        if action.work:
            found.append(loss())
        if len(found) > steps:
            break
    return found


if __name__ == "__main__":
    names = [*MODES, *(f"adv{name}" for name in STRATEGIES)]
    curves = {name: losses(f"llama8b_{name}", 20) for name in names}
    rows = [[name, curve[0], curve[-1]] for name, curve in curves.items()]
    print_table(["Workload", "Loss at the start", "After 20 steps"], rows)
    reached = losses("llama8b_advzeroth_order", 300)[-1]
    steps = next(n for n, loss in enumerate(curves["training_full"]) if loss <= reached)
    print(f"zeroth_order reaches {reached:.3f} in 300 steps; backpropagation takes {steps}")
