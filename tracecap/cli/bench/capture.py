"""`tracecap capture`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.bench.instruments import rig_options
from tracecap.cli.common import EXISTING_FILE, OUTPUT_FOLDER, POSITIVE, json_option, seed_option
from tracecap.cli.output import echo_json, printable
from tracecap.errors import TracecapError, warn

if TYPE_CHECKING:
    from tracecap.campaigns import PlannedCapture
    from tracecap.capture.campaign import CampaignOptions
    from tracecap.capture.recorder import Recorder, Recording
    from tracecap.trace import Label

STDERR = 2


@click.command()
@rig_options
@click.option("--duration", "duration_s", type=POSITIVE, metavar="S", help="Of each record.")
@click.option("--campaign", metavar="NAME_OR_FILE", help="gpu-smoke, paper or a TOML file.")
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    metavar="NAME",
    help="Run this reference workload, or those that fit a pattern. May be repeated.",
)
@click.option(
    "--captures",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="How many records to make, of each workload if there are any.",
)
@click.option(
    "--sample-every",
    "mean_wait_s",
    type=POSITIVE,
    metavar="S",
    help="Before each record, wait an unpredictable time: S seconds on average.",
)
@click.option(
    "--delay",
    "delay_s",
    type=POSITIVE,
    metavar="S",
    help="Let the command or workload run this long first.",
)
@click.option("--auto-range", is_flag=True, help="Fit the ranges to a short trial record first.")
@click.option(
    "--label",
    type=click.Choice(["training", "inference", "non_ai"]),
    help="What your own work is.",
)
@click.option("--family", metavar="NAME", help="Its model or program, held out as one group.")
@click.option("--tiny", is_flag=True, help="Shrink the workloads, to rehearse on a CPU.")
@click.option("--sign", type=EXISTING_FILE, metavar="KEY", help="Sign each record as it is made.")
@click.option("-o", "--output", type=OUTPUT_FOLDER, required=True, metavar="CORPUS")
@seed_option
@json_option
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def capture(
    setup: str,
    resource: str | None,
    device: str | None,
    rate_hz: float | None,
    duration_s: float | None,
    campaign: str | None,
    workloads: tuple[str, ...],
    captures: int | None,
    mean_wait_s: float | None,
    delay_s: float | None,
    auto_range: bool,
    label: "Label | None",
    family: str | None,
    tiny: bool,
    sign: Path | None,
    output: Path,
    seed: int,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Record a GPU's power: for a time, round a command, or under reference workloads.

    A COMMAND is recorded until it ends. With --duration or --captures, it is stopped after the
    last record. A campaign that was interrupted resumes when it is run again.
    """
    is_reference = campaign is not None or bool(workloads)
    if (campaign is not None) + bool(workloads) + bool(command) > 1:
        raise click.UsageError("give only one of --campaign, --workload and a command")
    if is_reference and (label or family or mean_wait_s):
        raise click.UsageError("--label, --family and --sample-every are for your own work")
    if tiny and not is_reference:
        raise click.UsageError("--tiny goes with --campaign or --workload")

    import secrets

    from tracecap.campaigns import load_campaign, plan_captures
    from tracecap.capture.campaign import CampaignOptions, sole_campaign
    from tracecap.capture.recorder import Recorder
    from tracecap.capture.rig import load_rig
    from tracecap.capture.series import Series, SeriesOptions
    from tracecap.capture.station import Station
    from tracecap.signing.chain import ChainWriter
    from tracecap.signing.keys import load_private_key
    from tracecap.workloads import select

    rig = load_rig(setup, resource)
    key = load_private_key(sign) if sign else None
    chosen = None if campaign is None else load_campaign(campaign)
    if chosen:
        plan = chosen.plan(duration_s, captures)
    else:
        plan = plan_captures(select(workloads), captures or 1, duration_s or rig.duration_s)
    auto_range |= rig.auto_range
    with ExitStack() as stack:
        stack.enter_context(_terminate_as_interrupt())
        station = stack.enter_context(Station(rig, device))
        if chosen:
            stack.enter_context(sole_campaign(output))
        chain = stack.enter_context(ChainWriter(output, key)) if key else None
        display = _Display(as_json, has_bar=not command)
        recorder = Recorder(station, output, chain, display.advance)
        try:
            with display.showing():
                if is_reference:
                    salt = "" if chosen else secrets.token_hex(8)
                    options = CampaignOptions(rate_hz, seed, delay_s, auto_range, tiny, salt)
                    may_skip = chosen is not None and chosen.too_large == "skip"
                    _run_campaign(recorder, plan, options, may_skip, display)
                else:
                    own = SeriesOptions(
                        command=command,
                        duration_s=duration_s,
                        rate_hz=rate_hz,
                        captures=captures,
                        mean_wait_s=mean_wait_s,
                        delay_s=delay_s or 0.0,
                        auto_range=auto_range,
                        label=label,
                        family=family,
                        device=device,
                        command_stdout=STDERR if as_json else None,
                    )
                    for recording in Series(recorder, own):
                        display.add(recording)
        finally:
            stack.close()
            display.conclude(output, chain.head if chain else None)


def _run_campaign(
    recorder: "Recorder",
    plan: "list[PlannedCapture]",
    options: "CampaignOptions",
    may_skip: bool,
    display: "_Display",
) -> None:
    from datetime import timedelta

    from tracecap.capture.campaign import CampaignRun

    run = CampaignRun(recorder, plan, options)
    display.kept = len(plan) - len(run.pending)
    if display.kept:
        click.echo(f"{display.kept} of {len(plan)} captures are already there", err=True)
    failures = []
    for number, outcome in enumerate(run, display.kept + 1):
        left = timedelta(seconds=round(run.seconds_left))
        click.echo(f"[{number}/{len(plan)}] {outcome.capture.name}; about {left} left", err=True)
        if outcome.recording:
            display.add(outcome.recording)
            continue
        warn(f"left out {outcome.capture.workload}: {outcome.problem}")
        display.missing.append({"capture": outcome.capture.name, "reason": outcome.problem})
        if not (may_skip and outcome.too_large):
            failures.append(outcome)
    if failures:
        raise TracecapError(
            f"{len(failures)} of {len(plan)} captures could not be made, such as "
            f"{failures[0].capture.name}: {failures[0].problem}"
        )


class _Display:
    """A line per record, or one JSON document at the end; and a bar while a record comes in."""

    def __init__(self, as_json: bool, has_bar: bool) -> None:
        self._as_json, self._has_bar = as_json, has_bar and sys.stderr.isatty()
        self._records: list[dict[str, Any]] = []
        self._bar: Any = None
        self.kept = 0
        self.missing: list[dict[str, str]] = []

    @contextmanager
    def showing(self) -> Iterator[None]:
        if not self._has_bar:
            yield
            return
        from rich.console import Console
        from rich.progress import Progress

        console, redirects = Console(stderr=True), sys.stdout.isatty()
        with Progress(console=console, transient=True, redirect_stdout=redirects) as self._bar:
            self._bar.add_task("Recording", total=1.0)
            yield

    def advance(self, share: float) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=share)

    def add(self, recording: "Recording") -> None:
        main = next(meta for meta in recording.channels if not meta.auxiliary)
        fields = ("origin", "sensor", "rig", "device", "label", "rate_hz")
        self._records.append(
            {"path": recording.path, "start": recording.start, "duration_s": recording.duration_s}
            | {name: getattr(main, name) for name in fields}
            | {"health": recording.findings}
        )
        if self._bar:
            self._bar.reset(self._bar.task_ids[0])
        if not self._as_json:
            about = f"{recording.duration_s:.4g} s, {main.origin}, {main.sensor}"
            click.echo(printable(f"{recording.path}  ({about})"), sys.stdout)
        for finding in recording.findings:
            if finding.check != "fallback":
                warn(f"{recording.path.name}: {finding.check}: {finding.message}")

    def conclude(self, corpus: Path, head: str | None) -> None:
        if not (self._records or self.kept or self.missing):
            return
        if self._as_json:
            summary = {"kept": self.kept, "missing": self.missing, "chain_head": head}
            echo_json({"corpus": corpus, "traces": self._records, **summary})
        elif head:
            click.echo(f"chain head {head} (keep it: it exposes a chain that is later cut short)")


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Clean up after `kill` as after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


COMMANDS = [capture]
