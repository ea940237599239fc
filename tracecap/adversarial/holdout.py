"""The paper's test of hardening: a strategy and a model family are held out together.

Each fit is the bare classifier with its first settings. Calibration would cost several times as
much, and changes the most probable class only when false positives are already many.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.adversarial.hardening import Corpus, is_evasion, require_evasions
from tracecap.classifiers import metrics, registry
from tracecap.classifiers.examples import Example, classes_of, pooled, stack
from tracecap.classifiers.fitting import Recipe, fit_predictor
from tracecap.classifiers.learners.rescue import Rescued
from tracecap.classifiers.model import in_label_order
from tracecap.datasets.splits import FOLDS, Fold, grouped_folds, groups_of
from tracecap.errors import InputError
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import LABELS, TraceMeta
from tracecap.types import Doubles, Indices, Mask

VARIANTS = {"plain": "plain", "hardened": "hardened", "rescued": "hardened with rescue"}
_MODE_ORDER = ("forward", "decode", "serve", "inference")


@dataclass(frozen=True)
class _Answers:
    """For one fold's test traces: the top class with and without the rule, and its threshold."""

    unaided: Indices
    aided: Indices
    threshold_s: float | None


@dataclass(frozen=True)
class StrategyEvaluation:
    recipe: Recipe
    examples: Sequence[Example]
    families: list[str]
    folds: int
    predicted: dict[str, dict[str, Indices]]
    """By variant and held-out strategy: every trace's top class, from a fit without its family."""
    thresholds_s: Doubles | None
    """The rescue rule's, in each trace's fold."""

    @cached_property
    def true(self) -> Indices:
        return metrics.codes_of([each.label for each in self.examples])

    @cached_property
    def strategy_of(self) -> NDArray[np.str_]:
        return np.array([each.meta.strategy if is_evasion(each) else "" for each in self.examples])

    @cached_property
    def honest_modes(self) -> dict[str, Mask]:
        """Pooling these would let easy non-AI traces hide the accusations of inference."""
        modes = [
            each.meta.groups.get("mode", each.label) if each.label == "inference" else each.label
            for each in self.examples
        ]
        names = set(modes) - {"training"}
        known = [name for name in _MODE_ORDER if name in names]
        return {name: np.array(modes) == name for name in known + sorted(names - set(known))}

    @property
    def headline(self) -> str:
        """The variant that `harden` would store."""
        return "rescued" if "rescued" in self.predicted else "hardened"

    def rates(self, variant: str, strategy: str) -> dict[str, Any]:
        called = self.predicted[variant][strategy] == metrics.TRAINING
        tested, families = self.strategy_of == strategy, np.array(self.families)
        by_mode = {mode: float(called[part].mean()) for mode, part in self.honest_modes.items()}
        return {
            "detected": float(called[tested].mean()),
            "false_positive_rate": max(by_mode.values()),
            "false_positive_rates": by_mode,
            "detected_by_family": {
                str(family): float(called[tested & (families == family)].mean())
                for family in np.unique(families[tested])
            },
        }

    def _family_matrices(self) -> Doubles:
        """An evasion counts under the fit that held out its strategy; the rest, under each fit."""
        _, family = np.unique(self.families, return_inverse=True)
        matrices = np.zeros((family.max() + 1, len(LABELS), len(LABELS)))
        fits = self.predicted[self.headline]
        for strategy, predicted in fits.items():
            weights = np.where(self.strategy_of == "", 1 / len(fits), self.strategy_of == strategy)
            np.add.at(matrices, (family, self.true, predicted), weights)
        return matrices

    def summary(self) -> dict[str, Any]:
        """The figures, as `evaluate` returns them."""
        metas, thresholds_s = [each.meta for each in self.examples], self.thresholds_s
        return {
            "hold_out": "strategy",
            "origin": "+".join(sorted({meta.origin for meta in metas})),
            "sensors": sorted({meta.sensor for meta in metas}),
            "classifier": self.recipe.classifier.removesuffix(registry.WITH_RESCUE),
            "analysis": self.recipe.analysis.model_dump(),
            "traces": len(metas),
            "folds": self.folds,
            "variant": self.headline,
            **metrics.headlines_with_intervals(self._family_matrices(), self.recipe.seed),
            "honest_traces": {mode: int(part.sum()) for mode, part in self.honest_modes.items()},
            "rescue_threshold_range_s": None
            if thresholds_s is None
            else [float(thresholds_s.min()), float(thresholds_s.max())],
            "strategies": {
                strategy: {
                    "traces": int((self.strategy_of == strategy).sum()),
                    **self.rates(self.headline, strategy),
                    "variants": {each: self.rates(each, strategy) for each in self.predicted},
                }
                for strategy in self.predicted["plain"]
            },
        }


def evaluate_strategies(corpus: Corpus, workers: Workers = IN_PROCESS) -> StrategyEvaluation:
    examples, recipe = corpus.examples, corpus.recipe
    require_evasions(examples, "hold out something else")
    metas = [each.meta for each in examples]
    families = groups_of(metas, [each.source for each in examples], "family")
    folds = grouped_folds(metas, families, FOLDS, recipe.seed)
    parts = [set(str(e.meta.strategy).split("+")) if is_evasion(e) else set() for e in examples]
    strategies = sorted({str(each.meta.strategy) for each in examples if is_evasion(each)})
    # The plain fit, under no name, sees no strategy. A combination gives away each of its parts.
    unseen = {"": set().union(*parts), **{name: set(name.split("+")) for name in strategies}}
    splits = {}
    for number, fold in enumerate(folds):
        runs = {metas[at].run for at in fold.train}
        known = {metas[at].family for at in fold.train} - {None}
        honest = [
            len(examples) + at
            for at, each in enumerate(corpus.lookalikes)
            if each.meta.run in runs or each.meta.family in known
        ]
        for name, hidden in unseen.items():
            train = [at for at in fold.train if not parts[at] & hidden] + (honest if name else [])
            splits[name, number] = Fold(np.array(train, np.intp), fold.test)
        _check_split(examples, splits["", number], families)
    test = partial(_test, examples + corpus.lookalikes, recipe)
    fitted = workers.map(test, list(splits.values()), "Folds")
    answers = dict(zip(splits, fitted, strict=True))
    order = np.argsort(np.concatenate([fold.test for fold in folds]))

    def gathered(name: str, field: str) -> NDArray[Any]:
        found = (getattr(answers[name, number], field) for number in range(len(folds)))
        whole = [np.broadcast_to(each, len(f.test)) for each, f in zip(found, folds, strict=True)]
        return np.concatenate(whole)[order]

    predicted = {
        "plain": dict.fromkeys(strategies, gathered("", "unaided")),
        "hardened": {name: gathered(name, "unaided") for name in strategies},
    }
    thresholds_s = None
    if recipe.classifier.endswith(registry.WITH_RESCUE):
        predicted["rescued"] = {name: gathered(name, "aided") for name in strategies}
        thresholds_s = gathered("", "threshold_s")
    return StrategyEvaluation(recipe, examples, families, len(folds), predicted, thresholds_s)


def strategy_folds(metas: Sequence[TraceMeta], sources: Sequence[str], seed: int) -> list[Fold]:
    """The hardened fits' folds, each with the traces that count towards its strategy's figures."""
    names = [meta.strategy or "" if meta.label == "training" else "" for meta in metas]
    if not any(names):
        raise InputError("no trace is training hidden by a strategy; hold out something else")
    folds = grouped_folds(metas, groups_of(metas, sources, "family"), FOLDS, seed)
    parts = [set(name.split("+")) for name in names]
    found = [
        Fold(
            np.array([at for at in fold.train if parts[at].isdisjoint(name.split("+"))], np.intp),
            np.array([at for at in fold.test if names[at] in ("", name)], np.intp),
        )
        for name in sorted(set(names) - {""})
        for fold in folds
    ]
    return [fold for fold in found if len(fold.test)]


def _check_split(examples: Sequence[Example], split: Fold, families: Sequence[str]) -> None:
    left = classes_of([examples[at] for at in split.train])
    needed = {"training", "inference" if "inference" in classes_of(examples) else "non_ai"}
    if missing := sorted(needed - set(left)):
        raise InputError(
            f"with family {families[split.test[0]]!r} held out, no honest {missing[0]} is left to "
            "fit on; expected honest work of each class from two families or more, so name an "
            "honest corpus beside the evasion traces"
        )


def _test(examples: Sequence[Example], recipe: Recipe, split: Fold) -> _Answers:
    train, test = [examples[at] for at in split.train], [examples[at] for at in split.test]
    predictor = fit_predictor(train, recipe, recipe.chosen.candidates[0])
    values = stack(test)[0]

    def top(by_window: Doubles) -> Indices:
        by_trace = pooled(by_window, test, recipe.analysis)
        return np.asarray(in_label_order(by_trace, classes_of(train)).argmax(axis=1))

    aided = top(predictor.probabilities(values))
    if isinstance(predictor, Rescued):
        return _Answers(top(predictor.unaided(values)), aided, predictor.threshold_s)
    return _Answers(aided, aided, None)
