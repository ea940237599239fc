"""The options that label traces, shared by `import` and `relabel`."""

import functools
from typing import Any

import click

from tracecap.cli.common import Command

_HELP = {
    "label": ("CLASS", "training, inference or non_ai."),
    "family": ("NAME", "Model family or workload group, which evaluation holds out."),
    "workload": ("NAME", "What ran."),
    "strategy": ("NAME", "The evasion strategy, if any."),
    "rig": ("NAME", "The bench or logger that recorded it."),
    "run": ("NAME", "Traces of one run stay in one fold."),
    "sensor": ("KIND", "external (a probe or meter) or telemetry (the GPU's own)."),
    "coupling": ("KIND", "ac or dc."),
}


def label_options(command: Command) -> Command:
    """Add --label and the like; the command receives those given as `labels`. Blank is None."""

    @click.option("--group", multiple=True, metavar="NAME=VALUE", help="Any other grouping.")
    @functools.wraps(command)
    def wrapped(*args: Any, group: tuple[str, ...], **kwargs: Any) -> Any:
        from tracecap.datasets.importing.manifest import CHOICES, choice

        given = {name: kwargs.pop(name) for name in _HELP}
        labels: dict[str, Any] = {
            name: choice(name, value) if name in CHOICES and value else value or None
            for name, value in given.items()
            if value is not None and (value or name not in ("sensor", "coupling"))
        }
        if not all("=" in pair[1:] for pair in group):
            raise click.BadParameter("expected NAME=VALUE", param_hint="--group")
        if group:
            labels["groups"] = dict(pair.split("=", 1) for pair in group)
        return command(*args, labels=labels, **kwargs)

    for name, (metavar, text) in reversed(_HELP.items()):
        click.option(f"--{name}", metavar=metavar, help=text)(wrapped)
    return wrapped
