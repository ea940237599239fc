"""Describing a trace, a foreign file, a corpus or a model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.common import EXISTING_PATH, json_option
from tracecap.cli.output import echo_json, echo_table, printable, report_error
from tracecap.cli.reading import all_read_options
from tracecap.errors import ExitCode

if TYPE_CHECKING:
    from tracecap.datasets.options import ReadOptions
    from tracecap.datasets.store.amendments import Amendment

LISTED = 12
_FIELDS = "origin sensor coupling rig device start label family workload strategy run".split()  # noqa: SIM905


@click.command()
@click.argument("path", type=EXISTING_PATH)
@all_read_options
@json_option
def info(path: Path, read: "ReadOptions", as_json: bool) -> None:
    """Describe a trace, a foreign file, a corpus, a model or a profile."""
    from tracecap.datasets.describe import describe_file, describe_folder

    if path.is_dir():
        summary, show = describe_folder(path, read), _show_corpus
    elif fitted := _describe_fitted(path):
        summary, show = {"path": path, **fitted}, _show_fields
    else:
        summary, show = describe_file(path, read), _show_file
    (echo_json if as_json else show)(summary)
    for failure in summary.get("failed", ()):
        report_error(failure["error"])
    if summary.get("failed"):
        raise click.exceptions.Exit(ExitCode.BAD_INPUT)


def _describe_fitted(path: Path) -> dict[str, Any] | None:
    """A model or a profile. Both are safetensors, so no other file waits for their code to load."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(9)[5:] != b"\0\0\0{":
            return None
    from tracecap.audit.profile.stored import is_profile_file, load_profile, summarise_profile
    from tracecap.classifiers.model_file import describe_model, is_model_file

    if is_profile_file(path):
        return {"kind": "profile", **summarise_profile(load_profile(path))}
    return {"kind": "model", **describe_model(path)} if is_model_file(path) else None


def _show_fields(summary: dict[str, Any]) -> None:
    shown = {name: value for name, value in summary.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        click.echo(printable(f"{name.ljust(width)}  {_text(value)}"))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return _text([f"{name} {_text(each)}" for name, each in value.items()])
    if isinstance(value, list | tuple):
        more = f", and {len(value) - LISTED} more" if len(value) > LISTED else ""
        return ", ".join(map(_text, value[:LISTED])) + more
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _show_file(summary: dict[str, Any]) -> None:
    channels = summary["channels"]
    fields: dict[str, Any] = {name: summary.get(name) for name in ("path", "format", "sha256")}
    for name in _FIELDS:
        values = dict.fromkeys(each[name] for each in channels if each[name])
        fields[name] = list(values)[: 1 if name == "start" else None]
    if not fields["start"] and (local := channels[0]["settings"].get("local_start")):
        fields["start"] = f"{local} in an unknown zone; pass --timezone"
    fields["groups"] = channels[0]["groups"] if len(fields["device"]) < 2 else None
    fields["phases"] = list(dict.fromkeys(phase["name"] for phase in channels[0]["phases"]))
    _show_fields(fields)
    click.echo()
    keys = ("name", "unit", "samples", "sample_rate_hz", "duration_s", "min", "max", "mean")
    echo_table(
        ["channel", "unit", "samples", "rate (Hz)", "length (s)", "min", "max", "mean", "notes"],
        ([*(_text(channel[key]) for key in keys), _notes(channel)] for channel in channels),
    )
    _show_amendments(summary["path"], summary.get("amendments", ()))


def _notes(channel: dict[str, Any]) -> str:
    notes = [finding["check"] for finding in channel["health"]]
    notes += ["auxiliary"] * channel["auxiliary"] + ["uneven"] * (not channel["evenly_sampled"])
    if gaps := channel["gaps"]:
        lost_s = sum(gap["end_s"] - gap["start_s"] for gap in gaps)
        notes.append(f"gaps: {len(gaps)} ({lost_s:.3g} s)")
    return ", ".join(notes)


def _show_corpus(summary: dict[str, Any]) -> None:
    rates = dict.fromkeys(_text(summary[key]) for key in ("min_rate_hz", "max_rate_hz"))
    counts = {**summary["groups"], **summary["counts"]}
    _show_fields(
        {
            "path": summary["path"],
            "traces": f"{summary['traces']} ({len(summary['excluded'])} more are excluded)"
            if summary["excluded"]
            else summary["traces"],
            "length (s)": summary["duration_s"],
            "rate (Hz)": " to ".join(rates) if summary["traces"] else None,
            **{
                name: counts[name]
                for name in (*summary["counts"], *summary["groups"])
                if set(counts[name]) != {"none"}
            },
        }
    )
    for entry in [*summary["amended"], *summary["excluded"]]:
        _show_amendments(entry["path"], entry["amendments"])


def _show_amendments(path: Path, amendments: "list[Amendment]") -> None:
    for each in amendments:
        changes = [
            f"{name} {json.dumps(each.before.get(name))} -> {json.dumps(value)}"
            for name, value in each.changes.items()
        ]
        changes += {True: ["excluded"], False: ["taken back in"], None: []}[each.excluded]
        reason = f" ({each.reason})" if each.reason else ""
        when = f"{each.at:%Y-%m-%d %H:%M} UTC"
        click.echo(printable(f"{path.name}: {', '.join(changes)}, by {each.by}, {when}{reason}"))


COMMANDS = [info]
