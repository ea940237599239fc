"""`tracecap simulate`."""

from typing import Any

import click

from tracecap.cli.options import (
    EXISTING_FILE,
    OUTPUT_FOLDER,
    POSITIVE,
    capture_rate_option,
    given,
    json_option,
    seed_option,
    workers_options,
)
from tracecap.cli.output import echo_json


@click.command()
@click.option(
    "--campaign", metavar="NAME_OR_FILE", help="paper, extended or a TOML file [default: paper]."
)
@click.option(
    "--workload",
    multiple=True,
    metavar="NAME",
    help="A workload, or a pattern such as '*_decode*', in place of a campaign. May be repeated.",
)
@click.option(
    "--timeline",
    type=EXISTING_FILE,
    help="A PyTorch profiler trace to play in a loop, in place of a campaign.",
)
@click.option(
    "--label",
    type=click.Choice(["training", "inference", "non_ai"]),
    help="What the --timeline shows.",
)
@click.option("--setup", default="twin-h200", show_default=True, metavar="RIG", help="A twin rig.")
@capture_rate_option("Samples a second [default: the rig's].")
@click.option(
    "--duration",
    "duration_s",
    type=POSITIVE,
    metavar="S",
    help="Of each trace [default: the campaign's, or 5].",
)
@click.option(
    "--captures",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Of each workload [default: the campaign's, or 1].",
)
@click.option(
    "--start",
    metavar="TIME",
    help="Of the first trace; the rest follow on [default: 2026-01-01T00:00:00Z].",
)
@click.option(
    "--device", metavar="NAME", help="The GPU's name in the traces [default: twin-gpu-0]."
)
@click.option("-o", "--output", type=OUTPUT_FOLDER, required=True, metavar="CORPUS")
@seed_option
@workers_options
@json_option
def simulate(as_json: bool, **arguments: Any) -> None:
    """Write simulated traces, from a physical twin of the bench.

    Traces that are already in CORPUS are kept, so an interrupted run can be repeated.
    """
    from tracecap.api.simulate import simulate_to_corpus

    made = simulate_to_corpus(**given(arguments))
    if as_json:
        echo_json(vars(made))
        return
    already = f" ({made.kept} already there)" if made.kept else ""
    noun = "trace" if len(made.paths) == 1 else "traces"
    click.echo(f"{len(made.paths)} simulated {noun} from {made.rig} in {made.corpus}{already}")


COMMANDS = [simulate]
