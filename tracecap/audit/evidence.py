"""What an audit's bundle holds, and deriving its verdict again. docs/file-formats.md has more."""

import csv
import io
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import ValidationError

from tracecap.audit.files import Audit, audit_files, judge_all
from tracecap.audit.plan import AuditPlan, load_plan
from tracecap.audit.policy import policy_of
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.windows import WINDOW, Recording, Scored
from tracecap.audit.verdict.result import AuditResult
from tracecap.datasets.sources import ReadOptions
from tracecap.errors import InputError, newer_format
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.signing.bundle import Bundle, verify_bundle, write_bundle
from tracecap.signing.chain import verify_chain
from tracecap.signing.digests import EvidenceError, locate
from tracecap.signing.keys import PrivateKey, PublicKey, load_public_key
from tracecap.trace import Record

FORMAT_VERSION = 1
SOURCE_NAMES = {
    "declaration": "declaration.toml",
    "model": "model.safetensors",
    "profile": "profile.safetensors",
}
RESULT_NAME = "result.json"
INPUTS_NAME = "inputs.json"
WINDOWS_NAME = "windows.csv"
REPORT_NAME = "report.html"
CHAIN_KEY_NAME = "chain.pub"

_COLUMNS: tuple[str, ...] = WINDOW.names or ()
_LIBRARIES = ("tracecap", "numpy", "scipy", "soxr", "h5py")
_NUMBERS_AGREE = 0.02
"""Other processors round the features differently, which can move a score a little."""


class Inputs(Record):
    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    read: ReadOptions
    nonces: tuple[str, ...]
    files: tuple[str, ...]
    chain_heads: dict[str, str]
    recordings: tuple[Recording, ...]


@dataclass(frozen=True)
class Verified:
    bundle: Bundle
    result: AuditResult
    inputs: Inputs


def write_audit_bundle(folder: Path, key: PrivateKey, audit: Audit, report_html: str) -> None:
    """`audit` must have been run with `digests`."""
    plan, result = audit.plan, audit.result
    inputs = Inputs(
        versions={name: version(name) for name in _LIBRARIES},
        read=audit.read,
        nonces=audit.nonces,
        files=tuple(audit.files),
        chain_heads={chain.folder: chain.head for chain in audit.chains},
        recordings=tuple(each.recording for each in audit.scored),
    )
    files = {SOURCE_NAMES[name]: source.read() for name, source in plan.sources.items()}
    files[RESULT_NAME] = result.model_dump_json(indent=2).encode()
    files[INPUTS_NAME] = inputs.model_dump_json(indent=2).encode()
    files[WINDOWS_NAME] = _windows_csv(audit.scored)
    files[REPORT_NAME] = report_html.encode()
    for chain in audit.chains[:1]:
        files[CHAIN_KEY_NAME] = chain.key.public_bytes(
            Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
        )
    claims = result.model_dump(
        mode="json",
        include={"verdict", "operator", "rehearsal", "telemetry_only", "start", "end", "policy"},
    )
    claims["chain_heads"] = inputs.chain_heads
    write_bundle(folder, key, files=files, recordings=audit.digests, claims=claims)


def _windows_csv(scored: list[Scored]) -> bytes:
    """A recording is its place in inputs.json, so no text from a trace reaches a spreadsheet."""
    lines = [",".join(("recording", *_COLUMNS))]
    for number, each in enumerate(scored):
        for start_s, end_s, activity, load, *shares, unfamiliar, distance in each.windows.tolist():
            scores = ",".join(f"{share:.4f}" for share in shares)
            lines.append(
                f"{number},{start_s:.4f},{end_s:.4f},{Activity(activity).name.lower()},"
                f"{load:.4g},{scores},{unfamiliar:d},{distance:.4f}"
            )
    return "\n".join([*lines, ""]).encode()


def _read_windows(content: bytes, recordings: tuple[Recording, ...]) -> list[Scored]:
    rows: list[list[tuple[float, ...]]] = [[] for _ in recordings]
    lines = csv.reader(io.StringIO(content.decode()))
    next(lines)
    for number, start_s, end_s, activity, *scores in lines:
        row = (float(start_s), float(end_s), Activity[activity.upper()], *map(float, scores))
        rows[int(number)].append(row)
    return [
        Scored(*pair) for pair in zip(recordings, (np.array(r, WINDOW) for r in rows), strict=True)
    ]


def verify_audit(folder: Path, key: PublicKey, evidence: Path | None = None) -> Verified:
    """Raises EvidenceError unless the bundle, and any `evidence`, are as they were signed."""
    bundle = verify_bundle(folder, key, evidence)
    try:
        document = json.loads(bundle.read(INPUTS_NAME))
        if document["format_version"] > FORMAT_VERSION:
            raise newer_format(folder, "audit", document["format_version"], FORMAT_VERSION)
        inputs = Inputs.model_validate(document)
        result = AuditResult.model_validate_json(bundle.read(RESULT_NAME))
    except InputError:
        raise
    except (ValidationError, ValueError, LookupError, TypeError) as error:
        raise EvidenceError(f"{folder}: is signed, but does not hold a tracecap audit") from error
    if bundle.claims.get("verdict") != result.verdict:
        raise EvidenceError(f"{folder}: its statement and its result give different verdicts")
    for name, head in inputs.chain_heads.items() if evidence else ():
        assert evidence
        chained = evidence if name == "." else locate(name, evidence)
        verify_chain(chained, load_public_key(bundle.path(CHAIN_KEY_NAME)), head)
    return Verified(bundle, result, inputs)


def recompute(verified: Verified, evidence: Path | None, workers: Workers = IN_PROCESS) -> None:
    """From the recordings if their folder is given, and else from the signed window scores."""
    bundle, signed, inputs = verified.bundle, verified.result, verified.inputs
    plan = _plan(bundle, signed)
    try:
        scored = _read_windows(bundle.read(WINDOWS_NAME), inputs.recordings)
    except (ValueError, LookupError, StopIteration) as error:
        raise EvidenceError(f"{bundle.folder / WINDOWS_NAME}: is signed, but malformed") from error
    _compare(signed, judge_all(plan, scored, signed.remarks), "its window scores", bundle)
    if evidence is None:
        return
    files = [locate(name, evidence) for name in inputs.files]
    chain_key = load_public_key(bundle.path(CHAIN_KEY_NAME)) if inputs.chain_heads else None
    again = audit_files(
        plan, files, workers, inputs.read, chain_key, nonces=inputs.nonces, root=evidence
    )
    _compare(signed, again.result, "the recordings", bundle)


def _plan(bundle: Bundle, result: AuditResult) -> AuditPlan:
    """The declaration may name a profile anywhere, so only the bundle's own is ever opened."""
    policy = policy_of(result.policy, bundle.folder)
    paths = {k: bundle.path(name) for k, name in SOURCE_NAMES.items() if name in bundle.files}
    try:
        return load_plan(
            bundle.path(SOURCE_NAMES["declaration"]),
            paths.get("model"),
            paths.get("profile"),
            result.budget.asked,
            result.rehearsal,
            follow_profile=False,
            policy=policy,
        )
    except InputError as error:
        raise EvidenceError(f"{bundle.folder}: can't be recomputed: {error}") from error


def _compare(signed: AuditResult, found: AuditResult, source: str, bundle: Bundle) -> None:
    """Findings and figures must agree. The wording may change between releases."""
    ours = {device.device: device for device in found.devices}
    difference = None
    if signed.verdict != found.verdict:
        difference = f"the verdict is {found.verdict}, not {signed.verdict}"
    elif ours.keys() != {device.device for device in signed.devices}:
        difference = "other devices are audited"
    elif (signed.origins, signed.sensors) != (found.origins, found.sensors):
        difference = "the traces have another origin or sensor"
    for theirs in () if difference else signed.devices:
        device = ours[theirs.device]
        slack_s = _NUMBERS_AGREE * device.coverage.declared_s
        figures = [(theirs.coverage.covered_s, device.coverage.covered_s)]
        figures += [(s, device.episode_s.get(name, 0.0)) for name, s in theirs.episode_s.items()]
        if device.verdict != theirs.verdict:
            difference = f"device {device.device} is {device.verdict}, not {theirs.verdict}"
        elif theirs.episode_s.keys() != device.episode_s.keys() or any(
            abs(first - second) > slack_s for first, second in figures
        ):
            difference = f"device {device.device} has other episodes or coverage"
    if difference:
        raise EvidenceError(
            f"{bundle.folder}: does not follow from {source}: {difference} (it was made by "
            f"tracecap {bundle.tool_version}, and this is {version('tracecap')})"
        )
