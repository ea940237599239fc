"""`audit` and `verify`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracecap.cli.common import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FOLDER,
    POSITIVE,
    Command,
    json_option,
    report_option,
    workers_options,
)
from tracecap.cli.output import echo_json, echo_table, printable
from tracecap.cli.reading import read_options
from tracecap.errors import InputError

if TYPE_CHECKING:
    from tracecap.audit.plan import AuditPlan
    from tracecap.audit.result import AuditResult
    from tracecap.datasets.sources import ReadOptions
    from tracecap.parallel import Workers
    from tracecap.signing.keys import PublicKey

_EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_COLOURS = {"consistent": "green", "violation": "red", "inconclusive": "yellow"}
_MOST_ROWS = 20


def plan_options(command: Command) -> Command:
    """Add DECLARATION and what it is checked with; the command receives them as `plan`."""

    @click.argument("declaration", type=EXISTING_FILE)
    @click.option("--model", type=EXISTING_FILE, help="A model from `train`, to find training.")
    @click.option(
        "--profile",
        type=EXISTING_FILE,
        help="A profile from `enroll`, to find other work [default: the declaration's].",
    )
    @click.option(
        "--budget",
        type=POSITIVE,
        default=0.05,
        show_default=True,
        metavar="P",
        help="False-alarm budget: the chance of a violation, if all is honest, in the whole audit.",
    )
    @click.option("--rehearsal", is_flag=True, help="Accept simulated traces, and say so.")
    @functools.wraps(command)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        from tracecap.audit.plan import load_plan

        names = ("declaration", "model", "profile", "budget", "rehearsal")
        plan = load_plan(*(kwargs.pop(name) for name in names))
        return command(*args, plan=plan, **kwargs)

    return wrapped


@click.command()
@plan_options
@click.argument("paths", nargs=-1, required=True, type=EXISTING_PATH)
@report_option
@click.option("-o", "--output", type=OUTPUT_FOLDER, metavar="BUNDLE", help="Write signed evidence.")
@click.option("--key", type=EXISTING_FILE, help="The private key that signs the bundle.")
@click.option(
    "--chain-key", type=EXISTING_FILE, metavar="PUB", help="Require recordings chained by this key."
)
@click.option(
    "--nonce", "nonces", multiple=True, help="A challenge that must show; may be repeated."
)
@read_options
@workers_options
@json_option
def audit(
    plan: "AuditPlan",
    paths: tuple[Path, ...],
    report: Path | None,
    output: Path | None,
    key: Path | None,
    chain_key: Path | None,
    nonces: tuple[str, ...],
    read: "ReadOptions",
    workers: "Workers",
    as_json: bool,
) -> None:
    """Check recordings of one GPU or many against a declaration.

    Exits with 0 for consistent, 3 for a violation and 4 for inconclusive.
    """
    from tracecap.audit.evidence import write_audit_bundle
    from tracecap.audit.files import audit_files
    from tracecap.errors import EXIT_CODES
    from tracecap.files import write_text
    from tracecap.signing.bundle import check_bundle_folder
    from tracecap.signing.keys import load_private_key, load_public_key

    if bool(output) != bool(key):
        raise InputError("a bundle needs both -o FOLDER and --key; `tracecap keygen` makes a key")
    if output:
        check_bundle_folder(output)
        if report and report.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{report}: is inside the bundle, which has a report of its own")
    private = load_private_key(key) if key else None
    public = load_public_key(chain_key) if chain_key else None
    done = audit_files(plan, paths, workers, read, public, nonces=nonces, digests=bool(output))
    if report or output:
        from tracecap.reports.audit import render_audit_report

        html = render_audit_report(done)
        if report:
            write_text(report, html)
        if output and private:
            write_audit_bundle(output, private, done, html)
    if as_json:
        echo_json(done.result)
    else:
        echo_result(done.result)
        if output:
            click.echo(f"\nSigned {output}. Its recordings are named from {done.root}.")
    click.get_current_context().exit(EXIT_CODES[done.result.verdict])


def _verdict_line(result: "AuditResult") -> str:
    marks = ["rehearsal"] * result.rehearsal + ["operator telemetry only"] * result.telemetry_only
    styled = click.style(result.verdict, fg=_COLOURS[result.verdict], bold=True)
    return styled + (f" ({', '.join(marks)})" if marks else "")


def echo_result(result: "AuditResult") -> None:
    from tracecap import words

    click.echo(_verdict_line(result))
    for reason in result.reasons:
        click.echo(f"  - {printable(reason)}")
    if len(result.devices) > 1:
        click.echo()
        rows = [
            [
                each.device,
                each.verdict,
                words.share(each.coverage.share),
                *(words.duration(each.episode_s.get(name, 0)) for name in words.FINDING_NAMES),
            ]
            for each in result.devices
        ]
        _echo_some(["device", "verdict", "covered", *words.FINDING_NAMES.values()], rows)
    episodes = [
        [
            device.device,
            words.FINDING_NAMES[each.finding],
            words.timestamp(each.start),
            words.timestamp(each.end),
            words.duration(each.duration_s),
            words.share(each.share),
            words.chance(each.false_alarm_chance),
        ]
        for device in result.devices
        for each in device.episodes
    ]
    if episodes:
        click.echo()
        _echo_some(["device", "episode", "start", "end", "lasted", "share", "if honest"], episodes)
    click.echo(f"\nCovered {words.share(result.covered_share)} of the declared time. Bear in mind:")
    for note in result.notes[:_MOST_ROWS]:
        click.echo(f"  - {printable(note)}")


def _echo_some(header: list[str], rows: list[list[str]]) -> None:
    echo_table(header, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        click.echo(f"and {len(rows) - _MOST_ROWS:,} more; --json lists them")


@click.command()
@click.argument("bundle", type=_EXISTING_FOLDER)
@click.option(
    "--key",
    type=EXISTING_FILE,
    required=True,
    metavar="PUB",
    help="The auditor's public key, from a source that you trust.",
)
@click.option(
    "--evidence", type=_EXISTING_FOLDER, help="The folder of recordings, to check those too."
)
@click.option("--head", metavar="DIGEST", help="Of a chain: a head that it must reach.")
@click.option("--recompute", "again", is_flag=True, help="Derive the verdict again.")
@workers_options
@json_option
def verify(
    bundle: Path,
    key: Path,
    evidence: Path | None,
    head: str | None,
    again: bool,
    workers: "Workers",
    as_json: bool,
) -> None:
    """Check an audit's bundle, or a folder of chained recordings, offline.

    Exits with 0 if it is as it was signed, whatever its verdict, and with 5 if it is not.
    """
    from tracecap import words
    from tracecap.audit.evidence import recompute, verify_audit
    from tracecap.signing.bundle import ENVELOPE_NAME
    from tracecap.signing.chain import has_chain
    from tracecap.signing.keys import key_id, load_public_key

    public = load_public_key(key)
    if head or (has_chain(bundle) and not (evidence or again or (bundle / ENVELOPE_NAME).exists())):
        if evidence or again:
            raise InputError("--head is for a chain, and --evidence and --recompute for a bundle")
        _verify_chain(bundle, public, head, as_json)
        return
    verified = verify_audit(bundle, public, evidence)
    source = None
    if again:
        recompute(verified, evidence, workers)
        source = "recordings" if evidence else "window scores"
    result, signed = verified.result, verified.bundle
    if as_json:
        shown = {"verdict", "reasons", "notes", "operator", "rehearsal", "telemetry_only"}
        echo_json(
            {
                "verified": True,
                "key_id": key_id(public),
                "signed": signed.created,
                "recordings": len(signed.recordings),
                "recordings_checked": evidence is not None,
                "recomputed_from": source,
                **result.model_dump(mode="json", include=shown),
            }
        )
        return
    recordings = words.count(len(signed.recordings), "file")
    click.echo(
        f"verified: signed by key {key_id(public)[:16]} at {words.timestamp(signed.created)}"
    )
    click.echo(f"operator: {printable(result.operator)}")
    click.echo(f"verdict: {_verdict_line(result)}")
    click.echo(
        f"recordings: {recordings}, as signed"
        if evidence
        else f"recordings: {recordings}, not checked; pass --evidence FOLDER"
    )
    if source:
        click.echo(f"recomputed: the verdict follows from the {source}")


def _verify_chain(folder: Path, key: "PublicKey", head: str | None, as_json: bool) -> None:
    from tracecap import words
    from tracecap.signing.chain import verify_chain
    from tracecap.signing.digests import EvidenceError

    chain = verify_chain(folder, key, head and head.strip().lower())
    if not chain.recordings and not chain.pruned:
        raise EvidenceError(f"{folder}: its chain vouches for no recording")
    if as_json:
        counts = {"recordings": len(chain.recordings), "pruned": len(chain.pruned)}
        facts = {"head": chain.head, "closed": chain.closed, "unsigned": chain.unsigned}
        echo_json({"verified": True, **counts, **facts})
        return
    click.echo(f"verified: a chain of {words.count(len(chain.recordings), 'recording')}, no audit")
    click.echo(f"head: {chain.head}" + ("" if chain.closed else " (not closed)"))
    for name in chain.unsigned:
        click.echo(f"not signed: {printable(name)}")


COMMANDS = (audit, verify)
