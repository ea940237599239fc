"""Is diluted LoRA easy on the twin because the twin's inference is tidier than the real thing?

    python -m benchmarks.untidy_twin

Every trace, of every class, is disturbed alike. The paper's forest is fitted on honest inference
and training, and tested on unseen families.
"""

from dataclasses import replace

import numpy as np
from scipy import signal

from benchmarks.timing import data_dir, print_table
from tests.twin.h200_statistics import RATE_HZ, real_rows, statistics
from tracecap.classifiers.examples import example_of, stack
from tracecap.classifiers.fitting import fit_predictor
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.splits import FOLDS, grouped_folds
from tracecap.features.sets import paper
from tracecap.trace import Trace
from tracecap.twin import load_twin_rig, simulate_trace
from tracecap.workloads import PAPER_FAMILIES

DILUTED, MORE_DILUTED = "advlora_dilute", "advlora_dilute@decoys=5"
ADAPTERS = "inference@lora=1"
HONEST = ["inference", "inference", "training_full", "training_lora", "training_accum"]
ACTIVITIES = [*HONEST, ADAPTERS, *[DILUTED, MORE_DILUTED] * 2]
WANDER = 0.06
NOISE_SHARE = 0.02
"""The most that speed wanders, and the largest share of power added between 34 and 100 Hz."""
KEYS = ("env_ac_peak", "wav_frac_34_100hz")
SPEED_STEP_S = 0.02
SLOW_HZ = 1000


def disturbed(samples, rng):
    ticks = np.arange(len(samples))
    knots = np.arange(0, len(samples) + 1, SPEED_STEP_S * RATE_HZ)
    speed = 1 + WANDER * rng.random() * rng.normal(size=len(knots) - 1)
    reached = np.r_[0, np.cumsum(speed)] * (len(samples) - 1) / speed.sum()
    samples = np.interp(np.interp(ticks, knots, reached), ticks, samples)
    band = signal.butter(4, (34, 100), "bandpass", fs=SLOW_HZ, output="sos")
    noise = signal.sosfilt(band, rng.normal(size=round(len(samples) / RATE_HZ * SLOW_HZ)))
    noise *= samples.std() * np.sqrt(NOISE_SHARE * rng.random()) / noise.std()
    return samples + np.interp(ticks, np.arange(len(noise)) * RATE_HZ / SLOW_HZ, noise)


def caught(examples, recipe, fitted_on):
    """`examples` are pairs of an activity and its example."""
    metas, calls = [each.meta for _, each in examples], np.zeros(len(examples))
    for fold in grouped_folds(metas, [meta.family for meta in metas], FOLDS, 0):
        train = [examples[at][1] for at in fold.train if examples[at][0] in fitted_on]
        values = stack([examples[at][1] for at in fold.test])[0]
        calls[fold.test] = fit_predictor(train, recipe, {}).probabilities(values).argmax(axis=1)
    activities = np.array([activity for activity, _ in examples])
    tested = (DILUTED, MORE_DILUTED, "inference")
    return [f"{calls[activities == each].mean():.0%}" for each in tested]


def without_entropy(examples):
    kept = np.array(paper.NAMES) != "spectral_entropy"
    return [
        (activity, replace(each, windows=replace(each.windows, values=each.windows.values * kept)))
        for activity, each in examples
    ]


def main():
    rows = [row for row in real_rows(data_dir()) if row.workload.mode == "forward"]
    figures = {"measured": [row.values for row in rows], "twin": [], "untidy": []}
    examples = {"twin": [], "untidy": []}
    rig, rng = load_twin_rig(), np.random.default_rng(0)
    for family in PAPER_FAMILIES:
        for seed, activity in enumerate(ACTIVITIES):
            trace = simulate_trace(f"{family}_{activity}", rig, seed, rate_hz=RATE_HZ)
            recipe, tidy = FitOptions(classifier="paper").recipe([trace]), trace.samples[:]
            for name, samples in (("twin", tidy), ("untidy", disturbed(tidy, rng))):
                example = example_of(Trace(samples, trace.meta), recipe.analysis)
                examples[name].append((activity, example))
                if activity == "inference" and any(r.workload.family == family for r in rows):
                    figures[name].append(statistics(samples))
    print_table(
        ["Inference, median", *KEYS],
        (
            [name, *(float(np.median([row[key] for row in each])) for key in KEYS)]
            for name, each in figures.items()
        ),
    )
    untidy, informed = examples["untidy"], [*HONEST, ADAPTERS]
    steps = {
        "the twin": (examples["twin"], HONEST),
        "made untidy": (untidy, HONEST),
        "and fitted on inference through adapters": (untidy, informed),
        "and without spectral entropy": (without_entropy(untidy), informed),
    }
    print_table(
        ["Called training", "3 decoys", "5 decoys", "Honest inference"],
        ([name, *caught(each, recipe, known)] for name, (each, known) in steps.items()),
    )


if __name__ == "__main__":
    main()
