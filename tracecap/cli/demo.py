"""`tracecap demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import OUTPUT_FOLDER, json_option, seed_option, workers_options
from tracecap.cli.output import echo_json

if TYPE_CHECKING:
    from tracecap.parallel import Workers


@click.command()
@click.option(
    "-o",
    "--output",
    type=OUTPUT_FOLDER,
    default="tracecap-demo",
    show_default=True,
    metavar="DIR",
    help="Where the report, the traces and the model go.",
)
@seed_option
@workers_options
@json_option
def demo(output: Path, seed: int, workers: "Workers", as_json: bool) -> None:
    """See the whole story on simulated traces. It needs no GPU, and ends in DIR/report.html."""
    from tracecap.demo.story import run_demo

    result = run_demo(output, lambda step: click.echo(f"{step}...", err=True), seed, workers)
    summary = result.evaluation.summary()
    verdicts = {"honest": result.audits.honest.verdict, "hidden": result.audits.hidden.verdict}
    if as_json:
        files = {"report": result.report, "model": result.model}
        echo_json({"origin": "simulated", **files, "evaluation": summary, "audits": verdicts})
        return
    click.echo(
        f"\nOn simulated traces of unseen families: accuracy {summary['accuracy']:.1%}, "
        f"macro-F1 {summary['macro_f1']:.3f}.\n"
        f"Audit of the honest server: {verdicts['honest']}. "
        f"Of the one that hides training: {verdicts['hidden']}.\n"
        f"Open {result.report} in a browser."
    )


COMMANDS = (demo,)
