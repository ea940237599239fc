"""`tracecap simulate`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import (
    EXISTING_FILE,
    OUTPUT_FOLDER,
    POSITIVE,
    json_option,
    seed_option,
    workers_options,
)
from tracecap.cli.output import echo_json

if TYPE_CHECKING:
    from tracecap.parallel import Workers
    from tracecap.trace import Label

DEFAULT_DURATION_S = 5.0


def _zoned_time(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None or not 1970 <= time.year < 3000:
        raise click.BadParameter(f"found {text!r}; expected a time such as 2026-03-01T09:00:00Z")
    return time


@click.command()
@click.option(
    "--campaign", metavar="NAME_OR_FILE", help="paper, extended or a TOML file [default: paper]."
)
@click.option(
    "--workload",
    "workloads",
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
@click.option("--rate", "rate_hz", type=POSITIVE, metavar="HZ", help="[default: the rig's].")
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
    callback=_zoned_time,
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
def simulate(
    campaign: str | None,
    workloads: tuple[str, ...],
    timeline: Path | None,
    label: "Label | None",
    setup: str,
    rate_hz: float | None,
    duration_s: float | None,
    captures: int | None,
    start: datetime | None,
    device: str | None,
    output: Path,
    seed: int,
    workers: "Workers",
    as_json: bool,
) -> None:
    """Write simulated traces, from a physical twin of the bench.

    Traces that are already in CORPUS are kept, so an interrupted run can be repeated.
    """
    if (campaign is not None) + bool(workloads) + (timeline is not None) > 1:
        raise click.UsageError("give only one of --campaign, --workload and --timeline")
    if label and not timeline:
        raise click.UsageError("--label goes with --timeline; reference workloads have their own")

    from dataclasses import replace

    from tracecap.campaigns import load_campaign, plan_captures
    from tracecap.twin import load_rig
    from tracecap.twin.corpus import Capture, ProfiledCapture, simulate_corpus
    from tracecap.workloads import select
    from tracecap.workloads.profiler import read_profile

    rig = load_rig(setup)
    count, seconds, skip_too_large = captures or 1, duration_s or DEFAULT_DURATION_S, False
    plan: list[Capture] = []
    if timeline:
        profiled = replace(read_profile(timeline), label=label)
        plan += [ProfiledCapture(profiled, index, seconds) for index in range(count)]
    elif workloads:
        plan += plan_captures(select(workloads), count, seconds)
    else:
        chosen = load_campaign("paper" if campaign is None else campaign)
        plan += chosen.plan(duration_s, captures)
        skip_too_large = chosen.too_large == "skip"

    before = set(output.glob("*.h5"))
    paths = simulate_corpus(
        plan,
        rig,
        output,
        seed=seed,
        rate_hz=rate_hz,
        workers=workers,
        start=start,
        device=device,
        skip_too_large=skip_too_large,
    )
    kept = len(before.intersection(paths))
    if as_json:
        summary = {"origin": "simulated", "rig": rig.name, "written": len(paths) - kept}
        echo_json({"corpus": output, **summary, "kept": kept, "paths": paths})
    else:
        already = f" ({kept} already there)" if kept else ""
        noun = "trace" if len(paths) == 1 else "traces"
        click.echo(f"{len(paths)} simulated {noun} from {rig.name} in {output}{already}")


COMMANDS = [simulate]
