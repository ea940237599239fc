"""`train`, `evaluate` and `adapt`."""

from typing import Any

import click

from tracecap.cli.models.printing import echo_evaluation, echo_model, echo_strategies, figure_text
from tracecap.cli.options import (
    EXISTING_PATH,
    OUTPUT_FILE,
    code_options,
    fitting_options,
    given,
    json_option,
    model_option,
    option,
    report_option,
    table_option,
    workers_options,
)
from tracecap.cli.output import echo_json, echo_table

corpus_argument = click.argument(
    "corpus", nargs=-1, required=True, type=EXISTING_PATH, metavar="CORPUS..."
)
model_output_option = option("-o --output", "The model file to write.", OUTPUT_FILE, required=True)


@click.command()
@corpus_argument
@model_output_option
@table_option
@fitting_options
@workers_options
@json_option
def train(as_json: bool, **arguments: Any) -> None:
    """Fit and calibrate a model on labelled traces."""
    from tracecap.api import models

    summary = {"path": arguments["output"], **models.train(**given(arguments)).summary()}
    if as_json:
        echo_json(summary)
    else:
        echo_model(summary)


@click.command()
@corpus_argument
@option("--hold-out FIELD", "family, run, rig, strategy or any manifest column.", default="family")
@table_option
@fitting_options
@report_option
@workers_options
@json_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Test a classifier on groups that it was not fitted on."""
    from tracecap.api import models

    summary = models.evaluate(**given(arguments))
    if as_json:
        echo_json(summary)
    elif "strategies" in summary:
        echo_strategies(summary)
    else:
        echo_evaluation(summary)


@click.command()
@corpus_argument
@model_option
@code_options
@model_output_option
@option("--curve PNG", "Also test and plot how many captures it takes.", OUTPUT_FILE)
@workers_options
@json_option
def adapt(as_json: bool, **arguments: Any) -> None:
    """Carry a model to a new rig, with a few labelled captures."""
    from tracecap.api import models

    points: list[dict[str, Any]] = []
    model = models.adapt(**given(arguments), on_point=points.append if arguments["curve"] else None)
    summary = {"path": arguments["output"], **model.summary()}
    if as_json:
        echo_json({**summary, "curve": points})
        return
    echo_model(summary)
    if points:
        rows = ([p["captures_per_class"], *map(figure_text, p["figures"].values())] for p in points)
        echo_table(["captures per class", *points[0]["figures"]], rows)


COMMANDS = (train, evaluate, adapt)
