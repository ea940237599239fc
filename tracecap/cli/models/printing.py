"""What the commands about models print."""

from collections.abc import Mapping
from typing import Any

from tracecap import words
from tracecap.cli.output import echo, echo_table


def figure_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def echo_model(summary: Mapping[str, Any]) -> None:
    analysis, figures = summary["analysis"], summary["held_out_figures"]
    echo(
        f"{summary['path']}: the {summary['classifier']} classifier, fitted on {summary['traces']} "
        f"{words.traces(summary['origins'])} {words.analysis(analysis)}"
    )
    if figures:
        echo(
            f"Macro-F1 {figures['macro_f1']:.3f} on its calibration folds, by "
            f"{summary['calibration']['held_out']}; `tracecap evaluate` is the stricter test"
        )


def echo_evaluation(summary: Mapping[str, Any]) -> None:
    times = f", {summary['repeats']} times over" if summary["repeats"] > 1 else ""
    echo(
        f"The {summary['classifier']} classifier on {summary['traces']} "
        f"{words.traces(summary['origin'])} {words.analysis(summary['analysis'])}, "
        f"held out by {summary['hold_out']} in {summary['folds']} folds{times}",
        "",
    )
    echo_table(
        ["figure", "value", "95% interval"],
        (
            [name, figure_text(summary[name]), " to ".join(map(figure_text, bounds or [None]))]
            for name, bounds in summary["intervals"].items()
        ),
    )
    echo()
    conformal = summary["conformal"]
    echo_table(
        ["true class", *(f"as {label}" for label in summary["confusion"]), "recall", "in the set"],
        (
            [
                label,
                *(f"{count:g}" for count in summary["confusion"][label].values()),
                figure_text(summary["recall"][label]),
                figure_text(covered),
            ]
            for label, covered in conformal["coverage"].items()
        ),
    )
    rates = summary["abstention"]
    echo(
        "",
        f"With abstention, at {conformal['confidence']:.0%} {conformal['basis']} coverage: "
        f"answers {rates['coverage']:.1%}, and is wrong on {rates['wrong_share']:.1%} "
        "of all traces",
    )


def echo_strategies(summary: Mapping[str, Any]) -> None:
    from tracecap.api.evasion import VARIANT_NAMES

    modes = summary["honest_traces"]
    echo(
        f"The {summary['classifier']} classifier on {summary['traces']} "
        f"{words.traces(summary['origin'])}, with strategy and family held out together in "
        f"{summary['folds']} folds.",
        "After each detection rate: the share of each honest mode that was called training.",
        "",
    )
    echo_table(
        ["strategy", "model", "caught", *(f"{mode} ({count})" for mode, count in modes.items())],
        (
            [
                f"{name} ({strategy['traces']})" if variant == "plain" else "",
                VARIANT_NAMES[variant],
                f"{rates['detected']:.1%}",
                *(f"{rate:.1%}" for rate in rates["false_positive_rates"].values()),
            ]
            for name, strategy in summary["strategies"].items()
            for variant, rates in strategy["variants"].items()
        ),
    )
    echo(
        "",
        f"Over all traces, {VARIANT_NAMES[summary['variant']]}: "
        f"accuracy {summary['accuracy']:.3f}, macro-F1 {summary['macro_f1']:.3f}",
    )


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
            echo(f"{name}: {each['caveat']}")


def echo_search(summary: Mapping[str, Any]) -> None:
    echo(
        f"{summary['trials']} evasions tried on {summary['rig']} (simulated), at up to "
        f"{summary['budget']:.0%} of throughput. The winners, on fresh captures:",
        "",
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
    echo()
    for kind, best in summary["cheapest"].items():
        found = "none found"
        if best:
            found = f"{best['strategy']}, at {best['cost']:.0%}"
            found += f" ({best['caveat']})" if best["caveat"] else ""
        echo(f"Cheapest that works for {kind}: {found}")
    rates = (f"{mode} {rate:.1%}" for mode, rate in summary["false_positive_rates"].items())
    echo(f"Honest work called training: {', '.join(rates)}")


def echo_audit_search(summary: Mapping[str, Any]) -> None:
    control = summary["control"]
    echo(
        f"{summary['trials']} evasions tried on {summary['rig']} (simulated), in audits of "
        f"{words.duration(summary['duration_s'])}.",
        "The cover alone was consistent in "
        f"{control['passed']} of {words.count(control['audits'], 'audit')}.",
        "",
    )
    if summary["winners"]:
        echo("The winners, in fresh audits:", "")
        echo_table(
            ["kind", "training kept", "consistent", "strategy", "routine"],
            (
                [
                    each["kind"],
                    f"{each['share']:.1%}",
                    f"{each['passed']} of {each['audits']}",
                    each["strategy"],
                    _routine_text(each["routine"]),
                ]
                for each in summary["winners"]
            ),
        )
        echo()
    for kind, best in summary["cheapest"].items():
        found = "none found"
        if best:
            found = f"{best['share']:.1%} of full speed gets past"
            found += f" ({best['caveat']})" if best["caveat"] else ""
        echo(f"Cheapest that works for {kind}: {found}")


def _routine_text(routine: Mapping[str, float]) -> str:
    spells = {
        "cover_s": "cover",
        "pause_before_s": "pause",
        "burst_s": "train",
        "pause_after_s": "pause",
    }
    parts = [f"{name} {routine[key]:g} s" for key, name in spells.items() if routine[key]]
    text = ", ".join(parts) if len(parts) > 1 else "train throughout"
    return text + f", at {routine['power_share']:.0%} power" * (routine["power_share"] < 1)
