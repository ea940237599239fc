"""The paper's protocol on the twin's 930 traces, with its decimation study carried down to 10 Hz.

    python -m benchmarks.twin_protocol CORPUS    # from `tracecap simulate --campaign paper`

An AC probe passes little below 34 Hz, so the last rows watch the same workloads through the twin's
DC meter and its NVML, which keep the power level.
"""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.timing import print_table
from tracecap.campaigns import load_campaign
from tracecap.classifiers import metrics
from tracecap.classifiers.examples import classes_of, example_of, pooled, stack
from tracecap.classifiers.fitting import fit_predictor
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.splits import repeated_folds
from tracecap.twin import load_twin_rig, simulate_trace

DECIMATED_HZ = (9_765_625 / 256, 10e3, 2e3, 500, 100, 10)
LEVEL_SENSORS = (("meter", 100), ("meter", 10), ("nvml", 10))


def scores(examples, recipe, splits=1, seeds=1):
    """Five folds grouped by family, pooled over the splits and the forests' seeds."""
    metas = [example.meta for example in examples]
    true, found = [], []
    for folds in repeated_folds(metas, [meta.family for meta in metas], 0, splits):
        for fold in folds:
            train, test = ([examples[at] for at in part] for part in (fold.train, fold.test))
            for seed in range(seeds):
                forest = fit_predictor(train, replace(recipe, seed=seed), {})
                shares = pooled(forest.probabilities(stack(test)[0]), test, recipe.analysis)
                found += [classes_of(train)[code] for code in shares.argmax(axis=1)]
                true += [example.label for example in test]
    matrix = metrics.confusion(metrics.codes_of(true), metrics.codes_of(found))
    return [len(examples), f"{splits} x {seeds}", *metrics.headlines(matrix).values()]


def main(corpus):
    rows = []
    for rate_hz in (None, *DECIMATED_HZ):
        examples, recipe = FitOptions("paper", rate_hz).prepare([Path(corpus)])
        figures = scores(examples, recipe, *((1, 1) if rate_hz else (4, 2)))
        rows.append(["probe", f"{recipe.analysis.rate_hz:,.0f}", *figures])
    rig = load_twin_rig("twin-h200")
    for sensor, rate_hz in LEVEL_SENSORS:
        traces = [
            simulate_trace(each.workload, rig, each.index, each.duration_s, rate_hz, sensor)
            for each in load_campaign("paper").plan()
        ]
        recipe = FitOptions("paper").recipe(traces)
        examples = [example_of(trace, recipe.analysis) for trace in traces]
        rows.append([sensor, rate_hz, *scores([e for e in examples if len(e.windows)], recipe)])
    figures = ["Accuracy", "Macro-F1", "Training recall", "False positives"]
    print_table(["Sensor", "Rate, Hz", "Traces", "Splits x seeds", *figures], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
