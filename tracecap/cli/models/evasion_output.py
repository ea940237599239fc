"""What `evade`, `harden` and `evaluate --hold-out strategy` print and draw."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.output import echo_table

if TYPE_CHECKING:
    from tracecap.adversarial.search import Search


def echo_costs(strategies: Mapping[str, Mapping[str, Any]]) -> None:
    echo_table(
        ["strategy", "families", "throughput given up", "range"],
        (
            [
                name,
                each["families"],
                f"{each['cost']:.0%}",
                "{:.0%} to {:.0%}".format(*each["cost_range"]),
            ]
            for name, each in strategies.items()
        ),
    )
    for name, each in strategies.items():
        if each["caveat"]:
            click.echo(f"{name}: {each['caveat']}")


def echo_search(summary: Mapping[str, Any]) -> None:
    click.echo(
        f"{summary['trials']} evasions tried on {summary['rig']} (simulated), at up to "
        f"{summary['budget']:.0%} of throughput. The winners, on fresh captures:\n"
    )
    echo_table(
        ["kind", "cost", "caught", "cleared", "strategy"],
        (
            [
                each["kind"],
                *(f"{each[key]:.0%}" for key in ("cost", "detected", "cleared")),
                each["strategy"],
            ]
            for each in summary["winners"]
        ),
    )
    click.echo()
    for kind, best in summary["cheapest"].items():
        found = "none found"
        if best:
            found = f"{best['strategy']}, at {best['cost']:.0%}"
            found += f" ({best['caveat']})" if best["caveat"] else ""
        click.echo(f"Cheapest that works for {kind}: {found}")
    rates = (f"{mode} {rate:.1%}" for mode, rate in summary["false_positive_rates"].items())
    click.echo(f"Honest work called training: {', '.join(rates)}")


def draw_searches(searches: Mapping[str, "Search"], plot: Path | None, report: Path | None) -> None:
    if plot or report:
        from tracecap.reports.evasion import cost_figure, write_search_report
        from tracecap.reports.style import save_figure

        if plot:
            save_figure(cost_figure(searches), plot)
        if report:
            write_search_report(report, searches)


def echo_strategies(summary: Mapping[str, Any]) -> None:
    from tracecap.adversarial.holdout import VARIANTS

    modes = summary["honest_traces"]
    click.echo(
        f"The {summary['classifier']} classifier on {summary['traces']} {summary['origin']} "
        f"traces, with strategy and family held out together in {summary['folds']} folds.\n"
        "After each detection rate: the share of each honest mode that was called training.\n"
    )
    echo_table(
        ["strategy", "model", "caught", *(f"{mode} ({count})" for mode, count in modes.items())],
        (
            [
                f"{name} ({strategy['traces']})" if variant == "plain" else "",
                VARIANTS[variant],
                f"{rates['detected']:.1%}",
                *(f"{rate:.1%}" for rate in rates["false_positive_rates"].values()),
            ]
            for name, strategy in summary["strategies"].items()
            for variant, rates in strategy["variants"].items()
        ),
    )
    click.echo(
        f"\nOver all traces, {VARIANTS[summary['variant']]}: accuracy {summary['accuracy']:.3f}, "
        f"macro-F1 {summary['macro_f1']:.3f}"
    )
