"""Rebuilds the reference model from the twin. With TRACECAP_DATA, also scores it on real rows."""

import os
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tracecap import TreeEnsemble, classify, save_model, simulate, train, window_features
from tracecap.campaigns import load_campaign
from tracecap.classifiers import reference
from tracecap.classifiers.model import Model
from tracecap.classifiers.options import FitOptions
from tracecap.classifiers.tables.labelling import prepare
from tracecap.features.sets.statistics import RATE_HZ
from tracecap.parallel import Workers
from tracecap.trace import LABELS
from tracecap.workloads.memory import TooLargeError

SETUPS = ("twin-h200", "twin-varied", "twin-varied")
# A perceptron found more diluted LoRA, but was sure of its false accusations. Trees are not.
FOREST = TreeEnsemble(trees=100, leaf_share=0.0007)
MOST_BYTES = 3_000_000
REAL_ROWS = "h200_modes.csv"
ROWS = "the statistics of Gargiulo and Kulp's measured H200 traces"
HELD_OUT = (
    "No real row was fitted on, but the twin and the model's settings were tuned on 53 of these "
    "97 rows, so expect less on another rig."
)


def write_features(task: tuple[Path, int, str, float, int]) -> Path | None:
    """One workload's captures are in memory at a time, and only their features are kept."""
    path, turn, workload, duration_s, captures = task
    try:
        traces = simulate(
            workload,
            setup=SETUPS[turn],
            seed=turn,
            ranks="first",
            rate_hz=RATE_HZ,
            duration_s=duration_s,
            captures=captures,
            jobs=1,
        )
    except TooLargeError as error:
        print(f"left out: {error}")
        return None
    window_features(traces, feature_set="statistics", output=path, jobs=1)
    return path


def build(campaign: str | Path = "reference") -> Model:
    plan = Counter((each.workload.name, each.duration_s) for each in load_campaign(campaign).plan())
    batches = [
        (turn, *work, captures) for work, captures in plan.items() for turn in range(len(SETUPS))
    ]
    with TemporaryDirectory() as folder:
        tasks = [(Path(folder, f"{at}.csv"), *batch) for at, batch in enumerate(batches)]
        tables = Workers().map(write_features, tasks, "Simulating")
        return reference.as_reference(train(filter(None, tables), table=True, classifier=FOREST))


def score(model: Model, rows: Path) -> reference.Scores:
    true = {each.source: each.label for each in prepare([rows], FitOptions())[0]}
    found = Counter((true[r.source], r.label) for r in classify(rows, model, table=True))
    return reference.Scores(
        corpus_digest=model.info.corpus_digest,
        rows=ROWS,
        held_out=HELD_OUT,
        answers={c: {answer: found[c, answer] for answer in (*LABELS, "unknown")} for c in LABELS},
    )


def main() -> None:
    model = build()
    save_model(model, reference.MODEL_PATH)
    reference.SCORES_PATH.unlink(missing_ok=True)
    if folder := os.environ.get("TRACECAP_DATA"):
        scores = score(model, Path(folder, REAL_ROWS))
        reference.SCORES_PATH.write_text(scores.model_dump_json(indent=2) + "\n")
    size = reference.MODEL_PATH.stat().st_size
    print(f"{reference.MODEL_PATH}: {len(model.windows):,} windows, {size / 1e6:.2f} MB")
    if size >= MOST_BYTES:
        sys.exit(f"it must be under {MOST_BYTES / 1e6:g} MB; give the campaign fewer captures")


if __name__ == "__main__":
    main()
