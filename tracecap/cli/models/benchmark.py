"""`benchmark`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from tracecap.cli.options import EXISTING_PATH, given, json_option, option, workers_options
from tracecap.cli.output import echo, echo_json, echo_table

Result = Mapping[str, Any]


@click.command()
@click.argument("dataset", nargs=-1, type=EXISTING_PATH, metavar="[PATH]...")
@option("--quick", "One capture of each workload.", is_flag=True, default=None, show_default=False)
@option("--classifier NAME", "Score this classifier [default: paper and ensemble].")
@option("--features feature_set NAME", "A feature set, or MODULE:NAME of your own.")
@option(
    "--strategy strategies NAME",
    "Score this attack, named as for `evade simulate`. May be repeated.",
    multiple=True,
)
@option(
    "-o --output FILE",
    "The result file [default: the next free benchmark-N.json].",
    click.Path(path_type=Path),
)
@option("--compare", "Run nothing, and print one table of the result files PATH.", is_flag=True)
@workers_options
@json_option
def benchmark(as_json: bool, compare: bool, dataset: tuple[Path, ...], **arguments: Any) -> None:
    """Score a detector or an attack on fixed traces and folds.

    The traces come from the twin, or from the paper's dataset at PATH.
    """
    from tracecap.api import benchmark as api

    if compare and given(arguments):
        raise click.UsageError("--compare takes only result files and --json")
    if compare:
        document = api.compare_benchmarks(dataset)
    else:
        document = api.benchmark(dataset, **{"output": Path(), **given(arguments)})
    if as_json:
        echo_json(document)
        return
    results = document["results"] if compare else [document]
    _echo_terms(results[0])
    (_echo_attacks if results[0]["attacks"] else _echo_detectors)(results)
    if document.get("notes"):  # a table that is copied leaves its warnings behind
        echo("", "These results differ in their samples or software.")
    if not compare:
        if not document["attacks"]:
            _echo_kinds(document["detectors"])
        echo("", f"Wrote {document['path']}")


def _echo_terms(result: Result) -> None:
    digests = ", ".join(f"{name} {digest[:12]}" for name, digest in result["digests"].items())
    echo(
        f"{result['benchmark']} version {result['version']}, {result['form']} form: "
        f"{result['traces']:,} {result['origin']} traces from {result['rig']}, "
        f"with families held out in {result['folds']} folds",
        f"Digests: {digests}",
        "",
    )


def _echo_detectors(results: Sequence[Result]) -> None:
    every = [(result["path"], each) for result in results for each in result["detectors"]]
    rows = [
        [
            each["name"],
            each["variant"],
            "{:.3f} ({:.2f} to {:.2f})".format(each["score"], *each["score_interval"]),
            f"{fmean(each['caught'].values()):.1%}",
            _most_accused(each),
            f"{each['macro_f1']:.3f}",
            path,
        ]
        for path, each in sorted(every, key=lambda pair: -pair[1]["score"])
    ]
    header = ["Detector", "Fit", "Score", "Evasions caught", "Most accused", "Macro-F1", "File"]
    width = len(header) - (len(results) == 1)
    echo_table(header[:width], [row[:width] for row in rows])


def _echo_kinds(detectors: Sequence[Result]) -> None:
    echo()
    rows = [["Open training caught", *(f"{each['training_recall']:.1%}" for each in detectors)]]
    for figure in ("caught", "accused"):
        for kind in detectors[0][figure]:
            rows.append([f"{kind} {figure}", *(f"{d[figure][kind]:.1%}" for d in detectors)])
    echo_table(["", *map(_column, detectors)], rows)


def _echo_attacks(results: Sequence[Result]) -> None:
    rows, caveats = [], {}
    for result in results:
        for attack in result["attacks"]:
            caught = [f"{each['caught'][attack['name']]:.1%}" for each in result["detectors"]]
            cost = f"{attack['cost']:.0%} ({attack['kind']})"
            rows.append([attack["name"], cost, attack["traces"], *caught, result["path"]])
            caveats[attack["name"]] = attack["caveat"]
    # Another machine's detectors may answer a little differently, and then get a row of their own.
    accused = {tuple(map(_most_accused, each["detectors"])): each["path"] for each in results}
    for cells, path in accused.items():
        rows.append(["Most accused honest work", "", "", *cells, path if len(accused) > 1 else ""])
    header = ["Attack", "Cost", "Traces", *map(_column, results[0]["detectors"]), "File"]
    width = len(header) - (len(results) == 1)
    echo("The share of each attack that each detector caught:")
    echo_table(header[:width], [row[:width] for row in rows])
    for name, caveat in caveats.items():
        if caveat:
            echo(f"{name}: {caveat}.")


def _column(detector: Result) -> str:
    return f"{detector['name']} {detector['variant']}"


def _most_accused(detector: Result) -> str:
    kind, share = max(detector["accused"].items(), key=lambda pair: pair[1])
    return f"{share:.1%} {kind}" if share else "0.0%"


COMMANDS = (benchmark,)
