"""`tracecap demo`."""

from typing import Any

import click

from tracecap.cli.options import OUTPUT_FOLDER, json_option, option, seed_option, workers_options
from tracecap.cli.output import echo_result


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

    result = demo(**arguments, announce=lambda step: click.echo(f"{step}...", err=True))
    summary, verdicts = result["evaluation"], result["audits"]
    text = (
        f"\nOn simulated traces of unseen families: accuracy {summary['accuracy']:.1%}, "
        f"macro-F1 {summary['macro_f1']:.3f}.\n"
        f"Audit of the honest server: {verdicts['honest']}. "
        f"Of the one that hides training: {verdicts['hidden']}.\n"
        f"Open {result['report']} in a browser."
    )
    echo_result(as_json, result, text)


COMMANDS = (demo,)
