"""Keys, and the checks against a dishonest operator."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tracecap.cli.common import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    POSITIVE,
    Command,
    json_option,
    seed_option,
)
from tracecap.cli.output import echo_json, printable
from tracecap.cli.reading import read_options
from tracecap.errors import ExitCode, InputError, warn

if TYPE_CHECKING:
    from tracecap.checks.challenge.pattern import Challenge
    from tracecap.datasets.options import ReadOptions
    from tracecap.trace import Trace


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="auditor",
    show_default=True,
    metavar="NAME",
    help="Write NAME.key and NAME.pub.",
)
@json_option
def keygen(output: Path, as_json: bool) -> None:
    """Make an Ed25519 key pair for signing recordings and audits."""
    from tracecap.signing.keys import generate_keys, key_id, load_public_key

    private, public = generate_keys(output)
    identity = key_id(load_public_key(public))
    if as_json:
        echo_json({"private_key": private, "public_key": public, "key_id": identity})
        return
    click.echo(f"private key  {private}  (keep it to yourself)")
    click.echo(f"public key   {public}  (give it to whoever verifies)")
    click.echo(f"key id       {identity}")


@click.command()
@click.argument("meter", type=EXISTING_FILE)
@click.argument("telemetry", type=EXISTING_FILE)
@click.option("--log-channel", metavar="NAME", help="The GPU or column of TELEMETRY to read.")
@click.option(
    "--max-offset",
    type=POSITIVE,
    metavar="S",
    help="Most that the two clocks may differ [default: a day].",
)
@read_options
@json_option
def crosscheck(
    meter: Path,
    telemetry: Path,
    log_channel: str | None,
    max_offset: float | None,
    read: "ReadOptions",
    as_json: bool,
) -> None:
    """Check the operator's NVML log against an external sensor.

    Exits 0 if consistent, 3 on a violation and 4 if inconclusive. --rate, --channel, --start and
    --amps-per-volt describe METER.
    """
    from tracecap.checks.crosscheck.compare import crosscheck as check
    from tracecap.datasets.options import ReadOptions
    from tracecap.errors import EXIT_CODES

    log_read = ReadOptions(
        channel=log_channel, timezone=read.timezone, date_order=read.date_order, gpus=read.gpus
    )
    if log_channel is None and telemetry.samefile(meter):
        log = _telemetry_channel(telemetry)
    else:
        log = _only_trace(telemetry, log_read, "--log-channel")
    result = check(_only_trace(meter, read, "--channel"), log, max_offset)
    if as_json:
        echo_json(result)
    else:
        _echo_reasons(result.verdict, result.reasons)
        if result.verdict == "consistent":
            fit = [f"compared {result.compared} at {result.readings} readings"]
            fit.append(f"NVML window {result.window_s} s")
            fit += [] if result.gain is None else [f"gain {result.gain:.2f}"]
            fit += [] if result.offset_s is None else [f"log's clock {result.offset_s:+.2f} s"]
            click.echo(f"  {'; '.join(fit)}")
    click.get_current_context().exit(EXIT_CODES[result.verdict])


def _only_trace(path: Path, read: "ReadOptions", flag: str) -> "Trace":
    from tracecap.datasets.sources import find_traces

    try:
        refs = find_traces([path], read)
    except InputError as error:
        raise InputError(str(error).replace("--channel", flag)) from error
    if len(refs) != 1:
        names = ", ".join(ref.source.removeprefix(str(path)).strip(" []") for ref in refs[:12])
        raise InputError(f"{path}: holds {len(refs)} traces ({names}); choose one with {flag}")
    return refs[0].open()


def _telemetry_channel(path: Path) -> "Trace":
    """The NVML log that a capture stored beside its probe."""
    from tracecap.datasets.options import ReadOptions
    from tracecap.datasets.sources import open_traces

    for trace in open_traces(path):
        if trace.meta.sensor == "telemetry" and trace.meta.unit == "W":
            return _only_trace(path, ReadOptions(channel=trace.meta.name), "--log-channel")
    raise InputError(f"{path}: holds no NVML channel; give the log as the second file")


def _echo_reasons(headline: str, reasons: tuple[str, ...]) -> None:
    click.secho(printable(headline), bold=True)
    for reason in reasons:
        click.echo(f"  {printable(reason)}")


@click.group()
def challenge() -> None:
    """Prove that a sensor is on a GPU now, with a load pattern made from a nonce.

    The auditor makes a nonce (new), the operator plays it on the GPU while the sensor records
    (run), and the auditor looks for it in the recording (find).
    """


def _pattern_options(command: Command) -> Command:
    """Add what defines a pattern; the command receives it as `pattern`."""

    @click.option("--nonce", required=True, help="The auditor's nonce.")
    @click.option("--duration", type=POSITIVE, default=60.0, show_default=True, metavar="S")
    @click.option(
        "--step",
        type=POSITIVE,
        default=0.25,
        show_default=True,
        metavar="S",
        help="Length of each step of load or rest; two samples or more.",
    )
    @functools.wraps(command)
    def wrapped(*args: Any, nonce: str, duration: float, step: float, **kwargs: Any) -> Any:
        from tracecap.checks.challenge.pattern import Challenge

        return command(*args, pattern=Challenge(nonce, duration, step), **kwargs)

    return wrapped


@challenge.command()
def new() -> None:
    """Print a fresh nonce. Keep it secret until the pattern is to run."""
    from tracecap.checks.challenge.pattern import new_nonce

    click.echo(new_nonce())


@challenge.command()
@_pattern_options
@click.option("--device", default="cuda", show_default=True, help="cuda:N, a GPU's UUID, or cpu.")
@click.option("--setup", metavar="RIG", help="Rehearse on this twin rig instead.")
@click.option("--workload", default="idle", show_default=True, help="What else the twin runs.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="The rehearsal's trace file.")
@seed_option
@json_option
def run(
    pattern: "Challenge",
    device: str,
    setup: str | None,
    workload: str,
    output: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    """Play the pattern on a GPU, or rehearse it on the twin."""
    from tracecap.checks.challenge.play import matrix_work, play, rehearse
    from tracecap.datasets.store.trace_file import write_traces
    from tracecap.twin import load_rig

    given = click.get_current_context().get_parameter_source
    if bool(setup) != bool(output) or (given("workload") != ParameterSource.DEFAULT and not setup):
        raise InputError(
            "a rehearsal needs both --setup and -o; on a GPU give neither, and record with "
            "`tracecap capture ... -- tracecap challenge run --nonce NONCE`"
        )
    if setup and output:
        if output.exists():
            raise InputError(f"{output}: exists; choose another name")
        write_traces(output, [rehearse(pattern, load_rig(setup), workload, seed)])
        result: dict[str, object] = {"path": output, "origin": "simulated"}
        summary = f"wrote a simulated rehearsal to {output}"
    else:
        played = play(pattern, matrix_work(device))
        if played.late_steps > len(pattern.pattern) / 4:
            warn(f"{played.late_steps} steps ended late; if it is not found, use a longer --step")
        result = {"start": played.start, "late_steps": played.late_steps}
        summary = f"played the pattern on {device} from {played.start:%Y-%m-%dT%H:%M:%SZ}"
    if as_json:
        echo_json(result)
    else:
        click.echo(summary)


@challenge.command()
@click.argument("path", type=EXISTING_PATH)
@_pattern_options
@read_options
@json_option
def find(path: Path, pattern: "Challenge", read: "ReadOptions", as_json: bool) -> None:
    """Look for the pattern in each trace under PATH. Exits 0 if any holds it, and 4 if none."""
    from tracecap.checks.challenge.pattern import find_challenge
    from tracecap.datasets.sources import find_traces

    refs = find_traces([path], read)
    results = [(ref, find_challenge(ref.open(), pattern, len(refs))) for ref in refs]
    found = any(result.found for _, result in results)
    if as_json:
        traces = [
            {"path": ref.path, "device": ref.meta.device, **result.model_dump(mode="json")}
            for ref, result in results
        ]
        echo_json({"found": found, "traces": traces})
    else:
        for ref, result in results:
            outcome = f"found at {result.start_s:.2f} s" if result.found else "not found"
            when = f" ({result.start:%Y-%m-%dT%H:%M:%SZ})" if result.start else ""
            _echo_reasons(f"{ref.source}: {outcome}{when}", result.reasons)
    click.get_current_context().exit(ExitCode.OK if found else ExitCode.INCONCLUSIVE)


COMMANDS = [keygen, crosscheck, challenge]
