"""Preparing an audit: `declare` and `enroll`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracecap.cli.common import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    analysis_options,
    json_option,
    workers_options,
)
from tracecap.cli.output import echo_json, printable
from tracecap.cli.reading import read_options
from tracecap.errors import InputError, warn

if TYPE_CHECKING:
    from tracecap.audit.profile.stored import Profile
    from tracecap.datasets.sources import ReadOptions
    from tracecap.parallel import Workers

permitted_option = click.option(
    "--permitted",
    type=click.Choice(["training", "inference", "non_ai"]),
    multiple=True,
    help="A class of the declared work; may be repeated [default: inference].",
)


@click.command()
@click.argument("paths", nargs=-1, type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, metavar="TOML", help="[default: print it]")
@click.option("--operator", default="Operator's name", metavar="NAME", help="Who declares it.")
@permitted_option
@read_options
def declare(
    paths: tuple[Path, ...],
    output: Path | None,
    operator: str,
    permitted: tuple[str, ...],
    read: "ReadOptions",
) -> None:
    """Write a commented declaration to fill in, for the devices and times of any traces given."""
    from tracecap.audit.declaration_template import extent_of, template
    from tracecap.datasets.sources import find_traces
    from tracecap.files import write_text

    if output and output.exists():
        raise InputError(f"{output}: exists, and may hold a declaration; choose another name")
    devices, start, end = [read.device or "gpu-0"], read.start_utc, None
    if paths:
        devices, start, end = extent_of(find_traces(paths, read))
    text = template(devices, start, end, operator=operator, permitted=permitted or ("inference",))
    if output:
        write_text(output, text)
        click.echo(f"Wrote {output}. Check it, then run `tracecap audit {output} TRACES`.")
    else:
        click.echo(printable(text), nl=False)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, metavar="PROFILE")
@click.option(
    "--model", "model_path", type=EXISTING_FILE, help="Screen for hidden training with this model."
)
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
def enroll(
    paths: tuple[Path, ...],
    output: Path,
    model_path: Path | None,
    permitted: tuple[str, ...],
    within: Path | None,
    analysis_rate_hz: float | None,
    window_s: float | None,
    read: "ReadOptions",
    workers: "Workers",
    as_json: bool,
) -> None:
    """Learn a profile from recordings of the declared work alone.

    Give it separate runs that span the work's honest variety: twenty or more, of a minute or more.
    """
    from tracecap.audit.declaration import in_order, load_declaration
    from tracecap.audit.profile import enrolment
    from tracecap.audit.profile.stored import save_profile, summarise_profile
    from tracecap.classifiers import registry
    from tracecap.classifiers.model_file import load_model
    from tracecap.datasets.sources import find_traces

    if model_path and (analysis_rate_hz or window_s):
        raise InputError(
            "the model sets the rate and the window; drop --analysis-rate and --window"
        )
    model = load_model(model_path) if model_path else None
    declaration = load_declaration(within) if within else None
    refs = find_traces(paths, read)
    analysis = (
        model.analysis
        if model
        else registry.analysis_for(refs, registry.DEFAULT, analysis_rate_hz, window_s)
    )
    recordings = enrolment.load_enrolled(refs, analysis, workers)
    if declaration:
        recordings = enrolment.within(recordings, declaration)
    classes = in_order(set(permitted or ("inference",)))
    profile = enrolment.fit_profile(recordings, analysis, classes, model)
    save_profile(profile, output)
    for run in profile.info.runs:
        if run.set_aside:
            warn(f"{run.name} {run.set_aside}, so it is set aside; look at it with `tracecap plot`")
    if as_json:
        echo_json({"path": output, **summarise_profile(profile)})
    else:
        _echo_profile(profile, output)


def _echo_profile(profile: "Profile", path: Path) -> None:
    from tracecap import words
    from tracecap.audit.scoring.calibration import FEWEST_FOR_TAIL

    info = profile.info
    working = words.duration(len(profile.windows) * info.analysis.hop_s)
    click.echo(
        f"Wrote {path}: {' and '.join(info.classes)}, from {working} of work in "
        f"{words.count(len(info.runs), 'run')} ({' and '.join(info.origins)})."
    )
    if not info.independent_runs or len(info.runs) < FEWEST_FOR_TAIL:
        click.echo(
            f"With fewer than {FEWEST_FOR_TAIL} separate runs, an audit can clear a GPU or flag "
            "it, but can seldom support a violation."
        )
    if not info.screened_by_model and "training" not in info.classes:
        click.echo("The runs were screened only against each other; pass --model to do better.")


COMMANDS = (declare, enroll)
