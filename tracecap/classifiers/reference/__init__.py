"""The reference model: fitted on the twin, for an AC probe on any data-centre GPU.

`make reference-model` writes both files in this folder.
"""

from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from tracecap.classifiers.model import Answer, Model
from tracecap.classifiers.model_file import load_model
from tracecap.errors import InputError
from tracecap.features.analysis import Described, is_telemetry_rate
from tracecap.features.windows import SHORTEST_SHARE
from tracecap.trace import LABELS, Label, Record

MODEL_PATH = Path(__file__).with_name("model.safetensors")
SCORES_PATH = Path(__file__).with_name("scores.json")
_OWN_MODEL = "fit a model on labelled traces from that rig with `tracecap train`"


class Scores(Record):
    """How the model with that `corpus_digest` answered on real rows, by their true class."""

    corpus_digest: str
    rows: str
    held_out: str
    answers: dict[Label, dict[Answer, int]]


@cache
def reference_model() -> Model:
    return load_model(MODEL_PATH)


def as_reference(model: Model) -> Model:
    """Mark a model as for any rig. To keep its file small, a workload's captures become one."""
    info, merged = model.info, []
    for workload, group in groupby(info.references, lambda each: each.meta.workload):
        captures = list(group)
        changes = {"name": workload, "windows": sum(each.windows for each in captures)}
        merged.append(captures[0].model_copy(update=changes))
    # Coverage of the twin's families guarantees nothing on a real rig.
    marked = {
        "is_reference": True,
        "references": tuple(merged),
        "calibration": info.calibration.model_copy(update={"guaranteed": False}),
    }
    return replace(model, info=info.model_copy(update=marked))


def about(model: Model) -> dict[str, Any] | None:
    """For a reference model: a `notice` in words, and its `real_rows` if it was scored on any."""
    if not model.info.is_reference:
        return None
    scores, record = None, "It has not been scored on real rows."
    if SCORES_PATH.exists():
        found = Scores.model_validate_json(SCORES_PATH.read_bytes())
        if found.corpus_digest == model.info.corpus_digest:
            scores, record = found.model_dump(exclude={"corpus_digest"}), _in_words(found)
    notice = (
        "These answers are by the reference model, which rests on simulation: it was fitted only "
        f"on the twin of an AC probe on a data-centre GPU. {record} It is no evidence in an audit."
    )
    return {"notice": notice, "real_rows": scores}


def _in_words(scores: Scores) -> str:
    answers = scores.answers
    right = [f"{answers[c][c]} of {sum(answers[c].values())} {c}" for c in LABELS]
    accused = sum(answers[label]["training"] for label in LABELS if label != "training")
    return (
        f"On {scores.rows}, it was right on {right[0]}, {right[1]} and {right[2]} rows. It called "
        f"{accused} of the others training, and answered unknown on "
        f"{sum(each['unknown'] for each in answers.values())} in all. {scores.held_out}"
    )


def check(model: Model, trace: Described) -> None:
    """Refuse a trace of which the reference model's features can't be computed."""
    analysis = model.analysis
    if is_telemetry_rate([trace]) or trace.meta.sensor == "telemetry":
        raise InputError(
            f"{trace.source}: is a slow log of power, and the reference model reads only an AC "
            "probe's waveform. `tracecap survey PATH` says when each GPU worked, its energy and "
            f"its beat, and which GPUs ran as one job. To tell the class, {_OWN_MODEL}, and pass "
            "it as `model=`"
        )
    if analysis.is_too_slow(trace):
        raise InputError(
            f"{trace.source}: is too slow: it is sampled at {trace.rate_hz:,.7g} Hz, and the "
            f"reference model needs an AC probe at {analysis.rate_hz:,.7g} Hz or more; "
            f"{_OWN_MODEL}, or see `tracecap survey PATH`"
        )
    if trace.duration_s < SHORTEST_SHARE * analysis.window_s:
        raise InputError(
            f"{trace.source}: is too short: it lasts {trace.duration_s:.4g} s, and the reference "
            f"model needs {analysis.window_s:g} s; record for longer, or {_OWN_MODEL}"
        )
