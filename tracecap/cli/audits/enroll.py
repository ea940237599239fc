"""Preparing an audit: `declare` and `enroll`."""

from pathlib import Path
from typing import Any

import click

from tracecap import words
from tracecap.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    analysis_options,
    given,
    json_option,
    read_options,
    workers_options,
)
from tracecap.cli.output import echo_json, printable

permitted_option = click.option(
    "--permitted",
    type=click.Choice(["training", "inference", "non_ai"]),
    multiple=True,
    help="A class of the declared work; may be repeated [default: inference].",
)


@click.command()
@click.argument("traces", metavar="[PATHS]...", nargs=-1, type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, metavar="TOML", help="[default: print it]")
@click.option("--operator", default="Operator's name", metavar="NAME", help="Who declares it.")
@permitted_option
@read_options
def declare(**arguments: Any) -> None:
    """Write a commented declaration to fill in.

    Given traces, it fills in their devices and times.
    """
    from tracecap.api.enroll import declare

    text = declare(**given(arguments))
    if output := arguments["output"]:
        click.echo(f"Wrote {output}. Check it, then run `tracecap audit {output} TRACES`.")
    else:
        click.echo(printable(text), nl=False)


@click.command()
@click.argument("traces", metavar="PATHS...", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, metavar="PROFILE")
@click.option("--model", type=EXISTING_FILE, help="Screen for hidden training with this model.")
@permitted_option
@click.option(
    "--within",
    type=EXISTING_FILE,
    metavar="TOML",
    help="Use only the devices and spans of this declaration.",
)
@analysis_options
@read_options
@workers_options
@json_option
def enroll(as_json: bool, output: Path, **arguments: Any) -> None:
    """Learn a profile from recordings of the declared work.

    Give it separate runs that span the work's honest variety: twenty or more, of a minute or more.
    """
    from tracecap.api.enroll import enroll

    summary = enroll(output=output, **given(arguments)).summary()
    if as_json:
        return echo_json({"path": output, **summary})
    click.echo(
        f"Wrote {output}: {' and '.join(summary['classes'])}, from "
        f"{words.duration(summary['working_s'])} of work in {words.count(summary['runs'], 'run')} "
        f"({' and '.join(summary['origins'])})."
    )
    return None


COMMANDS = (declare, enroll)
