"""The default classifier on every honest workload: unseen families, unseen modes, real kernels."""

import argparse
from collections import Counter

import numpy as np
from joblib import Parallel, delayed

import tracecap
from benchmarks.timing import data_dir, print_table
from tracecap.classifiers.evaluation import evaluate
from tracecap.classifiers.examples import example_of
from tracecap.classifiers.fitting import fit_model
from tracecap.classifiers.options import FitOptions
from tracecap.parallel import Workers
from tracecap.workloads import FAMILIES, catalogue, select

PROFILED = {
    "a100_fused_adam_training": "training",
    "v100_resnet50_training": "training",
    "h100_qwen1.5-0.5b_forward": "inference",
    "h100_timesformer_forward": "inference",
}
WAYS = ("overlap", "fsdp", "tp", "pp", "checkpointing", "fp8", "compiled", "graphs")


def examples_of(workload, analysis, captures, seed):
    """One rank of each capture, in turn, so that a job on four GPUs doesn't count four times."""
    traces = tracecap.simulate(workload.name, captures=captures, seed=seed, jobs=1)
    ranks = len(traces) // captures
    return [example_of(traces[at * ranks + at % ranks], analysis) for at in range(captures)]


def new_modes():
    """The names of the workloads that are held out together."""
    modern = [each for each in catalogue("modern") if each not in catalogue("extended")]
    modes = {
        way: [each for each in modern if way in each.variant.split("+")]
        for way in (*WAYS, "serve_chunked", "rl")
    }
    for each in modern:
        if each.mode == "non_ai" or FAMILIES[each.family].images:
            modes.setdefault(kind_of(each), []).append(each)
    return {mode: {each.name for each in members} for mode, members in modes.items()}


def kind_of(workload):
    if workload.mode == "non_ai":
        return "scientific codes"
    if workload.family in ("ddpm256", "sd15", "sdxl", "ditxl"):
        return "diffusion"
    return "vision transformers" if workload.family in ("vitb16", "dinov2l", "swinb") else "CNNs"


def print_families(examples, recipe):
    result = evaluate(examples, recipe, "family", Workers())
    summary = result.summary()
    print({key: summary[key] for key in ("traces", "accuracy", "macro_f1", "recall", "abstention")})
    wrong = (each for each in result.outcomes if each.decision.top != each.example.label)
    print(Counter((each.example.meta.workload, each.decision.top) for each in wrong), end="\n\n")


def print_modes(examples, recipe):
    table = []
    for mode, names in new_modes().items():
        model = fit_model([e for e in examples if e.meta.workload not in names], recipe, Workers())
        tested = [each for each in examples if each.meta.workload in names]
        decisions = [model.decide(each.windows, each.meta) for each in tested]
        true = np.array([each.label for each in tested])
        top, said = np.array([(each.top, each.label) for each in decisions]).T
        right = [(top == true)[true == label] for label in ("training", "inference", "non_ai")]
        cells = [f"{each.sum()} of {len(each)}" if len(each) else "" for each in right]
        unknown = said == "unknown"
        table.append([mode, *cells, unknown.sum(), (~unknown & (said != true)).sum()])
    print_table(["Held out", "Training", "Inference", "Non-AI", "Unknown", "Wrong answers"], table)


def print_profiled(model, seed):
    table = []
    for name, label in PROFILED.items():
        path = data_dir() / "kernel_timelines" / f"{name}.json.gz"
        (trace,) = tracecap.simulate(timeline=path, seed=seed)
        results = [tracecap.classify(trace, each) for each in (model, None)]
        table.append([name, label, *(f"{r.decision.top} ({r.label})" for r in results)])
    print_table(["Profiler trace", "Is", "Top class (answer)", "By the reference model"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    recipe = FitOptions().recipe(tracecap.simulate("other_idle"))
    made = Parallel(-1)(
        delayed(examples_of)(each, recipe.analysis, options.captures, options.seed)
        for each in select(["paper", "extended", "modern"])
    )
    every = [example for each in made for example in each]
    examples = [each for each in every if len(each.windows)]
    print("Rollouts alone, and so left out:", len(every) - len(examples))
    print_families(examples, recipe)
    print_modes(examples, recipe)
    print_profiled(fit_model(examples, recipe, Workers()), options.seed)


if __name__ == "__main__":
    main()
