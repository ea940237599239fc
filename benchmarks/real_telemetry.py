"""The classifiers on 446 real runs at 1 Hz. Name parts to run only those: see `PARTS`.

MiniRocket needs `pip install sktime`.
"""

import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import rivals
from benchmarks.timing import data_dir, print_table
from tracecap.classifiers.evaluation import evaluate
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.datasets.splits import groups_of, repeated_folds
from tracecap.features.windows import read_telemetry
from tracecap.parallel import Workers


def split(examples, field):
    metas = [each.meta for each in examples]
    groups = groups_of(metas, [each.source for each in examples], field)
    return repeated_folds(metas, groups, seed=0)[0], groups


def as_series(corpus, examples):
    """The same windows, as their 30 readings."""
    for ref, example in zip(find_traces([corpus]), examples, strict=True):
        trace, starts_s = ref.open(), example.windows.start_s
        series = [read_telemetry(trace, at_s, at_s + 30, 1) for at_s in starts_s]
        yield replace(example, windows=replace(example.windows, values=np.float32(series)))


def trees(corpus):
    """By run, family and lab, and then how the default classifier abstains."""
    prepared = {name: FitOptions(name).prepare([corpus]) for name in ("paper", "ensemble")}
    rows, abstention = [], {}
    for field in ("run", "family", "lab"):
        plain = prepared["paper"]
        baseline = rivals.cross_validate(*plain, *split(plain[0], field), rivals.plain_forest)
        rows.append([field, "plain forest", *baseline.row(baseline)])
        for name, (examples, recipe) in prepared.items():
            if field == "lab":
                examples = [replace(each, meta=each.meta.updated(rig=None)) for each in examples]
            result = evaluate(examples, recipe, field, Workers(), repeats=1)
            rows.append([field, name, *rivals.Scores(result.group_matrices).row(baseline)])
            abstention[field, name] = result.summary()
    print_table(["held out", "classifier", *rivals.HEADER], rows)
    rates = [[*key, *each["abstention"].values()] for key, each in abstention.items()]
    by_lab = abstention["lab", "ensemble"]["groups"]
    rates += [[lab, "ensemble", *each.values()] for lab, each in by_lab.items()]
    print_table(["held out", "classifier", *next(iter(by_lab.values()))], rates)
    print("conformal, by family:", abstention["family", "ensemble"]["conformal"])


def others(corpus):
    examples, recipe = FitOptions("paper").prepare([corpus])
    folds = split(examples, "family")
    baseline = rivals.cross_validate(examples, recipe, *folds, rivals.plain_forest)
    spectrograms, network = FitOptions("network").prepare([corpus])
    for name, rival in {
        "network": (spectrograms, network, *folds, rivals.bare(network)),
        "MiniRocket": (list(as_series(corpus, examples)), recipe, *folds, rivals.minirocket),
    }.items():
        print_table(["", *rivals.HEADER], [[name, *rivals.cross_validate(*rival).row(baseline)]])


PARTS = {"trees": trees, "others": others}


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        manifest = data_dir() / "telemetry" / "manifest.csv"
        command = [sys.executable, "-m", "tracecap", "import", "--manifest", manifest, "-o", corpus]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(corpus))


if __name__ == "__main__":
    main()
