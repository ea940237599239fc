"""`evade` and `harden`."""

from collections.abc import Callable
from typing import Any

import click

from tracecap.cli.models.printing import echo_audit_search, echo_costs, echo_model, echo_search
from tracecap.cli.models.train import corpus_argument, model_output_option
from tracecap.cli.options import (
    EXISTING_FILE,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    POSITIVE,
    Command,
    capture_rate_option,
    code_options,
    fitting_options,
    given,
    json_option,
    option,
    options,
    report_option,
    seed_option,
    workers_options,
)
from tracecap.cli.output import echo, echo_json


def _count_option(flag: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, type=click.IntRange(1, 100_000), metavar="N", help=text)


def _strategy_option(text: str) -> Callable[[Command], Command]:
    return option("--strategy strategies NAME", text, multiple=True)


def _corpus_output_option(text: str, *, required: bool = True) -> Callable[[Command], Command]:
    return option("-o --output CORPUS", text, OUTPUT_FOLDER, required=required)


_family_option = option(
    "--family families NAME",
    "A model family; may be repeated [default: the paper's 17].",
    multiple=True,
)
_search_options = options(
    _strategy_option("Also search one of your own: MODULE:NAME or a plug-in. May be repeated."),
    _family_option,
    option("--setup RIG", "A twin rig [default: the model's, or twin-h200]."),
    option(
        "--throughput-budget SHARE",
        "The most throughput that a search may give up [default: 0.7].",
        POSITIVE,
        formerly="--budget",
    ),
    _count_option("--trials", "Evasions that a search tries [default: 160]."),
    _count_option("--captures", "Of each winner of a search [default: 34]."),
    option("--plot PNG", "Draw a search's detection by cost.", OUTPUT_FILE),
    report_option,
)
_running_options = options(seed_option, workers_options, json_option)


class _Evade(click.Group):
    """Also takes the spelling with no subcommand, in which --search or --from picks the job."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            args = args if ctx.resilient_parsing else _with_subcommand(args)
        return super().parse_args(ctx, args)


def _with_subcommand(args: list[str]) -> list[str]:
    flags = [arg.partition("=")[0] for arg in args]

    def refuse(names: str, why: str) -> None:
        if misplaced := [flag for flag in flags if flag in names.split()]:
            raise click.UsageError(f"{misplaced[0]} {why}")

    if "--search" in args:
        refuse("--from --rate", "does not go with --search")
        if {"--model", "--profile", "--help", "-h"}.isdisjoint(flags):
            raise click.UsageError("--search needs --model MODEL, --profile PROFILE or both")
        return ["search", *(arg for arg in args if arg != "--search")]
    refuse("--model --profile --cover --budget --trials --plot --report", "goes with --search")
    refuse("--classifier --features", "goes with --search")
    if "--from" in flags:
        refuse("--family --setup --rate --duration", "does not go with --from")
        return ["derive", *(arg.removeprefix("--from=") for arg in args if arg != "--from")]
    return ["simulate", *args]


@click.group(cls=_Evade)
def evade() -> None:
    """Make traces of hidden training, or search for evasions."""


@evade.command()
@_corpus_output_option("Where traces go.")
@_strategy_option(
    "NAME[+NAME][@key=value,...], or a group: paper, recorded, peers or all. A NAME may be "
    "MODULE:NAME, for one of your own. May be repeated [default: paper]."
)
@_family_option
@option("--setup RIG", "A twin rig [default: twin-h200].")
@_count_option("--captures", "Of each strategy and family [default: 10].")
@capture_rate_option("The rate to simulate at [default: the rig's].")
@option("--duration duration_s S", "[default: 5].", POSITIVE)
@_running_options
def simulate(as_json: bool, **arguments: Any) -> None:
    """Simulate traces of hidden training on the twin.

    By default it makes the paper's 680: four strategies, 17 families and ten captures.
    `tracecap workloads show llama8b_advdilute` lists a strategy's parameters.
    """
    from tracecap.api.evasion import simulate_evasions

    made = simulate_evasions(**given(arguments))
    if as_json:
        echo_json(made)
    else:
        count = len(made["paths"])
        echo(f"{count} simulated evasion traces from {made['rig']} in {made['corpus']}", "")
        echo_costs(made["strategies"])


@evade.command()
@corpus_argument
@_corpus_output_option("Where traces go.")
@_strategy_option(
    "chunked_opt, dilute or throttle, as NAME[@share=X]. May be repeated [default: all three]."
)
@_count_option("--captures", "Of each strategy and source [default: 1].")
@_running_options
def derive(as_json: bool, **arguments: Any) -> None:
    """Splice and pause recordings into traces of hidden training."""
    from tracecap.api.evasion import derive_evasions

    made = derive_evasions(**given(arguments))
    if as_json:
        echo_json(made)
    else:
        echo(f"{len(made['paths'])} derived evasion traces in {made['corpus']}")


@evade.command()
@option("--model", "A model from `train`.", EXISTING_FILE)
@code_options
@option("--profile", "A profile from `enroll`: attack a whole audit.", EXISTING_FILE)
@option("--cover WORKLOAD", "The honest work of that audit, such as the enrolled workload.")
@option("--duration duration_s S", "How long that audit lasts [default: 300].", POSITIVE)
@option("--only-enrolled", "Its declaration forbids all work unlike the profile.", is_flag=True)
@option("--false-alarm-budget P", "As for `audit` [default: 0.05].", POSITIVE)
@_corpus_output_option("Also keep traces of the winners here.", required=False)
@_search_options
@_running_options
def search(as_json: bool, **arguments: Any) -> None:
    """Search the twin for the cheapest way past a model or an audit.

    With --profile, each trial is a whole audit, and training may also pause, run under a power
    cap, and take turns with the cover. By default it may then give up any throughput, trains the
    cover's family, and audits each winner 10 times.
    """
    from tracecap.api.evasion import search_evasions

    summary = search_evasions(**given(arguments))
    if as_json:
        echo_json(summary)
    elif arguments["profile"]:
        echo_audit_search(summary)
    else:
        echo_search(summary)


@click.command()
@corpus_argument
@model_output_option
@option(
    "--rescue/--no-rescue",
    "Add the rescue rule [default: for waveforms].",
    default=None,
    show_default=False,
)
@option(
    "--rounds N",
    "Search the twin for evasions and refit on them, N times [default: 0].",
    click.IntRange(0, 100),
)
@_search_options
@fitting_options
@workers_options
@json_option
def harden(as_json: bool, **arguments: Any) -> None:
    """Fit a model on honest and evasion traces together.

    With --rounds, the plain model and each refit are judged by a search of their own.
    """
    from tracecap.api import evasion

    searches: dict[str, dict[str, Any]] = {}
    model = evasion.harden(**given(arguments), on_search=searches.__setitem__)
    summary = {"path": arguments["output"], **model.summary()}
    if as_json:
        echo_json({**summary, "searches": searches})
        return
    for name, found in searches.items():
        echo(f"Against the model: {name}", bold=True)
        echo_search(found)
        echo()
    echo_model(summary)


COMMANDS = (evade, harden)
