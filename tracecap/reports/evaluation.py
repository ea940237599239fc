"""The report of `evaluate`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tracecap.classifiers.evaluation import Evaluation
from tracecap.reports.html import write_page
from tracecap.reports.style import CLASS_NAMES, COLOURS, INK, plain, styled_figure
from tracecap.trace import LABELS

_MOST_GROUPS = 45


def write_evaluation_report(path: Path, evaluation: Evaluation) -> None:
    write_page(
        path,
        "evaluation.html",
        summary=evaluation.summary(),
        confusion=confusion_figure(evaluation),
        coverage=coverage_figure(evaluation),
        groups=groups_figure(evaluation),
    )


def confusion_figure(evaluation: Evaluation) -> Figure:
    counts = evaluation.group_matrices.sum(axis=0)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)
    names = [CLASS_NAMES[label] for label in LABELS]
    with styled_figure(4.2, 3.0) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.1%}\n{counts[row, column]:.4g}"
            axes.text(column, row, text, ha="center", va="center", c="w" if share > 0.55 else INK)
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Labelled as", ylabel="True class")
        axes.grid(False)
    return figure


def coverage_figure(evaluation: Evaluation) -> Figure:
    right = evaluation.true == evaluation.predicted
    sureness = [max(outcome.decision.probabilities.values()) for outcome in evaluation.outcomes]
    answered = np.arange(1, len(right) + 1)
    accuracy = np.cumsum(right[np.argsort(sureness, kind="stable")[::-1]]) / answered
    with styled_figure(6.5, 2.8) as figure:
        axes = figure.subplots()
        axes.plot(answered / len(right), accuracy, c=INK)
        if evaluation.answered.any():
            own = evaluation.answered.mean(), right[evaluation.answered].mean()
            axes.plot(*own, "o", c=COLOURS["training"], markersize=7, clip_on=False)
        axes.set(xlabel="Traces answered", ylabel="Right, of those answered", xlim=(0, 1))
        axes.set_ylim(min(axes.get_ylim()[0], 0.9), 1.005)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def groups_figure(evaluation: Evaluation) -> Figure:
    matrices = evaluation.group_matrices
    totals = matrices.sum(axis=(1, 2))
    worst = np.argsort(np.trace(matrices, axis1=1, axis2=2) / totals, kind="stable")[:_MOST_GROUPS]
    names = []
    for name, matrix in zip(evaluation.members, matrices, strict=True):
        classes = [CLASS_NAMES[LABELS[code]] for code in np.flatnonzero(matrix.sum(axis=1))]
        names.append(f"{plain(name[:40])} ({', '.join(classes)})")
    with styled_figure(8, 0.9 + 0.19 * len(worst)) as figure:
        axes = figure.subplots()
        left = np.zeros(len(worst))
        for code, label in enumerate(LABELS):
            width = matrices[worst, :, code].sum(axis=1) / totals[worst]
            axes.barh(
                range(len(worst)), width, left=left, color=COLOURS[label], label=CLASS_NAMES[label]
            )
            left += width
        axes.set_yticks(range(len(worst)), [names[at] for at in worst])
        axes.set(xlim=(0, 1), ylim=(len(worst) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False)
        figure.legend(loc="outside upper right", ncols=3)
    return figure
