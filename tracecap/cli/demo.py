"""`tracecap demo`."""

from typing import Any

import click

from tracecap import words
from tracecap.cli.options import OUTPUT_FOLDER, json_option, option, seed_option, workers_options
from tracecap.cli.output import echo, echo_json, echo_table


@click.command()
@option(
    "-o --output DIR",
    "Where the report, the traces and the model go.",
    OUTPUT_FOLDER,
    default="tracecap-demo",
)
@seed_option
@workers_options
@json_option
def demo(as_json: bool, **arguments: Any) -> None:
    """See the whole story on simulated traces, with no GPU.

    It ends in DIR/report.html.
    """
    from tracecap.api.demo import demo

    result = demo(**arguments, announce=lambda step: echo(f"{step}...", err=True))
    if as_json:
        echo_json(result)
        return
    summary, verdicts, node = result["evaluation"], result["audits"], result["node"]
    jobs = [words.listing(words.in_order(job["devices"])) for job in node["jobs"]]
    echo(
        "",
        f"On simulated traces of unseen families: accuracy {summary['accuracy']:.1%}, "
        f"macro-F1 {summary['macro_f1']:.3f}.",
        f"Audit of the honest server: {verdicts['honest']}. "
        f"Of the one that hides training: {verdicts['hidden']}.",
        f"Of the node: {node['verdict']}. GPUs found to run as one job: "
        f"{'; '.join(jobs) or 'none'}.",
        "Its time and energy, and the compute they could hide:",
        "",
    )
    titles, *rows = result["ledger_table"]
    echo_table(titles, rows)
    echo("", f"Open {result['report']} in a browser.")


COMMANDS = (demo,)
