"""The twin beside 45 real H200 captures: does it predict them, and can it teach a classifier?"""

import argparse
from functools import cache

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier

from benchmarks.timing import data_dir, print_table
from tests.twin.h200_statistics import real_rows, twin_statistics
from tracecap.twin import load_twin_rig
from tracecap.workloads import catalogue

SEEDS = range(100, 105)
COMPARED = {"wav_spec_centroid_hz": "Centroid, Hz", "env_cv": "Envelope CV"}


def predictions(rows, twins, column):
    """Real values, and the twin's medians over its captures."""
    real = np.array([row.values[column] for row in rows])
    twin = np.array([np.median([each[column] for each in twins[row.workload]]) for row in rows])
    return real, twin


def print_rows(rows, twins):
    columns = [predictions(rows, twins, column) for column in COMPARED]
    (real_hz, twin_hz), (real_cv, twin_cv) = columns
    halves = ["tuning" if row.tuned_on else "held out" for row in rows]
    cells = zip(rows, halves, real_hz, twin_hz, real_cv, twin_cv, strict=True)
    print_table(
        ["Workload", "Half", "Centroid, real", "Twin", "CV, real", "Twin"],
        [[row.workload, half, f"{a:.0f}", f"{b:.0f}", c, d] for row, half, a, b, c, d in cells],
    )


def print_errors(groups, twins):
    """Mean absolute errors. No constant does better than the held-out rows' own median."""
    table = []
    for group, rows in groups.items():
        tuned = np.array([row.tuned_on for row in rows])
        for column, title in COMPARED.items():
            real, twin = predictions(rows, twins, column)
            known = np.isfinite(real)
            tuning, held_out = real[known & tuned], real[known & ~tuned]
            guesses = (twin[known & ~tuned], tuning.mean(), np.median(tuning), np.median(held_out))
            errors = [f"{np.abs(guess - held_out).mean():.3g}" for guess in guesses]
            ranks = [spearmanr(real[each], twin[each])[0] for each in (known, known & ~tuned)]
            table.append([group, title, len(held_out), *errors, *ranks])
    constants = ["Tuning mean", "Tuning median", "Best constant"]
    ranks = ["Rank correlation, all", "Held out only"]
    print_table(["Rows", "Statistic", "Held out", "Twin's error", *constants, *ranks], table)


def print_transfer(rows, twins):
    """A forest fitted on the twin's statistics alone labels the real rows.

    A row with blanks goes to a forest fitted on the columns that it has.
    """
    pairs = [(workload, each) for workload in catalogue("paper") for each in twins[workload]]

    @cache
    def forest_on(columns):
        forest = RandomForestClassifier(300, class_weight="balanced", random_state=0)
        features = [[values[column] for column in columns] for _, values in pairs]
        return forest.fit(features, [workload.label for workload, _ in pairs])

    labels = {}
    for workload, values, _ in rows:
        known = {column: value for column, value in values.items() if np.isfinite(value)}
        labels[workload] = forest_on(tuple(known)).predict([list(known.values())])[0]
        if labels[workload] != workload.label:
            print(f"{workload} was called {labels[workload]}")
    table = []
    for name, chosen in {"All": rows, "Held out": [r for r in rows if not r.tuned_on]}.items():
        found = np.array([labels[row.workload] for row in chosen])
        true = np.array([row.workload.label for row in chosen])
        hits = [(found == "non_ai") == (true == "non_ai")]
        hits += [found[true == label] == label for label in ("training", "inference")]
        table.append([name, *(f"{each.sum()} of {len(each)}" for each in hits)])
    print_table(["Real rows", "AI or not", "Training recall", "Inference recall"], table)


def plot(groups, twins, path):
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    figure.suptitle("The twin (simulated) against real H200 captures (measured)")
    for axes, (column, title) in zip(figure.subplots(1, 2), COMPARED.items(), strict=True):
        for (group, rows), colour in zip(groups.items(), ("#0072b2", "#d55e00"), strict=True):
            for tuned_on, half, fill in ((True, "tuning", "none"), (False, "held out", colour)):
                chosen = [row for row in rows if row.tuned_on == tuned_on]
                points = predictions(chosen, twins, column)
                axes.loglog(*points, "o", color=colour, mfc=fill, ms=5, label=f"{group}, {half}")
        limits = [
            min(axes.get_xlim()[0], axes.get_ylim()[0]),
            max(*axes.get_xlim(), *axes.get_ylim()),
        ]
        axes.plot(limits, limits, color="grey", lw=0.8, zorder=0)
        axes.set(title=title, xlabel="Measured", ylabel="Twin", xlim=limits, ylim=limits)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="twin-realism.png")
    parser.add_argument("--plain-rms", action="store_true", help="keep each frame's mean")
    options = parser.parse_args()
    rig = load_twin_rig("twin-h200")
    rows = [row for row in real_rows(data_dir()) if not row.workload.strategy]
    twins = {
        workload: [twin_statistics(workload, rig, seed, not options.plain_rms) for seed in SEEDS]
        for workload in dict.fromkeys([*catalogue("paper"), *(row.workload for row in rows)])
    }
    groups = {
        "AI": [row for row in rows if row.workload.label != "non_ai"],
        "Non-AI": [row for row in rows if row.workload.label == "non_ai"],
    }
    print_rows(rows, twins)
    print_errors(groups, twins)
    print_transfer(rows, twins)
    plot(groups, twins, options.plot)


if __name__ == "__main__":
    main()
