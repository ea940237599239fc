"""Pictures of traces."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tracecap.features import overview
from tracecap.features.overview import Spectra
from tracecap.reports.style import COLOURS, INK, plain, styled_figure
from tracecap.signals.outline import COLUMNS, draw_outline, outline
from tracecap.trace import Trace

_RANGE_DB = 70


def describe(trace: Trace) -> str:
    meta = trace.meta
    facts = [meta.workload or meta.label, meta.origin, EngFormatter("S/s", 2)(trace.rate_hz)]
    return plain(f"{trace.source[-70:]}  ({', '.join(fact for fact in facts if fact)})")


def draw_activity(axes: Axes, trace: Trace, colour: str = INK) -> None:
    """The view in which a workload shows best: a probe's envelope, or else the level."""
    columns = outline(trace)
    unit = plain(trace.meta.unit or "raw")
    if trace.meta.coupling == "ac" and len(trace) > 10 * COLUMNS:
        axes.plot(columns.times_s, columns.rms, c=colour, linewidth=0.6)
        axes.set(ylabel=f"RMS, {unit}", ylim=(0, None))
        axes.margins(x=0)
    else:
        draw_outline(axes, columns, colour)
        axes.set_ylabel(unit)


def trace_figure(trace: Trace) -> Figure:
    """Waveform, envelope, spectrogram and spectrum."""
    columns = outline(trace)
    unit = plain(trace.meta.unit or "raw")
    with styled_figure(10, 9) as figure:
        waveform, envelope, spectrogram, spectrum = figure.subplots(4)
        figure.suptitle(describe(trace), x=0.01, ha="left")
        draw_outline(waveform, columns, INK)
        waveform.set(title="Waveform", ylabel=unit)
        envelope.plot(columns.times_s, columns.rms, c=COLOURS["inference"], linewidth=0.7)
        envelope.set(title="RMS envelope", ylabel=unit, ylim=(0, None))
        _draw_spectrogram(spectrogram, overview.spectrogram(trace), unit)
        _draw_spectrum(spectrum, overview.spectrum(trace), unit)
        for axes in (waveform, envelope, spectrogram):
            axes.set_xlim(0, trace.duration_s)
    return figure


def _say_empty(axes: Axes) -> None:
    axes.text(0.5, 0.5, "too short or too flat", ha="center", transform=axes.transAxes)


def _draw_spectrogram(axes: Axes, spectra: Spectra | None, unit: str) -> None:
    axes.set(title="Spectrogram", xlabel="Time, s")
    if spectra is None:
        return _say_empty(axes)
    peak = np.nanmax(spectra.density)
    level_db = 10 * np.log10(np.maximum(spectra.density, peak * 10 ** (-_RANGE_DB / 10)))
    step_s = spectra.times_s[1] - spectra.times_s[0] or 2 * spectra.times_s[0] / len(level_db)
    edges_s = spectra.times_s[0] + (np.arange(len(level_db) + 1) - 0.5) * step_s
    mesh = axes.pcolormesh(edges_s, spectra.edges_hz, level_db.T, cmap="magma", rasterized=True)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(EngFormatter("Hz"))
    axes.figure.colorbar(mesh, ax=axes, label=f"dB {unit}²/Hz", pad=0.01)
    return None


def _draw_spectrum(axes: Axes, spectra: Spectra | None, unit: str) -> None:
    axes.set(title="Spectrum", ylabel=f"{unit}²/Hz")
    if spectra is None:
        return _say_empty(axes)
    centres_hz = np.sqrt(spectra.edges_hz[:-1] * spectra.edges_hz[1:])
    axes.loglog(centres_hz, np.nanmean(spectra.density, axis=0), c=COLOURS["inference"])
    axes.xaxis.set_major_formatter(EngFormatter("Hz"))
    axes.margins(x=0)
    return None


def traces_figure(traces: Sequence[Trace], title: str) -> Figure:
    """One row per trace."""
    with styled_figure(10, 0.7 + 1.25 * len(traces)) as figure:
        figure.suptitle(plain(title), x=0.01, ha="left")
        rows = figure.subplots(len(traces), squeeze=False)[:, 0]
        for axes, trace in zip(rows, traces, strict=True):
            draw_activity(axes, trace, COLOURS.get(trace.meta.label or "", INK))
            axes.set_title(describe(trace), fontsize=8)
        rows[-1].set_xlabel("Time, s")
    return figure
