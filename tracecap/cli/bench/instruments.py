"""`tracecap doctor` and `tracecap emulate`, and the options that name a rig."""

from dataclasses import asdict

import click

from tracecap.cli.common import POSITIVE, Command, json_option, seed_option
from tracecap.cli.output import echo_json, printable
from tracecap.errors import TracecapError

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}

setup_option = click.option(
    "--setup", required=True, metavar="RIG", help="A shipped rig's name, or a rig file."
)


def rig_options(command: Command) -> Command:
    """Add --setup, --resource, --device and --rate."""
    for option in (
        click.option(
            "--rate", "rate_hz", type=POSITIVE, metavar="HZ", help="[default: the rig's]."
        ),
        click.option(
            "--device", metavar="UUID", help="The GPU that is measured, and does the work."
        ),
        click.option(
            "--resource",
            metavar="VISA",
            help="The scope's address, or a PicoScope's serial number.",
        ),
        setup_option,
    ):
        command = option(command)
    return command


@click.command()
@rig_options
@click.option("--duration", "duration_s", type=POSITIVE, metavar="S", help="[default: the rig's].")
@click.option("--search", is_flag=True, help="List the instruments on USB and the local network.")
@json_option
def doctor(
    setup: str,
    resource: str | None,
    device: str | None,
    rate_hz: float | None,
    duration_s: float | None,
    search: bool,
    as_json: bool,
) -> None:
    """Check a bench: connection, identity, depth, range, noise floor and GPU.

    This changes the scope's settings and makes a short trial record.
    """
    from tracecap.capture import doctor as checks
    from tracecap.capture.rig import load_rig

    rig = load_rig(setup, resource)
    if search:
        addresses = checks.search(rig.visa_library)
        if as_json:
            echo_json({"resources": addresses})
        else:
            click.echo(printable("\n".join(addresses)) or "none found; raw sockets never answer")
        return
    done = []
    for check in checks.examine(rig, device, rate_hz, duration_s or rig.duration_s):
        done.append(check)
        if not as_json:
            status = click.style(f"{check.status:<8}", fg=COLOURS[check.status])
            click.echo(f"{status} {check.name:<12} {printable(check.found)}")
            if check.fix:
                click.echo(f"{'':<9}{'fix':<12} {printable(check.fix)}")
    failed = [check for check in done if check.status == "failed"]
    if as_json:
        echo_json({"rig": rig.name, "ok": not failed, "checks": [asdict(each) for each in done]})
    if failed:
        raise TracecapError(
            f"the {failed[0].name} check failed: {failed[0].found}; {failed[0].fix}"
        )


@click.command()
@setup_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="On 127.0.0.1 [default: a free one].",
)
@click.option("--scope", "model", metavar="MODEL", help="Another model of the rig's family.")
@click.option(
    "--workload",
    default="llama8b_training_full",
    show_default=True,
    metavar="NAME",
    help="What the simulated GPU runs, until a campaign names another.",
)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME[:N]",
    help="Misbehave, always or N times: cut, stall, clip and others. May be repeated.",
)
@click.option(
    "--speed", type=POSITIVE, default=1.0, metavar="X", help="Finish records X times sooner."
)
@seed_option
def emulate(
    setup: str,
    port: int,
    model: str | None,
    workload: str,
    faults: tuple[str, ...],
    speed: float,
    seed: int,
) -> None:
    """Serve a simulated oscilloscope on loopback, to rehearse without a bench.

    It prints its address, for --resource, and runs until it is interrupted.
    """
    from contextlib import suppress

    from tracecap.capture.emulators import emulator_class
    from tracecap.capture.emulators.faults import Faults
    from tracecap.capture.emulators.feed import TwinFeed
    from tracecap.capture.emulators.server import ScopeServer
    from tracecap.capture.rig import load_rig

    rig = load_rig(setup)
    kind = emulator_class(rig.driver, model)
    scope = kind(TwinFeed(rig, workload, seed), Faults(faults), speed)
    with ScopeServer(scope, port) as server, suppress(KeyboardInterrupt):
        click.echo(server.resource)
        click.echo(f"emulating a {scope.MODEL} on a simulated GPU; Ctrl-C stops it", err=True)
        server.serve_forever()


COMMANDS = [doctor, emulate]
