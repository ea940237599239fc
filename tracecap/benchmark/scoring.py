"""A detector's figures, from the held-out predictions of `evaluate_strategies`."""

from collections.abc import Mapping

import numpy as np

from tracecap.adversarial.holdout import StrategyEvaluation
from tracecap.benchmark.result import Detector
from tracecap.classifiers import metrics, registry
from tracecap.types import Doubles, Indices, Mask


def score(
    tested: StrategyEvaluation, name: str, variant: str, evasions: Mapping[str, tuple[str, Mask]]
) -> Detector:
    """`evasions` gives each one's traces, and the strategy whose held-out fit answers for them.

    Other traces are averaged over those fits.
    """
    fits: dict[str, Indices] = {s: tested.predicted[variant][s] for s, _ in evasions.values()}
    called = np.mean([each == metrics.TRAINING for each in fits.values()], axis=0)
    for strategy, part in evasions.values():
        called[part] = fits[strategy][part] == metrics.TRAINING
    _, family = np.unique(tested.families, return_inverse=True)
    kinds = np.array([each.meta.groups.get("mode", each.label) for each in tested.examples])
    is_honest = tested.true != metrics.TRAINING
    honest = {kind: is_honest & (kinds == kind) for kind in kinds[is_honest].tolist()}
    parts = np.array([*(part for _, part in evasions.values()), *honest.values()])
    counts = np.zeros((family.max() + 1, 2, len(parts)))
    np.add.at(counts, family, np.stack([(parts * called).T, parts.T], axis=1))
    shares, hidden = metrics.share(*counts.sum(axis=0)).tolist(), len(evasions)
    unhidden = tested.strategy_of == ""
    confusions = [metrics.confusion(tested.true[unhidden], fit[unhidden]) for fit in fits.values()]
    matrix, recipe = np.sum(confusions, axis=0), tested.recipe
    draws = _margin(metrics.resampled(counts, recipe.seed), hidden)
    return Detector(
        name=name,
        variant=variant,
        estimator=registry.describe(recipe.own) if recipe.own else None,
        analysis=recipe.analysis.model_dump(mode="json"),
        score=float(_margin(counts.sum(axis=0), hidden)),
        score_interval=metrics.interval(draws) or (-1.0, 1.0),
        macro_f1=float(metrics.macro_f1(matrix)),
        training_recall=float(metrics.training_recall(matrix)),
        caught=dict(zip(evasions, shares[:hidden], strict=True)),
        accused=dict(zip(honest, shares[hidden:], strict=True)),
    )


def _margin(counts: Doubles, hidden: int) -> Doubles:
    """The mean share caught, less the greatest accused, from (..., called and all, kinds)."""
    shares = metrics.share(counts[..., 0, :], counts[..., 1, :])
    accused = np.fmax.reduce(shares[..., hidden:], axis=-1)  # a draw may lack a kind
    return np.asarray(shares[..., :hidden].mean(axis=-1) - accused)
