"""Running the benchmark, for detectors or for attacks on them."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from statistics import fmean

import numpy as np

from tracecap import __version__
from tracecap.adversarial.evasions import Evasion, cost, fits
from tracecap.adversarial.hardening import Corpus, is_evasion
from tracecap.adversarial.holdout import evaluate_strategies
from tracecap.benchmark import corpus
from tracecap.benchmark.corpus import Reduced
from tracecap.benchmark.definition import Definition, Form, sha256_of
from tracecap.benchmark.result import Attack, Detector, Digests, Result
from tracecap.benchmark.scoring import score
from tracecap.classifiers.examples import Example
from tracecap.classifiers.fitting import Recipe
from tracecap.classifiers.options import FitOptions
from tracecap.classifiers.registry import WITH_RESCUE, with_rescue
from tracecap.datasets.splits import FOLDS, grouped_folds, groups_of
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.features.sets.registry import WITH_DIPS
from tracecap.parallel import Workers
from tracecap.trace import Trace
from tracecap.twin import load_twin_rig
from tracecap.twin.bench import PHYSICS_VERSION

LIBRARIES = ("numpy", "scipy", "scikit-learn", "soxr", "torch")
_KNOWN, _ATTACK = "known", "attack"


def run(
    definition: Definition,
    form: Form,
    dataset: Sequence[Path],
    classifiers: Sequence[object],
    feature_set: object,
    attacks: Sequence[Evasion],
    workers: Workers,
) -> Result:
    """With no `dataset`, on the twin. With no `attacks`, on the definition's own evasions."""
    if dataset:
        sources = corpus.measured(definition, form, dataset)
    else:
        sources = corpus.simulated(definition, form, definition.kinds())
    first = sources[0]()[0]
    recipes = [_recipe(definition, each, feature_set, first) for each in classifiers]
    analyses = [recipe.analysis for recipe in recipes]
    made = [_attack(definition, form, each, analyses, workers) for each in attacks]
    traces = corpus.reduce(sources, analyses, workers)
    detectors: list[Detector] = []
    for at, recipe in enumerate(recipes):
        attacking = {attack.name: [each.examples[at] for each in own] for attack, own in made}
        examples = [each.examples[at] for each in traces]
        detectors += _detectors(recipe, examples, attacking, feature_set is not None, workers)
    folds = _folds([each.examples[0] for each in traces], definition.seed)
    return Result(
        benchmark=definition.name,
        version=definition.version,
        form=form,
        origin=first.meta.origin,
        rig=first.meta.rig or "",
        rate_hz=first.rate_hz,
        physics_version=None if dataset else PHYSICS_VERSION,
        traces=len(traces),
        folds=len(folds),
        digests=Digests(
            definition=definition.sha256(), corpus=_sha256(traces), folds=sha256_of(folds)
        ),
        software=_software(),
        detectors=detectors,
        attacks=[attack for attack, _ in made],
    )


def _recipe(definition: Definition, classifier: object, features: object, first: Trace) -> Recipe:
    """With the rescue rule where it can apply, since one fit then gives every variant."""
    window_s, seed = definition.duration_s, definition.seed
    options = FitOptions(classifier, window_s=window_s, seed=seed, feature_set=features)
    recipe = options.recipe([first])
    if recipe.analysis.is_telemetry:
        return recipe
    name = recipe.classifier.removesuffix(WITH_RESCUE) + WITH_RESCUE
    return replace(recipe, classifier=name, analysis=with_rescue(recipe.analysis))


def _attack(
    definition: Definition,
    form: Form,
    evasion: Evasion,
    analyses: Sequence[Analysis],
    workers: Workers,
) -> tuple[Attack, list[Reduced]]:
    rig, families = load_twin_rig(definition.rig), definition.families
    workloads = [each for each in map(evasion.on, families) if fits(each, rig)]
    if not workloads:
        raise InputError(f"{evasion.name} fits the {rig.gpu.name} in no family; make it smaller")
    sources = corpus.simulated(definition, form, dict.fromkeys(workloads, "evasion"))
    traces = corpus.reduce(sources, analyses, workers)
    if not traces:
        raise InputError(
            f"none of the {definition.duration_s:g} s captures of {evasion.name} holds any "
            "training; hide less"
        )
    if len(traces) < (planned := len(families) * definition.captures[form]):
        warn(
            f"{evasion.name} is scored on {len(traces)} of {planned} captures; "
            f"the rest hold no training, or don't fit the {rig.gpu.name}"
        )
    costs = [cost(each, rig) for each in workloads]
    return Attack(
        name=evasion.name,
        kind=evasion.kind,
        cost=fmean(costs),
        cost_range=(min(costs), max(costs)),
        caveat=evasion.caveat or None,
        families=len(workloads),
        traces=len(traces),
        sha256=_sha256(traces),
    ), traces


def _detectors(
    recipe: Recipe,
    examples: list[Example],
    attacks: dict[str, list[Example]],
    names_features: bool,
    workers: Workers,
) -> list[Detector]:
    names = [str(each.meta.strategy) if is_evasion(each) else "" for each in examples]
    if attacks:
        # Held out as one strategy, all attacks meet the same fits: on every known evasion, even
        # one that an attack is built from, and on no attack.
        examples = [_under(_KNOWN, each) if is_evasion(each) else each for each in examples]
        names = [""] * len(examples) + [name for name, own in attacks.items() for _ in own]
        examples += [_under(_ATTACK, each) for own in attacks.values() for each in own]
    tested = evaluate_strategies(Corpus([], examples, recipe, lookalikes=[]), workers)
    evasions = {
        name: (_ATTACK if attacks else name, np.array(names) == name)
        for name in dict.fromkeys(filter(None, names))
    }
    name = recipe.classifier.removesuffix(WITH_RESCUE)
    if names_features:
        name += f" on {recipe.analysis.feature_set.removesuffix(WITH_DIPS)}"
    return [score(tested, name, variant, evasions) for variant in tested.predicted]


def _under(strategy: str, example: Example) -> Example:
    return replace(example, meta=example.meta.updated(strategy=strategy))


def _folds(examples: Sequence[Example], seed: int) -> list[list[str | None]]:
    """The workload of each trace that each fold tests, as `evaluate_strategies` deals them."""
    metas = [each.meta for each in examples]
    families = groups_of(metas, [each.source for each in examples], "family")
    folds = grouped_folds(metas, families, FOLDS, seed)
    return [[metas[at].workload for at in fold.test] for fold in folds]


def _sha256(traces: Sequence[Reduced]) -> str:
    return sha256_of([(each.sha256, each.examples[0].label) for each in traces])


def _software() -> dict[str, str]:
    installed = (each for name in LIBRARIES for each in metadata.distributions(name=name))
    versions = {each.name.lower(): each.version for each in installed}
    return {"tracecap": __version__, "python": platform.python_version(), **versions}
