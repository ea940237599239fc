"""`train` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.common import (
    EXISTING_PATH,
    OUTPUT_FILE,
    fitting_options,
    json_option,
    report_option,
    workers_options,
)
from tracecap.cli.output import echo_json, echo_table
from tracecap.errors import warn

if TYPE_CHECKING:
    from tracecap.classifiers.model import Model
    from tracecap.classifiers.options import FitOptions
    from tracecap.parallel import Workers

corpora_argument = click.argument(
    "corpora", nargs=-1, required=True, type=EXISTING_PATH, metavar="CORPUS..."
)
model_output_option = click.option(
    "-o", "--output", type=OUTPUT_FILE, required=True, help="The model file to write."
)


@click.command()
@corpora_argument
@model_output_option
@fitting_options
@workers_options
@json_option
def train(
    corpora: tuple[Path, ...],
    output: Path,
    fitting: "FitOptions",
    workers: "Workers",
    as_json: bool,
) -> None:
    """Fit and calibrate a model on labelled traces."""
    from tracecap.classifiers.fitting import fit_model

    model = fit_model(*fitting.prepare(corpora, workers), workers)
    summary = write_model(model, output)
    if as_json:
        echo_json(summary)
    else:
        echo_model(summary)


def write_model(model: "Model", output: Path) -> dict[str, Any]:
    """Save a new model, warn if it is weakly calibrated, and return its summary."""
    from tracecap.classifiers.model_file import save_model, summarise_model

    save_model(model, output)
    held_out = model.info.calibration.held_out
    if held_out != "family":
        basis = "calibrated on held-out runs" if held_out == "run" else "not calibrated"
        warn(
            f"the model is {basis}, so it may be too sure of unfamiliar work; "
            "give every trace a family, and each class two families or more"
        )
    return {"path": output, **summarise_model(model)}


def echo_model(summary: dict[str, Any]) -> None:
    analysis, figures = summary["analysis"], summary["held_out_figures"]
    click.echo(
        f"{summary['path']}: the {summary['classifier']} classifier, fitted on {summary['traces']} "
        f"{' and '.join(summary['origins'])} traces at {analysis['rate_hz']:,.7g} Hz, "
        f"over {analysis['window_s']:.3g} s windows"
    )
    if figures:
        click.echo(
            f"Macro-F1 {figures['macro_f1']:.3f} on its calibration folds, by "
            f"{summary['calibration']['held_out']}; `tracecap evaluate` is the stricter test"
        )


@click.command()
@corpora_argument
@click.option(
    "--hold-out",
    default="family",
    show_default=True,
    metavar="FIELD",
    help="family, run, rig, strategy or any manifest column.",
)
@fitting_options
@report_option
@workers_options
@json_option
def evaluate(
    corpora: tuple[Path, ...],
    hold_out: str,
    fitting: "FitOptions",
    report: Path | None,
    workers: "Workers",
    as_json: bool,
) -> None:
    """Test a classifier on groups of traces that it was not fitted on."""
    from tracecap.classifiers import evaluation
    from tracecap.cli.models.evasion import evaluate_strategies

    if hold_out.lower() == "strategy":
        evaluate_strategies(corpora, fitting, report, workers, as_json)
        return
    result = evaluation.evaluate(*fitting.prepare(corpora, workers), hold_out, workers)
    if report:
        from tracecap.reports.evaluation import write_evaluation_report

        write_evaluation_report(report, result)
    if as_json:
        echo_json(result.summary())
    else:
        _echo_evaluation(result.summary())


def figure_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _echo_evaluation(summary: dict[str, Any]) -> None:
    times = f", {summary['repeats']} times over" if summary["repeats"] > 1 else ""
    click.echo(
        f"The {summary['classifier']} classifier on {summary['traces']} {summary['origin']} "
        f"traces at {summary['analysis']['rate_hz']:,.7g} Hz, held out by {summary['hold_out']} "
        f"in {summary['folds']} folds{times}\n"
    )
    echo_table(
        ["figure", "value", "95% interval"],
        (
            [name, figure_text(summary[name]), " to ".join(map(figure_text, bounds or [None]))]
            for name, bounds in summary["intervals"].items()
        ),
    )
    click.echo()
    conformal = summary["conformal"]
    echo_table(
        ["true class", *(f"as {label}" for label in summary["confusion"]), "recall", "in the set"],
        (
            [
                label,
                *(f"{count:g}" for count in summary["confusion"][label].values()),
                figure_text(summary["recall"][label]),
                figure_text(covered),
            ]
            for label, covered in conformal["coverage"].items()
        ),
    )
    rates = summary["abstention"]
    click.echo(
        f"\nWith abstention, at {conformal['confidence']:.0%} {conformal['basis']} coverage: "
        f"answers {rates['coverage']:.1%}, and is wrong on {rates['wrong_share']:.1%} of all traces"
    )


COMMANDS = (train, evaluate)
