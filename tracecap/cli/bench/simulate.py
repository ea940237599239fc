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
    option,
    seed_option,
    workers_options,
)
from tracecap.cli.output import echo_result


@click.command()
@option("--campaign NAME_OR_FILE", "paper, extended, modern or a TOML file [default: paper].")
@option(
    "--workload NAME",
    "A workload, a pattern such as '*_decode*', or MODULE:NAME of your own, in place of a "
    "campaign. May be repeated.",
    multiple=True,
)
@option(
    "--timeline",
    "A PyTorch profiler trace to play in a loop, in place of a campaign.",
    EXISTING_FILE,
)
@option("--label", "What the --timeline shows.", click.Choice(["training", "inference", "non_ai"]))
@option("--setup RIG", "A twin rig.", default="twin-h200")
@capture_rate_option("Samples a second [default: the rig's].")
@option("--duration duration_s S", "Of each trace [default: the campaign's, or 5].", POSITIVE)
@option(
    "--captures N", "Of each workload [default: the campaign's, or 1].", click.IntRange(1, 100_000)
)
@option("--start TIME", "Of the first trace; the rest follow on [default: 2026-01-01T00:00:00Z].")
@option("--device NAME", "The GPU's name in the traces [default: twin-gpu-0].")
@option(
    "--ranks",
    "Of a workload on several GPUs: a trace for each, for the first, or of one meter on them all "
    "[default: each, but first for plain training_ddp].",
    click.Choice(["each", "first", "sum"]),
)
@option("-o --output CORPUS", kind=OUTPUT_FOLDER, required=True)
@seed_option
@workers_options
@json_option
def simulate(as_json: bool, **arguments: Any) -> None:
    """Write simulated traces, from a physical twin of the bench.

    Traces that are already in CORPUS are kept, so an interrupted run can be repeated.
    """
    from tracecap.api.simulate import simulate_to_corpus

    made = simulate_to_corpus(**given(arguments))
    already = f" ({made.kept} already there)" if made.kept else ""
    noun = "trace" if len(made.paths) == 1 else "traces"
    text = f"{len(made.paths)} simulated {noun} from {made.rig} in {made.corpus}{already}"
    echo_result(as_json, vars(made), text)


COMMANDS = [simulate]
