"""`tracecap workloads`: list, describe and run the reference workloads."""

from pathlib import Path
from typing import Any

import click

from tracecap.cli.common import OUTPUT_FOLDER, POSITIVE, json_option, seed_option
from tracecap.cli.output import echo_json, echo_table, printable


@click.group()
def workloads() -> None:
    """List, describe and run the reference workloads."""


@workloads.command("list")
@click.argument("patterns", nargs=-1)
@json_option
def list_workloads(patterns: tuple[str, ...], as_json: bool) -> None:
    """List the catalogue, or the part that PATTERNS pick.

    Each is a name, a glob such as 'llama8b_*', or a group: paper, extended, adversarial, peers.
    """
    from tracecap.workloads.catalogue.names import select
    from tracecap.workloads.describe import summary

    rows = [summary(workload) for workload in select(patterns or ["all"])]
    if as_json:
        echo_json({"workloads": rows})
        return
    echo_table(
        ["workload", "label", "mode", "memory, GB"],
        [[row["name"], row["label"], row["mode"], f"{row['memory_gb']:.1f}"] for row in rows],
    )


@workloads.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Describe a workload: its model, its options, and the kernels of each phase."""
    from tracecap.workloads.catalogue.names import parse_workload
    from tracecap.workloads.describe import details

    found = details(parse_workload(name))
    if as_json:
        echo_json(found)
        return
    options, phases = found.pop("options"), found.pop("phases")
    _echo_facts(found)
    if options:
        click.echo()
        echo_table(
            ["option", "value", "range", "meaning"],
            [[key, each["value"], each["range"], each["help"]] for key, each in options.items()],
        )
    click.echo()
    echo_table(
        ["phase of one step", "kernels", "TFLOP", "GB moved"],
        [
            [phase, each["kernels"], f"{each['flops'] / 1e12:.3g}", f"{each['bytes'] / 1e9:.3g}"]
            for phase, each in phases.items()
        ],
    )


@workloads.command()
@click.argument("name")
@click.option("--duration", type=POSITIVE, default=10.0, show_default=True, metavar="S")
@click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:N or a UUID.")
@click.option("--tiny", is_flag=True, help="Scale it down for a CPU.")
@seed_option
@json_option
def run(name: str, duration: float, device: str, tiny: bool, seed: int, as_json: bool) -> None:
    """Run a workload in PyTorch, and report its throughput and phases. Nothing is recorded."""
    import collections
    import threading

    from tracecap.errors import warn
    from tracecap.workloads.catalogue.names import parse_workload
    from tracecap.workloads.protocol import Event, PhaseMark, Ready
    from tracecap.workloads.running import Settings, run_workload

    workload = parse_workload(name).shrunk() if tiny else parse_workload(name)
    result: dict[str, Any] = {"name": workload.name, "tiny": tiny}
    phases_s: dict[str, float] = collections.defaultdict(float)

    def note(event: Event) -> None:
        if isinstance(event, Ready):
            result.update(device=event.device, parameters=event.parameters)
            click.echo(f"running on {event.device} for {duration:g} s", err=True)
        elif isinstance(event, PhaseMark):
            phases_s[event.name] += event.end_s - event.start_s

    finished = run_workload(
        workload, Settings(seed, device, tiny, duration), note, threading.Event()
    )
    if not finished.work:
        warn(f"no step finished in {duration:g} s; raise --duration to measure throughput")
    result |= finished.model_dump(exclude={"event", "time_s"})
    if as_json:
        echo_json(result | {"phases_s": phases_s})
        return
    _echo_facts(result)
    click.echo()
    echo_table(["phase", "seconds"], [[key, f"{value:.3f}"] for key, value in phases_s.items()])


@workloads.command()
@click.argument("models", nargs=-1)
@click.option("-o", "--output", type=OUTPUT_FOLDER, help="[default: the package's own folder]")
def rebuild(models: tuple[str, ...], output: Path | None) -> None:
    """Trace the shipped timelines again: all, or those of MODELS (families, or `programs`)."""
    from tracecap.errors import require_extra, unknown_name
    from tracecap.workloads.catalogue.families import FAMILIES
    from tracecap.workloads.timeline import FOLDER, PROGRAMS_TIMELINE

    shipped = [*FAMILIES, PROGRAMS_TIMELINE]
    for name in models:
        if name not in shipped:
            raise unknown_name("family", name, shipped)
    require_extra("lab", "torch", "transformers", "peft")
    from tracecap.workloads.lab.tracing import trace_model, trace_programs

    for name in models or shipped:
        path = (output or FOLDER) / f"{name}.npz"
        (trace_programs() if name == PROGRAMS_TIMELINE else trace_model(name)).save(path)
        click.echo(f"{path}  {path.stat().st_size / 1000:.0f} kB")


def _echo_facts(facts: dict[str, Any]) -> None:
    for key, value in facts.items():
        if isinstance(value, float):
            value = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        elif type(value) is int:
            value = f"{value:,}"
        if value is not None:
            click.echo(f"{key.replace('_gb', ', GB').replace('_', ' '):19}{printable(str(value))}")


COMMANDS = [workloads]
