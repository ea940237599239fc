"""The report of `evaluate`, when strategies are held out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tracecap.adversarial.holdout import VARIANTS, StrategyEvaluation
from tracecap.classifiers.learners.rescue import dips_above, gated_sizes_s
from tracecap.classifiers.metrics import TRAINING
from tracecap.datasets.sources import TraceRef
from tracecap.features.sets import dips
from tracecap.reports.evasion import MODE_NAMES, STAGE_COLOURS
from tracecap.reports.html import write_page
from tracecap.reports.model_plots import draw_firings
from tracecap.reports.style import plain, styled_figure
from tracecap.reports.trace_plots import describe, draw_activity


def write_strategy_report(
    path: Path, evaluation: StrategyEvaluation, refs: Sequence[TraceRef]
) -> None:
    summary = evaluation.summary()
    write_page(
        path,
        "strategies.html",
        summary=summary,
        variant_names=VARIANTS,
        mode_names=MODE_NAMES,
        rates=rates_figure(summary),
        firings=firings_figure(evaluation, refs),
    )


def rates_figure(summary: dict[str, Any]) -> Figure:
    strategies = summary["strategies"]
    variants = list(next(iter(strategies.values()))["variants"])
    rows, height = np.arange(len(strategies)), 0.8 / len(variants)
    with styled_figure(9, 1.2 + 0.5 * len(strategies)) as figure:
        caught, accused = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        for at, variant in enumerate(variants):
            rates = [each["variants"][variant] for each in strategies.values()]
            positions, colour = rows + (at + 0.5) * height - 0.4, STAGE_COLOURS[at]
            detected = [each["detected"] for each in rates]
            caught.barh(positions, detected, height, color=colour, label=VARIANTS[variant])
            accused.barh(
                positions, [each["false_positive_rate"] for each in rates], height, color=colour
            )
        caught.set_yticks(rows, [plain(name[:40]) for name in strategies])
        caught.set(title="Evasions called training", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
        accused.set(title="Worst honest mode")
        accused.set_xlim(0, max(accused.get_xlim()[1], 0.05))
        for axes in (caught, accused):
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.grid(False, axis="y")
        figure.legend(loc="outside lower center", ncols=len(variants))
    return figure


def firings_figure(evaluation: StrategyEvaluation, refs: Sequence[TraceRef]) -> Figure | None:
    """An evasion on which the rule fired, and an honest trace if it accused one."""
    shown = _telling_traces(evaluation)
    if not shown or evaluation.thresholds_s is None:
        return None
    by_source = {ref.source: ref for ref in refs}
    with styled_figure(9, 0.5 + 1.7 * len(shown)) as figure:
        for axes, at in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
            example, threshold_s = evaluation.examples[at], evaluation.thresholds_s[at]
            trace = by_source[example.source].open()
            fired = example.windows.select(_sizes_s(evaluation, at) > threshold_s)
            draw_activity(axes, trace)
            draw_firings(axes, dips_above(threshold_s, trace, fired, evaluation.recipe.analysis))
            axes.set_title(describe(trace), fontsize=8, pad=8)
        axes.set_xlabel("Time, s")
    return figure


def _sizes_s(evaluation: StrategyEvaluation, at: int) -> Any:
    features = evaluation.recipe.analysis.features
    width = len(features.names) - len(dips.NAMES) * features.frames
    return gated_sizes_s(evaluation.examples[at].windows.values, width)


def _telling_traces(evaluation: StrategyEvaluation) -> list[int]:
    if evaluation.thresholds_s is None:
        return []
    count = len(evaluation.examples)
    largest_s = np.array([_sizes_s(evaluation, at).max() for at in range(count)])
    fired = largest_s > evaluation.thresholds_s
    missed = np.zeros(count, bool)
    for strategy, predicted in evaluation.predicted["hardened"].items():
        missed |= (evaluation.strategy_of == strategy) & (predicted != TRAINING)
    evasions = fired & (evaluation.strategy_of != "")
    rescued = evasions & missed if (evasions & missed).any() else evasions
    accused = fired & np.array([each.label == "inference" for each in evaluation.examples])
    return [int(each.argmax()) for each in (rescued, accused) if each.any()]
