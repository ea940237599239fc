"""The reports of `evade search` and `harden`."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tracecap.adversarial.search import Search
from tracecap.reports.html import write_page
from tracecap.reports.style import styled_figure

KIND_NAMES = {"full": "Full training", "lora": "LoRA", "zeroth_order": "Forward passes only"}
MODE_NAMES = {
    "forward": "Forward",
    "decode": "Decoding",
    "serve": "Serving",
    "inference": "Inference",
    "non_ai": "Non-AI",
    "lookalike": "Lookalikes",
}
STAGE_COLOURS = ("#999999", "#56b4e9", "#0072b2", "#009e73", "#e69f00", "#cc79a7")


def write_search_report(path: Path, searches: Mapping[str, Search]) -> None:
    """One search, or one for each stage of hardening, by the model's name."""
    write_page(
        path,
        "search.html",
        summaries={name: each.summary() for name, each in searches.items()},
        figure=cost_figure(searches),
        kind_names=KIND_NAMES,
        mode_names=MODE_NAMES,
    )


def cost_figure(searches: Mapping[str, Search]) -> Figure:
    """Detection against cost: for each kind of training, the best evasion that a cost buys."""
    kinds = sorted({kind for each in searches.values() for kind in each.kinds})
    first = next(iter(searches.values()))
    budget = first.options.budget
    with styled_figure(1.2 + 3.0 * len(kinds), 3.4) as figure:
        panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
        for axes, kind in zip(panels, kinds, strict=True):
            for at, (name, found) in enumerate(searches.items()):
                colour = STAGE_COLOURS[(at if len(searches) > 1 else 2) % len(STAGE_COLOURS)]
                _draw_front(axes, found, kind, name, colour)
            if len(searches) == 1:
                tried = [each for each in first.tried if each.evasion.kind == kind]
                costs = [max(each.cost, 0.0) for each in tried]
                axes.scatter(costs, [each.detected for each in tried], s=9, color="#c5cbd1")
            axes.set(title=KIND_NAMES.get(kind, kind), xlabel="Throughput given up")
            axes.set(xlim=(-0.02, budget + 0.02), ylim=(-0.04, 1.04))
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        panels[0].set_ylabel("Windows called training")
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
        figure.suptitle(f"What hiding costs (simulated, {first.rig})", x=0.01, ha="left")
        if len(searches) > 1:
            lines = {line.get_label(): line for axes in panels for line in axes.lines}
            shown = [lines[name] for name in searches if name in lines]
            figure.legend(handles=shown, loc="outside lower center", ncols=len(shown))
    return figure


def _draw_front(axes: Axes, found: Search, kind: str, name: str, colour: str) -> None:
    winners = found.winners_of(kind)
    if not winners:
        return
    costs = [max(each.cost, 0.0) for each in winners]
    detected = [each.detected for each in winners]
    lowest = [min(detected[: at + 1]) for at in range(len(detected))]
    end = max(found.options.budget, costs[-1])
    axes.step([*costs, end], [*lowest, lowest[-1]], where="post", c=colour, lw=1.8, label=name)
    axes.scatter(costs, detected, color=colour, s=22, zorder=3)
