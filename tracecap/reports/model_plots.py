"""Pictures of models, and the rescue rule's marks on a trace."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tracecap import words
from tracecap.classifiers.adaptation import CurvePoint
from tracecap.classifiers.model import Model
from tracecap.reports.style import CLASS_NAMES, COLOURS, INK, styled_figure
from tracecap.trace import LABELS


def model_figure(model: Model) -> Figure:
    """Where its reference windows lie, and how sure it was of them when they were held out."""
    info = model.info
    labels = np.array([reference.meta.label for reference in info.references])[model.owners]
    vectors = model.neighbours.scaled(model.windows.values)
    vectors = np.pad(vectors - vectors.mean(axis=0), [(0, 0), (0, 1)])  # one feature has no plane
    points = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, :-3:-1]
    with styled_figure(10, 4) as figure:
        title = f"The {info.classifier} classifier, fitted on {words.traces(info.origins)}"
        figure.suptitle(title, x=0.01, ha="left")
        spread, sureness = figure.subplots(1, 2)
        for label in info.classes:
            own, colour = labels == label, COLOURS[label]
            spread.scatter(*points[own].T, s=8, c=colour, alpha=0.5, label=CLASS_NAMES[label])
            if model.held_out is not None:
                shares = model.held_out[own, LABELS.index(label)]
                sureness.hist(shares, 25, range=(0, 1), histtype="step", color=colour, lw=1.5)
        spread.set(title="Reference windows", xlabel="First component", ylabel="Second component")
        spread.legend()
        sureness.set(
            title=f"With each window's {info.calibration.held_out} held out",
            xlabel="Probability of the true class",
            ylabel="Windows",
        )
        sureness.set_visible(model.held_out is not None)
    return figure


def draw_firings(axes: Axes, spans_s: Sequence[tuple[float, float]]) -> None:
    """Mark each dip on which the rescue rule fired, on a plot whose x is seconds."""
    colour = COLOURS["training"]
    for start_s, end_s in spans_s:
        axes.axvspan(start_s, end_s, color=colour, alpha=0.35, linewidth=0)
    if spans_s:
        middles_s = [(start_s + end_s) / 2 for start_s, end_s in spans_s]
        axes.scatter(
            middles_s,
            [1.0] * len(middles_s),
            marker="v",
            color=colour,
            transform=axes.get_xaxis_transform(),
            clip_on=False,
            zorder=3,
            label="rescue rule",
        )


def adaptation_figure(curve: Sequence[CurvePoint], origin: str) -> Figure:
    lines = {
        "macro_f1": ("Macro-F1", INK),
        "training_recall": ("Training found", COLOURS["training"]),
        "training_false_positive_rate": ("Others called training", COLOURS["inference"]),
    }
    with styled_figure(6.5, 3.2) as figure:
        axes = figure.subplots()
        for key, (name, colour) in lines.items():
            scores = np.array([point.figures[key] for point in curve], float)
            axes.plot(scores, "o-", c=colour, label=name, markersize=4, clip_on=False)
        axes.set_xticks(range(len(curve)), [str(point.captures_per_class) for point in curve])
        axes.set(xlabel="Labelled captures per class from the new rig", ylim=(0, 1))
        axes.set_title(f"Unseen families on the new rig ({origin} traces)")
        axes.legend(loc="center right")
    return figure
