"""`evade`, `harden`, and the part of `evaluate` that holds out strategies."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.common import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    POSITIVE,
    Command,
    fitting_options,
    json_option,
    report_option,
    seed_option,
    workers_options,
)
from tracecap.cli.models import evasion_output as output_of
from tracecap.cli.models.train import corpora_argument, echo_model, model_output_option, write_model
from tracecap.cli.output import echo_json

if TYPE_CHECKING:
    from tracecap.adversarial.search import SearchOptions
    from tracecap.classifiers.options import FitOptions
    from tracecap.parallel import Workers

_OF_A_SEARCH = ("budget", "trials", "plot", "report")


def _twin_options(command: Command) -> Command:
    options = [
        click.option(
            "--family",
            "families",
            multiple=True,
            metavar="NAME",
            help="A model family; may be repeated [default: the paper's 17].",
        ),
        click.option(
            "--setup", metavar="RIG", help="A twin rig [default: the model's, or twin-h200]."
        ),
        click.option(
            "--captures",
            type=click.IntRange(1, 100_000),
            metavar="N",
            help="Of each strategy and family [default: 10], of each source with --from [1], or "
            "of each winner of a search [34].",
        ),
        click.option(
            "--budget",
            type=POSITIVE,
            metavar="SHARE",
            help="The most throughput that a search may give up [default: 0.7].",
        ),
        click.option(
            "--trials",
            type=click.IntRange(1, 100_000),
            metavar="N",
            help="Evasions that a search tries [default: 160].",
        ),
        click.option(
            "--plot", type=OUTPUT_FILE, metavar="PNG", help="Draw a search's detection by cost."
        ),
        report_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _refuse(names: tuple[str, ...], why: str) -> None:
    """An option that would be ignored is an error."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.params[option.name] not in (None, (), False):
            raise click.UsageError(f"{option.opts[-1]} {why}")


def _search_options(given: dict[str, Any], seed: int) -> "SearchOptions":
    from tracecap.adversarial.evasions import select_families
    from tracecap.adversarial.search import SearchOptions

    if (given["budget"] or 0) >= 1:
        raise click.UsageError(
            f"a --budget of {given['budget']:g} would leave no training in the run; "
            "expected a share below 1, such as 0.5"
        )
    if given["plot"]:
        from tracecap.reports.style import check_image_path

        check_image_path(given["plot"])
    sizes = {name: given[name] for name in ("budget", "trials", "captures") if given[name]}
    return SearchOptions(families=select_families(given["families"]), seed=seed, **sizes)


@click.command()
@click.option("-o", "--output", type=OUTPUT_FOLDER, metavar="CORPUS", help="Where traces go.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    metavar="NAME",
    help="NAME[+NAME][@key=value,...], or a group: paper, peers or all. May be repeated "
    "[default: paper].",
)
@click.option(
    "--from",
    "sources",
    multiple=True,
    type=EXISTING_PATH,
    metavar="CORPUS",
    help="Splice and pause these recordings, in place of simulating. May be repeated.",
)
@click.option("--search", "searching", is_flag=True, help="Look for evasions of --model.")
@click.option("--model", "model_path", type=EXISTING_FILE, help="A model from `train` or `harden`.")
@click.option("--rate", "rate_hz", type=POSITIVE, metavar="HZ", help="[default: the rig's].")
@click.option("--duration", "duration_s", type=POSITIVE, metavar="S", help="[default: 5].")
@_twin_options
@seed_option
@workers_options
@json_option
def evade(**given: Any) -> None:
    """Make traces of hidden training, or search for the cheapest way past a model.

    By default it simulates the paper's 680: four strategies, 17 families and ten captures.
    `tracecap workloads show llama8b_advdilute` lists a strategy's parameters.
    """
    if given["searching"]:
        _refuse(("strategies", "sources", "rate_hz", "duration_s"), "does not go with --search")
        if not given["model_path"]:
            raise click.UsageError("--search needs --model MODEL")
        return _search(given)
    _refuse(("model_path", *_OF_A_SEARCH), "goes with --search")
    if not given["output"]:
        raise click.UsageError("give -o CORPUS to make traces, or --search --model MODEL")
    if given["sources"]:
        _refuse(("families", "setup", "rate_hz", "duration_s"), "does not go with --from")
        return _derive(given)
    return _simulate(given)


def _simulate(given: dict[str, Any]) -> None:
    from tracecap.adversarial.corpus import simulate_evasions
    from tracecap.adversarial.evasions import select_evasions, select_families
    from tracecap.twin import load_rig

    rig, folder = load_rig(given["setup"] or "twin-h200"), given["output"]
    names = ("captures", "duration_s", "rate_hz", "seed", "workers")
    made = simulate_evasions(
        select_evasions(given["strategies"] or ["paper"]),
        select_families(given["families"]),
        rig,
        folder,
        **{name: given[name] for name in names if given[name] is not None},
    )
    if given["as_json"]:
        facts = {"corpus": folder, "origin": "simulated", "rig": rig.name}
        echo_json({**facts, "strategies": made.strategies(), "paths": made.paths})
    else:
        click.echo(f"{len(made.paths)} simulated evasion traces from {rig.name} in {folder}\n")
        output_of.echo_costs(made.strategies())


def _derive(given: dict[str, Any]) -> None:
    from tracecap.adversarial.derive import SHARES, Splice, derive_corpus
    from tracecap.datasets.sources import find_traces

    splices = list(dict.fromkeys(map(Splice.parse, given["strategies"] or SHARES)))
    refs, folder = find_traces(given["sources"]), given["output"]
    count, seed, workers = given["captures"] or 1, given["seed"], given["workers"]
    added = derive_corpus(refs, splices, folder, captures=count, seed=seed, workers=workers)
    paths = list(dict.fromkeys(each.path for each in added))
    if given["as_json"]:
        echo_json({"corpus": folder, "origin": "derived", "paths": paths})
    else:
        click.echo(f"{len(paths)} derived evasion traces in {folder}")


def _search(given: dict[str, Any]) -> None:
    from tracecap.adversarial.arena import Arena, check_match, rig_for
    from tracecap.adversarial.corpus import simulate_evasions
    from tracecap.adversarial.search import search
    from tracecap.classifiers.model_file import load_model

    options, workers = _search_options(given, given["seed"]), given["workers"]
    model = load_model(given["model_path"])
    arena = Arena(model, rig_for(model.info.rigs, given["setup"]))
    check_match(arena)
    found = search(arena, options, workers)
    summary = {"model": given["model_path"], **found.summary()}
    output_of.draw_searches({given["model_path"].name: found}, given["plot"], given["report"])
    if given["output"]:
        summary["paths"] = simulate_evasions(
            [each.evasion for each in found.winners],
            options.families,
            arena.rig,
            given["output"],
            captures=1,
            duration_s=model.analysis.window_s,
            rate_hz=arena.rate_hz,
            seed=options.seed,
            workers=workers,
        ).paths
    if given["as_json"]:
        echo_json(summary)
    else:
        output_of.echo_search(summary)


@click.command()
@corpora_argument
@model_output_option
@click.option(
    "--rescue/--no-rescue", default=None, help="Add the rescue rule [default: for waveforms]."
)
@click.option(
    "--rounds",
    type=click.IntRange(0, 100),
    default=0,
    metavar="N",
    help="Search the twin for evasions and refit on them, N times [default: 0].",
)
@_twin_options
@fitting_options
@workers_options
@json_option
def harden(
    corpora: tuple[Path, ...],
    output: Path,
    rescue: bool | None,
    rounds: int,
    fitting: "FitOptions",
    workers: "Workers",
    as_json: bool,
    **given: Any,
) -> None:
    """Fit a model on honest and evasion traces together.

    With --rounds, the plain model and each refit are judged by a search of their own.
    """
    from tracecap.adversarial import hardening

    if not rounds:
        _refuse(("families", "setup", "captures", *_OF_A_SEARCH), "goes with --rounds")
    options = _search_options(given, fitting.seed)
    corpus = hardening.prepare(corpora, fitting, rescue, workers)
    stages = []
    if rounds:
        stages = hardening.harden_in_rounds(corpus, rounds, options, given["setup"], workers)
    model = stages[-1].model if stages else hardening.harden(corpus, workers)
    summary = write_model(model, output)
    searches = {stage.name: stage.search for stage in stages}
    output_of.draw_searches(searches, given["plot"], given["report"])
    if as_json:
        echo_json({**summary, "searches": {name: s.summary() for name, s in searches.items()}})
        return
    for name, found in searches.items():
        click.secho(f"Against the model: {name}", bold=True)
        output_of.echo_search(found.summary())
        click.echo()
    echo_model(summary)


def evaluate_strategies(
    corpora: tuple[Path, ...],
    fitting: "FitOptions",
    report: Path | None,
    workers: "Workers",
    as_json: bool,
) -> None:
    from tracecap.adversarial import hardening, holdout

    corpus = hardening.prepare(corpora, fitting, None, workers)
    result = holdout.evaluate_strategies(corpus, workers)
    if report:
        from tracecap.reports.strategies import write_strategy_report

        write_strategy_report(report, result, corpus.refs)
    if as_json:
        echo_json(result.summary())
    else:
        output_of.echo_strategies(result.summary())


COMMANDS = (evade, harden)
