"""The evidence bundle: a folder of files, and a DSSE envelope round an in-toto statement."""

import base64
import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, JsonValue

from tracecap.errors import InputError, newer_format
from tracecap.files import partial_path
from tracecap.signing.digests import (
    EvidenceError,
    FileDigest,
    check_file,
    is_local_name,
    locate,
    names_under,
)
from tracecap.signing.keys import PRIVATE_KEY_MARK, PrivateKey, PublicKey, is_signed, key_id, sign
from tracecap.trace import Record

FORMAT_VERSION = 1
ENVELOPE_NAME = "envelope.json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:tracecap:audit"

_MALFORMED = (ValueError, LookupError, TypeError, RecursionError)


class _Predicate(Record):
    format_version: int
    tool_version: str
    created: AwareDatetime
    recordings: tuple[FileDigest, ...]
    claims: dict[str, JsonValue]


@dataclass(frozen=True)
class Bundle:
    """A bundle that verified."""

    folder: Path
    files: dict[str, FileDigest]
    claims: dict[str, JsonValue]
    created: datetime
    tool_version: str
    recordings: tuple[FileDigest, ...]

    def path(self, name: str) -> Path:
        """One of the signed files, checked afresh."""
        if name not in self.files:
            raise EvidenceError(f"{self.folder}: holds no signed file {name!r}")
        return check_file(self.files[name], self.folder)

    def read(self, name: str) -> bytes:
        return self.path(name).read_bytes()


def write_bundle(
    folder: Path,
    key: PrivateKey,
    *,
    files: Mapping[str, Path | bytes],
    recordings: Sequence[FileDigest] = (),
    claims: Mapping[str, JsonValue],
) -> None:
    """Copy `files` into `folder`, and sign them, the `recordings` in order, and the `claims`.

    Recordings are large, so they stay where they are. The folder appears whole or not at all.
    """
    check_bundle_folder(folder)
    for name in [*files, *(recording.name for recording in recordings)]:
        if not is_local_name(name) or name == ENVELOPE_NAME:
            raise InputError(f"{name!r} can't be named in a bundle; expected a plain relative path")
    predicate = _Predicate(
        format_version=FORMAT_VERSION,
        tool_version=version("tracecap"),
        created=datetime.now(UTC),
        recordings=tuple(recordings),
        claims=dict(claims),
    )
    folder = folder.resolve()
    draft, replaced = partial_path(folder.parent), partial_path(folder.parent)
    try:
        statement = {
            "_type": STATEMENT_TYPE,
            "subject": [_add_file(draft, name, files[name]) for name in sorted(files)],
            "predicateType": PREDICATE_TYPE,
            "predicate": predicate.model_dump(mode="json"),
        }
        payload = json.dumps(statement, allow_nan=False).encode()
        _refuse_private_key("the claims", payload)
        signature = sign(key, PAYLOAD_TYPE, payload)
        _add_file(draft, ENVELOPE_NAME, _envelope(payload, signature, key.public_key()))
        if folder.exists():
            folder.rename(replaced)
        draft.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def check_bundle_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier bundle, since it will be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; expected a folder for the bundle")
    if folder.resolve() == Path.cwd():
        raise InputError(f"{folder}: is the working folder; give the bundle a folder of its own")
    others = names_under(folder)
    try:
        payload, _ = _open_envelope((folder / ENVELOPE_NAME).read_bytes())
        others -= {ENVELOPE_NAME, *(each["name"] for each in json.loads(payload)["subject"])}
    except (OSError, *_MALFORMED):
        pass
    if others:
        raise InputError(
            f"{folder}: holds {min(others)}, which is not part of a bundle; "
            "give the bundle a folder of its own"
        )


def _add_file(folder: Path, name: str, source: Path | bytes) -> dict[str, Any]:
    content = source.read_bytes() if isinstance(source, Path) else source
    _refuse_private_key(name, content)
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return {
        "name": name,
        "digest": {"sha256": hashlib.sha256(content).hexdigest()},
        "annotations": {"size_bytes": len(content)},
    }


def _refuse_private_key(name: str, content: bytes) -> None:
    if PRIVATE_KEY_MARK in content:
        raise InputError(f"{name}: holds a private key, which must never be in a bundle")


def _envelope(payload: bytes, signature: bytes, key: PublicKey) -> bytes:
    envelope = {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key_id(key), "sig": base64.b64encode(signature).decode()}],
    }
    return json.dumps(envelope, indent=2).encode() + b"\n"


def _open_envelope(content: bytes) -> tuple[bytes, bytes]:
    envelope = json.loads(content)
    return base64.b64decode(envelope["payload"]), base64.b64decode(envelope["signatures"][0]["sig"])


def verify_bundle(folder: Path, key: PublicKey, evidence: Path | None = None) -> Bundle:
    """Check every byte of a bundle against `key`, and its recordings if their folder is given."""
    for given in (folder, evidence):
        if given and not given.is_dir():
            raise InputError(f"{given}: is not a folder; a bundle and its evidence are folders")
    path = locate(ENVELOPE_NAME, folder)
    files, predicate = _parse_statement(_signed_payload(path, key), path)
    if added := names_under(folder) - {ENVELOPE_NAME, *files}:
        raise EvidenceError(f"{folder / min(added)}: was added after the bundle was signed")
    for file in files.values():
        check_file(file, folder)
    for recording in predicate.recordings:
        if not is_local_name(recording.name):
            raise EvidenceError(f"{path}: names {recording.name!r}, outside the folder of evidence")
        if evidence:
            check_file(recording, evidence)
    about = (predicate.claims, predicate.created, predicate.tool_version)
    return Bundle(folder, files, *about, predicate.recordings)


def _signed_payload(path: Path, key: PublicKey) -> bytes:
    if not path.is_file():
        raise EvidenceError(f"{path}: is missing, so this folder is not a signed bundle")
    content = path.read_bytes()
    try:
        payload, signature = _open_envelope(content)
    except _MALFORMED as error:
        raise EvidenceError(f"{path}: is not a DSSE envelope") from error
    if not is_signed(key, signature, PAYLOAD_TYPE, payload):
        raise EvidenceError(
            f"{path}: was not signed by key {key_id(key)[:16]}, or has been changed"
        )
    # The signature leaves the wrapping open to change, so that is compared too.
    if content != _envelope(payload, signature, key):
        raise EvidenceError(f"{path}: has changed since it was signed")
    return payload


def _parse_statement(payload: bytes, path: Path) -> tuple[dict[str, FileDigest], _Predicate]:
    try:
        statement = json.loads(payload)
        if (statement["_type"], statement["predicateType"]) != (STATEMENT_TYPE, PREDICATE_TYPE):
            raise ValueError("it is of another type")
        found = int(statement["predicate"]["format_version"])
        if found <= FORMAT_VERSION:
            files = [
                FileDigest(name=each["name"], **each["digest"], **each["annotations"])
                for each in statement["subject"]
            ]
            predicate = _Predicate.model_validate(statement["predicate"])
            return {file.name: file for file in files}, predicate
    except _MALFORMED as error:
        raise EvidenceError(f"{path}: is signed, but is not a tracecap statement") from error
    raise newer_format(path, "bundle", found, FORMAT_VERSION)
