"""The options that label traces, shared by `import` and `relabel`."""

import click

from tracecap.cli.options import options

label_options = options(
    click.option("--label", metavar="CLASS", help="training, inference or non_ai."),
    click.option(
        "--family",
        metavar="NAME",
        help="Model family or workload group, which evaluation holds out.",
    ),
    click.option("--workload", metavar="NAME", help="What ran."),
    click.option("--strategy", metavar="NAME", help="The evasion strategy, if any."),
    click.option("--rig", metavar="NAME", help="The bench or logger that recorded it."),
    click.option("--run", metavar="NAME", help="Traces of one run stay in one fold."),
    click.option(
        "--sensor", metavar="KIND", help="external (a probe or meter) or telemetry (the GPU's own)."
    ),
    click.option("--coupling", metavar="KIND", help="ac or dc."),
    click.option(
        "--group", "groups", multiple=True, metavar="NAME=VALUE", help="Any other grouping."
    ),
)
