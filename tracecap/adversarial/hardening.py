"""Fitting a model against evasion traces, and against searches for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracecap.adversarial.arena import Arena, check_match, rig_for
from tracecap.adversarial.honest import LOOKALIKE, lookalike_captures
from tracecap.adversarial.lookalikes import lookalikes
from tracecap.adversarial.search import Search, SearchOptions, search
from tracecap.classifiers.examples import Example, labelled, load_examples, require_classes
from tracecap.classifiers.fitting import Recipe, fit_model
from tracecap.classifiers.model import Model
from tracecap.classifiers.options import FitOptions, corpus_name
from tracecap.classifiers.registry import WITH_RESCUE, with_rescue
from tracecap.datasets.sources import TraceRef, find_traces
from tracecap.errors import InputError, warn
from tracecap.features.sets.registry import WITH_DIPS
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Trace
from tracecap.twin.bench import derived_seed

SUSPECT_BELOW = 0.8
"""A search's capture is fitted on if its probability of training was under this."""


@dataclass(frozen=True)
class Corpus:
    refs: list[TraceRef]
    examples: list[Example]
    recipe: Recipe
    lookalikes: list[Example]
    """Honest work that a hardened model is fitted on too. It is never tested."""


@dataclass(frozen=True)
class Stage:
    """A model, and the search that judged it. No model is fitted on its own judge's captures."""

    name: str
    model: Model
    search: Search


def prepare(
    corpus: Sequence[Path | Trace],
    fitting: FitOptions,
    rescue: bool | None,
    workers: Workers = IN_PROCESS,
    setup: str | None = None,
) -> Corpus:
    """With `rescue` None, the rule is added wherever the traces allow it."""
    refs = labelled(find_traces(corpus))
    if all(ref.meta.strategy for ref in refs):
        raise InputError(
            f"all {len(refs)} traces are evasions; name a corpus of honest work beside them, "
            "such as the extended campaign of `tracecap simulate`"
        )
    require_classes(refs, corpus_name(corpus))
    recipe = fitting.recipe(refs)
    base = recipe.classifier.removesuffix(WITH_RESCUE)
    if rescue is None:
        has_both = {"inference", "training"} <= {ref.meta.label for ref in refs}
        rescue = (has_both and not recipe.analysis.is_telemetry) or base != recipe.classifier
    recipe = without_rescue([], recipe)[1]
    if rescue:
        analysis = with_rescue(recipe.analysis)
        recipe = replace(recipe, analysis=analysis, classifier=base + WITH_RESCUE)
    examples = load_examples(refs, recipe.analysis, workers)
    _warn_of_other_benches(examples)
    honest = lookalikes(refs, recipe.analysis, recipe.seed, setup, workers)
    return Corpus(refs, examples, recipe, honest)


def is_evasion(example: Example) -> bool:
    return example.label == "training" and bool(example.meta.strategy)


def require_evasions(examples: Sequence[Example], otherwise: str) -> None:
    if not any(map(is_evasion, examples)):
        raise InputError(
            f"none of the {len(examples)} traces is training hidden by a strategy; make some "
            f"with `tracecap evade simulate` and name their folder too, or {otherwise}"
        )


def _warn_of_other_benches(examples: Sequence[Example]) -> None:
    honest = {each.meta.rig for each in examples if each.label != "training"}
    apart = {each.meta.rig for each in examples if is_evasion(each)} - honest
    if apart:
        warn(
            f"there are evasion traces from {', '.join(sorted(map(str, apart)))} but no honest "
            "ones, so a model may learn to accuse that rig; use one rig for both, or "
            "`tracecap evade derive`"
        )


def without_rescue(examples: Sequence[Example], recipe: Recipe) -> tuple[list[Example], Recipe]:
    """The same examples and recipe, less the rule and its features."""
    name = recipe.analysis.feature_set.removesuffix(WITH_DIPS)
    analysis = recipe.analysis.changed(feature_set=name, version=1)
    width = len(analysis.features.names)
    return [
        replace(each, windows=replace(each.windows, values=each.windows.values[:, :width].copy()))
        for each in examples
    ], replace(recipe, analysis=analysis, classifier=recipe.classifier.removesuffix(WITH_RESCUE))


def harden(corpus: Corpus, workers: Workers = IN_PROCESS) -> Model:
    require_evasions(corpus.examples, "let `rounds=` search for them")
    return fit_model(corpus.examples + corpus.lookalikes, corpus.recipe, workers)


def harden_in_rounds(
    corpus: Corpus,
    rounds: int,
    options: SearchOptions,
    setup: str | None = None,
    workers: Workers = IN_PROCESS,
) -> list[Stage]:
    """The plain model, the model fitted on the whole corpus, and one more for each round."""
    examples, recipe = corpus.examples, corpus.recipe
    if any(each.meta.origin == "measured" for each in examples):
        raise InputError(
            "`rounds=` fits on simulated evasions, and among measured traces a model would learn "
            "to tell the twin from the bench; leave it out, and capture the winners of "
            "`tracecap evade search` or make traces with `tracecap evade derive`"
        )
    rig = rig_for(sorted({each.meta.rig or "" for each in examples}), setup)
    stages: list[Stage] = []

    def judge(name: str, known: Sequence[Example], how: Recipe) -> None:
        arena = Arena(fit_model(known, how, workers), rig)
        check_match(arena)
        earlier = tuple(each.evasion for each in stages[-1].search.winners) if stages else ()
        fresh = replace(options, seed=derived_seed(options.seed, name), earlier=earlier)
        stages.append(Stage(name, arena.model, search(arena, fresh, workers)))

    honest = [each for each in examples if not is_evasion(each)]
    if any(each.label == "training" for each in honest):
        judge("plain", *without_rescue(honest, recipe))
    known = examples + corpus.lookalikes
    judge("hardened", known, recipe)
    for number in range(1, rounds + 1):
        known += _lessons(Arena(stages[-1].model, rig), stages[-1].search, workers)
        judge(f"round {number}", known, recipe)
    return stages


def _lessons(arena: Arena, found: Search, workers: Workers) -> list[Example]:
    """What got past the model, or nearly did, and honest work of the same shapes."""
    hidden = [
        capture
        for trial in found.tried + found.winners
        for capture in trial.captures
        if capture.decision.probabilities["training"] < SUSPECT_BELOW
    ]
    seed = derived_seed(found.options.seed, "lessons")
    honest = lookalike_captures(arena, found.options.families, len(hidden) // 2, seed, workers)
    return [each.example for each in hidden + honest + found.honest.get(LOOKALIKE, [])]
