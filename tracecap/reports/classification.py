"""The report of `classify`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tracecap.classifiers.classification import Classification, rows_of
from tracecap.classifiers.learners.rescue import firings
from tracecap.classifiers.model import Model
from tracecap.datasets.sources import TraceRef
from tracecap.features.sets import steps
from tracecap.features.windows import read_waveform
from tracecap.reports.html import write_page
from tracecap.reports.model_plots import draw_firings
from tracecap.reports.style import CLASS_NAMES, COLOURS, INK, styled_figure
from tracecap.reports.trace_plots import draw_activity
from tracecap.trace import LABELS, Trace
from tracecap.types import Doubles

MOST_DRAWN = 24
_MOST_WINDOWS_WITH_STEPS = 12
_STEADY_BEAT = 0.3


def write_classification_report(
    path: Path, model: Model, refs: Sequence[TraceRef], results: Sequence[Classification]
) -> None:
    """The rows of a table have no `refs`, and so no pictures."""
    drawn = [
        (
            result,
            classification_figure(model, refs[at].open(verify=False), result) if refs else None,
        )
        for at, result in enumerate(results[:MOST_DRAWN])
    ]
    origins = {*model.info.origins, *(result.meta.origin for result in results)}
    write_page(
        path,
        "classification.html",
        info=model.info,
        results=results,
        rows=rows_of(results),
        drawn=drawn,
        origins=origins,
    )


def classification_figure(model: Model, trace: Trace, result: Classification) -> Figure:
    """The trace with its steps marked, over each window's probabilities and answer."""
    windows = result.windows
    with styled_figure(9, 3.0) as figure:
        signal, shares, answers = figure.subplots(3, sharex=True, height_ratios=[5, 2, 0.6])
        draw_activity(signal, trace)
        times_s = _step_times(model, trace, result)
        if len(times_s):
            heights = np.ones(len(times_s))
            at_top = {"transform": signal.get_xaxis_transform(), "clip_on": False}
            signal.plot(times_s, heights, "v", c=INK, markersize=4, label="step", **at_top)
        draw_firings(signal, firings(model, trace, windows))
        times_s = np.column_stack([windows.start_s, windows.end_s]).ravel()
        if len(windows) > 1:
            times_s = np.repeat((windows.start_s + windows.end_s) / 2, 2)
        for label in LABELS:
            values = np.repeat([each.probabilities[label] for each in result.window_decisions], 2)
            shares.plot(times_s, values, c=COLOURS[label], label=CLASS_NAMES[label], clip_on=False)
        shares.set(ylabel="Probability", ylim=(0, 1))
        for segment in result.timeline:
            answers.axvspan(segment.start_s, segment.end_s, color=COLOURS[segment.label], lw=0)
        answers.set(yticks=[], xlabel="Time, s", xlim=(0, trace.duration_s))
        answers.set_ylabel("Answer", rotation=0, ha="right", va="center")
        answers.grid(False)
        figure.legend(loc="outside upper right", ncols=5)
    return figure


def _step_times(model: Model, trace: Trace, result: Classification) -> Doubles:
    """Steps are drawn where they keep a beat, in the windows most like training."""
    found = [np.empty(0)]
    if not model.analysis.is_telemetry:
        training = [each.probabilities["training"] for each in result.window_decisions]
        for at in np.argsort(training)[::-1][:_MOST_WINDOWS_WITH_STEPS]:
            start_s, end_s = result.windows.start_s[at], result.windows.end_s[at]
            summary = read_waveform(trace, start_s, end_s, model.analysis.rate_hz)
            times_s, _, strength = steps.track(steps.activity(summary)[0], summary.frame_s)
            if strength > _STEADY_BEAT:
                found.append(start_s + times_s)
    return np.concatenate(found)
