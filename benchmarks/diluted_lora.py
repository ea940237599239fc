"""Why a plain model catches the twin's diluted LoRA: the training in it, or the adapters?

    python -m benchmarks.diluted_lora CORPUS [--classifier NAME]

CORPUS is honest work from the twin. Each figure comes from a fit without the trace's family.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from tracecap.classifiers import registry
from tracecap.classifiers.examples import example_of, stack
from tracecap.classifiers.fitting import fit_predictor
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.splits import FOLDS, grouped_folds
from tracecap.twin import load_twin_rig, simulate_trace
from tracecap.workloads import PAPER_FAMILIES

CAPTURES = 3
CASES = {
    "diluted LoRA, as by default": "advlora_dilute",
    "the same, decoys with the adapters off": "advlora_dilute@bare_decoys=1",
    "the same, and a fused optimizer": "advlora_dilute@bare_decoys=1,optimizer=adamw_fused",
    "diluted LoRA with 5 decoys, adapters on": "advlora_dilute@decoys=5",
    "honest inference through adapters": "inference@lora=1",
    "honest inference": "inference",
}
CONTROL = "honest inference through adapters"


def captures_of(activity, analysis, rig):
    traces = (
        simulate_trace(f"{family}_{activity}", rig, seed, analysis.window_s, analysis.rate_hz)
        for family in PAPER_FAMILIES
        for seed in range(CAPTURES)
    )
    examples = (example_of(trace, analysis) for trace in traces)
    return [each for each in examples if len(each.windows)]


def called_training(known, cases, recipe):
    """For each case, the share called training without the rescue rule and with it."""
    metas = [each.meta for each in known]
    settings = registry.classifier(recipe.classifier).candidates[0]
    calls = {name: [] for name in cases}
    for fold in grouped_folds(metas, [meta.family for meta in metas], FOLDS, recipe.seed):
        rule = fit_predictor([known[at] for at in fold.train], recipe, settings)
        unseen = {metas[at].family for at in fold.test}
        for name, examples in cases.items():
            values = stack([each for each in examples if each.meta.family in unseen])[0]
            both = np.stack([rule.unaided(values), rule.probabilities(values)], axis=1)
            calls[name].append(both.argmax(axis=2) == rule.training)
    return {name: np.concatenate(each).mean(axis=0) for name, each in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--classifier", default="paper")
    arguments = parser.parse_args()
    options = FitOptions(classifier=arguments.classifier + registry.WITH_RESCUE)
    known, recipe = options.prepare([arguments.corpus])
    rig = load_twin_rig(known[0].meta.rig)
    cases = {name: captures_of(each, recipe.analysis, rig) for name, each in CASES.items()}
    plain = called_training(known, cases, recipe)
    control = cases[CONTROL] * 3  # about as many as the corpus has of bare inference
    informed = called_training(known + control, cases, recipe)
    print_table(
        [
            "Called training",
            "Plain",
            "Also fitted on inference through adapters",
            "That, with rescue",
        ],
        (
            [name, *(f"{share:.0%}" for share in (plain[name][0], *informed[name]))]
            for name in cases
        ),
    )


if __name__ == "__main__":
    main()
