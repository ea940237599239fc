"""Fitting a model. Settings, calibration and limits all come from folds of the training data."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tracecap.classifiers import calibration, metrics, registry
from tracecap.classifiers.calibration import CONFIDENCE, Calibration, HeldOut
from tracecap.classifiers.examples import (
    Example,
    classes_of,
    pooled,
    require_classes,
    stack,
    window_weights,
)
from tracecap.classifiers.model import (
    Model,
    ModelInfo,
    Reference,
    has_levels,
    in_label_order,
    level_unit,
)
from tracecap.classifiers.novelty import Neighbours
from tracecap.classifiers.registry import Predictor, Settings
from tracecap.datasets.splits import Fold, group_of, grouped_folds
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.plugins import UserCode
from tracecap.types import Doubles

INNER_FOLDS = 4
NOVELTY_QUANTILE = 0.99
NOVELTY_MARGIN = 1.1

Name = TypeVar("Name", bound=str)


@dataclass(frozen=True)
class Recipe:
    analysis: Analysis
    classifier: str = registry.DEFAULT
    seed: int = 0
    confidence: float = CONFIDENCE
    own: UserCode | None = None
    """The classifier's code, if it is a user's."""

    @property
    def chosen(self) -> registry.Classifier:
        return registry.classifier(self.classifier, self.own)


def fit_predictor(examples: Sequence[Example], recipe: Recipe, settings: Settings) -> Predictor:
    """The bare classifier. Its columns are `classes_of(examples)`."""
    chosen = recipe.chosen
    values, owners = stack(examples)
    weights = np.array([example.weight for example in examples])[owners]
    if chosen.by_trace:
        weights *= window_weights(examples, recipe.analysis)
    if (frames := recipe.analysis.features.frames) > 1:
        settings = {**settings, "frames": frames}
    estimator = chosen.build(recipe.seed, settings)
    estimator.fit(values, np.array([each.label for each in examples])[owners], weights)
    return estimator.predictor_  # type: ignore[no-any-return]


def fit_model(examples: Sequence[Example], recipe: Recipe, workers: Workers = IN_PROCESS) -> Model:
    require_classes(examples, "the corpus")
    chosen = recipe.chosen
    classes = classes_of(examples)
    held_out, folds = _inner_folds(examples, recipe.seed)
    windows = _descriptors(examples, recipe.analysis)
    settings = chosen.candidates[0]
    figures: dict[str, float | None] = {}
    window_probabilities = None
    fitted = Calibration(
        held_out=held_out,
        confidence=recipe.confidence,
        temperature=1.0,
        priors=(1.0,) * len(classes),
        thresholds=(calibration.HIGHEST_THRESHOLD,) * len(classes),
        guaranteed=False,
    )
    if folds:
        trials = [
            _out_of_fold(examples, folds, recipe, {**candidate, **(chosen.quick or {})}, workers)
            for candidate in chosen.candidates
        ]
        by_trace = [pooled(raw, examples, recipe.analysis) for raw in trials]
        scored = [_calibrate(examples, raw, fitted, chosen.cautious) for raw in by_trace]
        best = int(np.argmin([loss for _, loss in scored]))
        settings, fitted = chosen.candidates[best], scored[best][0]
        limit = _novelty_limit(examples, windows.values, folds, recipe.analysis)
        fitted = fitted.model_copy(update={"novelty_limit": limit})
        window_probabilities = in_label_order(fitted.apply(trials[best]), classes)
        predicted = in_label_order(fitted.apply(by_trace[best]), classes).argmax(axis=1)
        true = metrics.codes_of([example.label for example in examples])
        figures = metrics.headlines(metrics.confusion(true, predicted))

    predictor = fit_predictor(examples, recipe, settings)
    metas = [example.meta for example in examples]
    info = ModelInfo(
        classifier=recipe.classifier,
        predictor=predictor.kind,
        settings=settings,
        seed=recipe.seed,
        classes=classes,
        analysis=recipe.analysis,
        origins=tuple(sorted({meta.origin for meta in metas})),
        rigs=_known(meta.rig for meta in metas),
        sensors=_known(meta.sensor for meta in metas),
        couplings=_known(meta.coupling for meta in metas),
        units=_known(level_unit(meta.unit) for meta in metas if has_levels(meta)),
        corpus_digest=_corpus_digest(examples),
        calibration=fitted,
        held_out_figures=figures,
        estimator=registry.describe(recipe.own) if recipe.own else None,
        references=tuple(_reference(example) for example in examples),
    )
    return Model(info, predictor, windows, window_probabilities, recipe.own)


def _known(names: Iterable[Name | None]) -> tuple[Name, ...]:
    return tuple(sorted({name for name in names if name and name != "unknown"}))


def _reference(example: Example) -> Reference:
    name = Path(example.source).name  # a model is passed on, and the folder is nobody's business
    meta, count = example.meta.updated(gaps=(), health=()), len(example.windows)
    return Reference(
        name=name,
        digest=example.digest,
        meta=meta,
        rate_hz=example.rate_hz,
        windows=count,
        logger=example.logger,
    )


def _corpus_digest(examples: Sequence[Example]) -> str:
    lines = sorted(f"{example.digest} {example.label}\n" for example in examples)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _descriptors(examples: Sequence[Example], analysis: Analysis) -> WindowFeatures:
    joined = WindowFeatures.join([example.windows for example in examples])
    return replace(joined, values=analysis.features.descriptors(stack(examples)[0]))


def _family_weights(examples: Sequence[Example]) -> Doubles:
    """Each family counts once within its class, however many traces it has."""
    keys = [(example.label, example.meta.family, example.weight) for example in examples]
    sizes = Counter(keys)
    return np.array([key[2] / sizes[key] for key in keys])


def _inner_folds(examples: Sequence[Example], seed: int) -> tuple[HeldOut, list[Fold]]:
    """By family, or else by run: the first split that leaves every class in each training part."""
    metas, classes = [example.meta for example in examples], classes_of(examples)
    fields: tuple[HeldOut, ...] = ("family", "run")
    for field in fields:
        groups = [group_of(meta, field) for meta in metas]
        if None not in groups:
            folds = grouped_folds(metas, [str(group) for group in groups], INNER_FOLDS, seed)
            if all(classes_of([examples[at] for at in fold.train]) == classes for fold in folds):
                return field, folds
    return "nothing", []


def _predict_fold(
    examples: Sequence[Example], recipe: Recipe, settings: Settings, fold: Fold
) -> Doubles:
    predictor = fit_predictor([examples[at] for at in fold.train], recipe, settings)
    return predictor.probabilities(stack([examples[at] for at in fold.test])[0])


def _out_of_fold(
    examples: Sequence[Example],
    folds: list[Fold],
    recipe: Recipe,
    settings: Settings,
    workers: Workers,
) -> Doubles:
    owners = stack(examples)[1]
    parts = workers.map(partial(_predict_fold, examples, recipe, settings), folds, "Calibrating")
    raw = np.empty((len(owners), parts[0].shape[1]))
    for fold, part in zip(folds, parts, strict=True):
        raw[np.isin(owners, fold.test)] = part
    return raw


def _calibrate(
    examples: Sequence[Example], raw: Doubles, blank: Calibration, cautious: bool
) -> tuple[Calibration, float]:
    """The calibration that held-out probabilities give, and their log loss under it."""
    classes = classes_of(examples)
    codes = np.array([classes.index(example.label) for example in examples])
    weights = _family_weights(examples)
    weights /= np.bincount(codes, weights)[codes]
    temperature = calibration.best_temperature(raw, codes, weights)
    probabilities = calibration.tempered(raw, temperature)
    loss = calibration.log_loss(probabilities, codes, weights)
    priors = np.ones(len(classes))
    if cautious and "training" in classes:
        training = classes.index("training")
        honest = probabilities[codes != training]
        priors[training] = calibration.cautious_prior(honest, training, temperature)
        probabilities = calibration.tempered(raw, temperature, priors)
    families = Counter(label for label, _ in {(each.label, each.meta.family) for each in examples})
    enough = [families[label] >= calibration.groups_needed(blank.confidence) for label in classes]
    changes = {
        "temperature": temperature,
        "priors": tuple(priors.tolist()),
        "thresholds": calibration.thresholds(probabilities, codes, enough, blank.confidence),
        "guaranteed": blank.held_out == "family" and all(enough),
    }
    return blank.model_copy(update=changes), loss


def _novelty_limit(
    examples: Sequence[Example], values: NDArray[np.float32], folds: list[Fold], analysis: Analysis
) -> float:
    """How far held-out traces lay from the rest: a trace beyond that is unlike any of them."""
    owners = stack(examples)[1]
    nearest = np.empty(len(owners))
    for fold in folds:
        neighbours = Neighbours(values[np.isin(owners, fold.train)])
        tested = np.isin(owners, fold.test)
        nearest[tested] = neighbours.nearest(values[tested])
    distances = pooled(nearest[:, None], examples, analysis)
    return float(np.quantile(distances, NOVELTY_QUANTILE, method="higher") * NOVELTY_MARGIN)
