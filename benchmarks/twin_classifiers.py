"""The classifiers on the twin's extended campaign, on another simulated rig, and on a real one.

    python -m benchmarks.twin_classifiers EXTENDED_CORPUS [PART...]

The corpus is from `tracecap simulate --campaign extended`. MiniRocket needs `pip install sktime`.
"""

import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import tracecap
from benchmarks import rivals
from benchmarks.timing import data_dir, print_table
from tracecap.classifiers.adaptation import adapt, adaptation_curve
from tracecap.classifiers.evaluation import evaluate
from tracecap.classifiers.examples import example_of
from tracecap.classifiers.fitting import fit_model
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.datasets.splits import repeated_folds
from tracecap.features.windows import read_waveform
from tracecap.parallel import Workers
from tracecap.twin import load_twin_rig, simulate_trace
from tracecap.workloads import memory_needed_bytes, select


def simulated(rig_name, captures, options):
    """The extended campaign's workloads that fit the rig's GPU, as examples."""
    rig = load_twin_rig(rig_name)
    fitting = [
        w for w in select(["paper", "extended"]) if memory_needed_bytes(w) < rig.gpu.memory_gb * 1e9
    ]
    recipe = options.recipe([simulate_trace(fitting[0], rig)])
    traces = (simulate_trace(w, rig, seed) for seed, w in enumerate(fitting * captures))
    return [example_of(trace, recipe.analysis) for trace in traces], recipe


def trees(corpus):
    results = {
        name: evaluate(*FitOptions(name).prepare([corpus], Workers()), "family", Workers())
        for name in ("paper", "ensemble")
    }
    scores = {name: rivals.Scores(result.group_matrices) for name, result in results.items()}
    print_table(
        ["", *rivals.HEADER], ([n, *each.row(scores["paper"])] for n, each in scores.items())
    )
    summary, outcomes = results["ensemble"].summary(), results["ensemble"].outcomes
    print(summary["abstention"], summary["conformal"], sep="\n")
    wrong = (each for each in outcomes if each.decision.top != each.example.label)
    print(Counter((o.example.meta.workload, o.decision.top, o.decision.label) for o in wrong))


def as_envelopes(corpus, examples):
    for ref, example in zip(find_traces([corpus]), examples, strict=True):
        envelope = read_waveform(ref.open(), 0, ref.duration_s, ref.rate_hz).envelope
        values = np.float32(envelope / envelope.mean())[None]
        yield replace(example, windows=replace(example.windows, values=values))


def others(corpus):
    """On the first of the four deals of folds that `trees` uses."""
    examples, recipe = FitOptions("paper").prepare([corpus], Workers())
    families = [each.meta.family for each in examples]
    folds = repeated_folds([each.meta for each in examples], families, seed=0)[0], families
    envelopes = list(as_envelopes(corpus, examples))
    scores = {
        "paper": rivals.cross_validate(examples, recipe, *folds, rivals.bare(recipe)),
        "MiniRocket": rivals.cross_validate(envelopes, recipe, *folds, rivals.minirocket),
    }
    examples, recipe = FitOptions("network").prepare([corpus], Workers())
    started_s = time.process_time()
    scores["network"] = rivals.cross_validate(examples, recipe, *folds, rivals.bare(recipe))
    print(f"one fit of the network: {(time.process_time() - started_s) / 5:.0f} CPU s")
    print_table(
        ["", *rivals.HEADER], ([n, *each.row(scores["paper"])] for n, each in scores.items())
    )


def new_rig(corpus):
    model = fit_model(*FitOptions().prepare([corpus], Workers()))
    examples, _ = simulated("twin-a100", 3, FitOptions())
    curve = adaptation_curve(model, examples, Workers())
    print_table(
        ["captures per class", *rivals.HEADER[:4]],
        ([point.captures_per_class, *point.figures.values()] for point in curve),
    )

    shuffled = [examples[at] for at in np.random.default_rng(0).permutation(len(examples))]
    few = [
        each
        for label in model.info.classes
        for each in [e for e in shuffled if e.label == label][:8]
    ]
    rest = [each for each in examples if each.digest not in {taken.digest for taken in few}]
    for name, fitted in (("before", model), ("after 8 per class", adapt(model, few))):
        answers = [(fitted.decide(each.windows, each.meta).label, each.label) for each in rest]
        print(
            name,
            Counter("unknown" if said == "unknown" else said == true for said, true in answers),
        )


def real_decoding(_):
    """Twin-trained models of the RTX 4090 recordings' rate and sensor type."""
    rows = []
    for name in ("paper", "ensemble"):
        model = fit_model(*simulated("twin-h200-hall", 4, FitOptions(name)))
        for path in sorted((data_dir() / "probe").glob("rtx4090_decode_*")):
            result = tracecap.classify(tracecap.read(path, rate_hz=2350)[0], model)
            windows = dict(Counter(each.top for each in result.window_decisions))
            rows.append(
                [name, path.name, result.decision.top, *result.probabilities.values(), windows]
            )
    print_table(["classifier", "file", "top", "training", "inference", "non-AI", "windows"], rows)


PARTS = {each.__name__: each for each in (trees, others, new_rig, real_decoding)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
