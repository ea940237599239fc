"""Changing what a corpus says about its traces, on record, without touching their samples."""

from typing import Any

import click

from tracecap.cli.options import EXISTING_PATH, given, json_option, option, options, rig_option
from tracecap.cli.output import echo_result

label_options = options(
    option("--label CLASS", "training, inference or non_ai."),
    option("--family NAME", "Model family or workload group, which evaluation holds out."),
    option("--workload NAME", "What ran."),
    option("--strategy NAME", "The evasion strategy, if any."),
    rig_option,
    option("--run NAME", "Traces of one run stay in one fold."),
    option("--sensor KIND", "external (a probe or meter) or telemetry (the GPU's own)."),
    option("--coupling KIND", "ac or dc."),
    option("--group groups NAME=VALUE", "Any other grouping.", multiple=True),
)
_paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
_where = option(
    "--where FIELD=VALUE",
    "Only the traces with this label, family, device, group and so on.",
    multiple=True,
)
_reason = option("--reason TEXT", "Why, for the record.", default="", show_default=False)


@click.command()
@_paths
@label_options
@option("--device NAME", "The GPU.")
@option("--gpu-count N", "GPUs that a node's or rack's meter covers.", click.IntRange(min=1))
@option("--start TIME", "When it began, as 2026-03-01T14:00:00Z.")
@option("--timezone ZONE", "Of --start, or else of the log's own local time.")
@_where
@_reason
@json_option
def relabel(as_json: bool, **arguments: Any) -> None:
    """Change the labels of stored traces.

    An empty value clears one.
    The trace file is not touched. The change, with its time, user and reason, is kept beside it.
    """
    from tracecap.api import amend

    _report("relabelled", amend.relabel(**given(arguments)), as_json)


@click.command()
@_paths
@option("--undo", "Take excluded traces back in.", is_flag=True)
@_where
@_reason
@json_option
def exclude(as_json: bool, **arguments: Any) -> None:
    """Leave stored traces out of fitting, evaluation and audits.

    Nothing is deleted. The exclusion, with its time, user and reason, is kept beside the trace.
    """
    from tracecap.api import amend

    verb = "taken back in" if arguments["undo"] else "excluded"
    _report(verb, amend.exclude(**given(arguments)), as_json)


def _report(verb: str, result: dict[str, Any], as_json: bool) -> None:
    counts = f"{len(result['changed'])} {verb}, {result['unchanged']} already so"
    echo_result(as_json, result, *[*map(str, result["changed"]), counts])


COMMANDS = [relabel, exclude]
