"""`tracecap watch`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.audits.audit import echo_result, plan_options
from tracecap.cli.common import EXISTING_FILE, OUTPUT_FOLDER, POSITIVE, json_option
from tracecap.cli.output import echo_json, printable
from tracecap.cli.reading import read_options
from tracecap.errors import InputError

if TYPE_CHECKING:
    import threading

    from tracecap.audit.plan import AuditPlan
    from tracecap.datasets.options import ReadOptions
    from tracecap.twin import Stretch
    from tracecap.watch.events import WatchEvent
    from tracecap.watch.monitor import WatchResult
    from tracecap.watch.sources.readings import LiveSource

_SIZE = re.compile(r"(?i)(\d{1,15}(?:\.\d*)?|\.\d+) ?([kmgt])(i?)b?")


def _size_bytes(context: click.Context, option: click.Parameter, text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is not a size with a unit, such as 500MB or 2GB")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))


@click.command()
@plan_options
@click.option("--setup", metavar="RIG", help="A streaming rig's name, or a rig file.")
@click.option("--resource", metavar="SERIAL", help="Which PicoScope.")
@click.option("--follow", type=EXISTING_FILE, metavar="LOG", help="Read a growing log instead.")
@click.option(
    "-o", "--output", type=OUTPUT_FOLDER, required=True, help="Record here, or carry on here."
)
@click.option("--key", type=EXISTING_FILE, required=True, help="The private key for the chain.")
@click.option(
    "--disk-budget",
    "budget_bytes",
    default="10GB",
    show_default=True,
    metavar="SIZE",
    callback=_size_bytes,
    help="Old segments are deleted to stay under this.",
)
@click.option(
    "--segment-length",
    "segment_s",
    type=POSITIVE,
    metavar="S",
    help="[default: 30 s, or four windows if that is longer].",
)
@click.option(
    "--duration",
    "duration_s",
    type=POSITIVE,
    metavar="S",
    help="Stop after this long [default: at the end of the declared time].",
)
@click.option(
    "--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics [default host: 127.0.0.1]."
)
@click.option("--events", is_flag=True, help="Print events as JSON Lines, and nothing else.")
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    metavar="NAME[:S]",
    help="What a twin rig's GPU runs, and for how long. May be repeated.",
)
@read_options
@json_option
def watch(
    plan: "AuditPlan",
    setup: str | None,
    resource: str | None,
    follow: Path | None,
    output: Path,
    key: Path,
    budget_bytes: int,
    segment_s: float | None,
    duration_s: float | None,
    metrics: str | None,
    events: bool,
    workloads: tuple[str, ...],
    read: "ReadOptions",
    as_json: bool,
) -> None:
    """Audit a streaming rig, NVML or a growing log as it runs.

    Stop it with Ctrl-C, and run it again to carry on. It ends as `audit` does: with 0 for
    consistent, 3 for a violation and 4 for inconclusive.
    """
    from rich.console import Console
    from rich.live import Live

    from tracecap.errors import EXIT_CODES
    from tracecap.signing.keys import load_private_key
    from tracecap.watch.display.metrics import MetricsServer, parse_address
    from tracecap.watch.display.view import render
    from tracecap.watch.monitor import Monitor, WatchSettings

    if events and as_json:
        raise InputError("--events and --json both want standard output; pass one of them")
    settings = WatchSettings(
        output, load_private_key(key), budget_bytes, segment_s, duration_s, events
    )
    console = Console(stderr=True)
    with ExitStack() as stack:
        source = _source(stack, setup, resource, follow, workloads, read, output)
        monitor = Monitor(plan, source, settings, None if console.is_terminal else _log)
        if metrics:
            server = MetricsServer(monitor.status, *parse_address(metrics))
            stack.callback(server.close)
            click.echo(f"serving metrics at {server.url}", err=True)
        if console.is_terminal:
            live = Live(
                console=console,
                get_renderable=lambda: render(monitor.status),
                refresh_per_second=1,
                redirect_stdout=False,
            )
            stack.enter_context(live)
        with _stopping_on_signals(monitor.stop):
            outcome = monitor.run()
    if not events:
        _echo_outcome(outcome, as_json)
    if outcome.disk_is_full:
        raise InputError(
            f"{output}: the disk is full, so recording stopped; what was sealed is intact. Free "
            "some space or lower --disk-budget, and run this again to carry on"
        )
    click.get_current_context().exit(EXIT_CODES[outcome.result.verdict])


def _source(
    stack: ExitStack,
    setup: str | None,
    resource: str | None,
    follow: Path | None,
    workloads: tuple[str, ...],
    read: "ReadOptions",
    output: Path,
) -> "LiveSource":
    from tracecap.capture.rig import load_rig
    from tracecap.datasets.options import ReadOptions
    from tracecap.watch.sources.log import LogSource
    from tracecap.watch.sources.rig import RigSource

    if follow and not (setup or resource or workloads):
        return stack.enter_context(closing(LogSource(follow, read, output)))
    if follow or not setup:
        raise InputError(
            "expected one source: --setup RIG (with any --resource or --workload), or --follow LOG"
        )
    if read != ReadOptions(rate_hz=read.rate_hz, device=read.device):
        raise InputError("a rig takes only --rate and --device; its file says the rest")
    stretches = [_stretch(each) for each in workloads]
    return RigSource(load_rig(setup, resource), read.device, read.rate_hz, stretches)


def _stretch(text: str) -> "Stretch":
    from tracecap.twin import Stretch

    name, _, seconds = text.partition(":")
    return Stretch(name, POSITIVE.convert(seconds, None, None)) if seconds else Stretch(name)


@contextmanager
def _stopping_on_signals(stop: "threading.Event") -> Iterator[None]:
    """The first Ctrl-C or SIGTERM seals the open segments. A second has its usual effect."""
    import signal

    usual = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        stop.set()

    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield
    finally:
        restore()


def _log(event: "WatchEvent") -> None:
    if event.event != "segment":
        stamp = f"{event.time:%Y-%m-%dT%H:%M:%SZ}"
        click.echo(f"{stamp} {event.event}: {printable(event.message)}", err=True)


def _echo_outcome(outcome: "WatchResult", as_json: bool) -> None:
    from tracecap import words

    result, so_far = outcome.result, outcome.so_far
    if as_json:
        ending = {
            "stopped": outcome.reason,
            "verdict_so_far": so_far.verdict,
            "head": outcome.head,
            "pruned": outcome.pruned,
        }
        echo_json({**result.model_dump(mode="json"), "watch": ending})
        return
    echo_result(result)
    if so_far.verdict != result.verdict:
        click.echo(f"\nUp to {words.timestamp(so_far.end)}, the verdict was {so_far.verdict}.")
    if outcome.pruned:
        click.echo(
            f"\nThe disk budget took {words.count(outcome.pruned, 'file')} after judgement, so an "
            "offline audit will find a gap there."
        )
    click.echo(f"\nThe chain's head is {outcome.head}; keep it somewhere else.")


COMMANDS = (watch,)
