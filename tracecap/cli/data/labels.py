"""The options that label traces, shared by `import` and `relabel`."""

from tracecap.cli.options import option, options

label_options = options(
    option("--label CLASS", "training, inference or non_ai."),
    option("--family NAME", "Model family or workload group, which evaluation holds out."),
    option("--workload NAME", "What ran."),
    option("--strategy NAME", "The evasion strategy, if any."),
    option("--rig NAME", "The bench or logger that recorded it."),
    option("--run NAME", "Traces of one run stay in one fold."),
    option("--sensor KIND", "external (a probe or meter) or telemetry (the GPU's own)."),
    option("--coupling KIND", "ac or dc."),
    option("--group groups NAME=VALUE", "Any other grouping.", multiple=True),
)
