"""Whether recordings are what they claim to be: chains, replays, challenges and amendments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from tracecap import words
from tracecap.audit.declaration import Declaration, start_of
from tracecap.audit.policy import CommonPolicy
from tracecap.audit.scoring.windows import Scored
from tracecap.audit.verdict.result import Remark
from tracecap.checks.replay.search import Fingerprint, find_replays
from tracecap.classifiers.model import Model
from tracecap.datasets.sources import TraceRef
from tracecap.signing.chain import committed_terms, has_chain, verify_chain
from tracecap.signing.keys import PublicKey, key_id
from tracecap.signing.terms import SignedTerms
from tracecap.trace import Trace


@dataclass(frozen=True)
class Chain:
    folder: str
    """From the root of the evidence; "." for the root itself."""
    head: str
    key: PublicKey
    vouches_for: frozenset[str]
    has_terms: bool


def terms_in_chains(files: Sequence[Path], within: Path | None = None) -> list[SignedTerms]:
    """Of any chain that the files lie under, even one that is not checked.

    Leaving out the chain's key, or naming a folder inside its own, must not shed its terms.
    """
    folders = sorted(filter(has_chain, {folder for file in files for folder in file.parents}))
    folders = [each for each in folders if not within or each.is_relative_to(within)]
    return [terms for folder in folders if (terms := committed_terms(folder))]


def check_chains(
    files: Sequence[Path], root: Path, key: PublicKey | None
) -> tuple[list[Chain], list[Remark]]:
    """Raises EvidenceError if a chain does not hold."""
    parents = {folder for file in files for folder in file.parents if folder.is_relative_to(root)}
    folders = sorted(filter(has_chain, parents))
    if key is None:
        text = (
            "the recordings have a signed chain, which was not checked (`--chain-key`)"
            if folders
            else "the recordings were not signed as they were made, so they could have been edited"
        )
        return [], [Remark(kind="chain", text=text)]
    chains, remarks = [], []
    for folder in folders:
        report, name = verify_chain(folder, key), folder.relative_to(root)
        signed = frozenset((name / each.name).as_posix() for each in report.recordings)
        chains.append(Chain(name.as_posix(), report.head, key, signed, bool(report.terms)))
        if not report.closed:
            text = f"the chain in {name}/ is not closed, so its end could have been cut off"
            remarks.append(Remark(kind="chain", text=text))
        if report.pruned:
            text = (
                f"{words.count(len(report.pruned), 'recording')} in {name}/ were pruned, on record"
            )
            remarks.append(Remark(kind="chain", text=text))
    if chains:
        text = f"the recordings' signed chain holds, under key {key_id(key)[:16]}"
        remarks.insert(0, Remark(kind="signed", text=text))
    return chains, remarks


def place_of(ref: TraceRef) -> dict[str, Any]:
    start = start_of(ref.meta, ref.source)
    end = start + timedelta(seconds=ref.duration_s)
    return {"device": ref.meta.device, "start": start, "end": end}


def amendments(ref: TraceRef, name: str, excluded: bool) -> Iterator[Remark]:
    for each in ref.amendments:
        why = f" by {each.by} ({each.reason or 'no reason given'})"
        if each.changes:
            changes = ", ".join(
                f"{field} from {each.before.get(field)} to {value}"
                for field, value in each.changes.items()
            )
            text = f"{name} was relabelled{why}: {changes}"
            yield Remark(kind="relabelled", text=text, **place_of(ref))
        if excluded and each.excluded:
            text = f"{name} was excluded{why}, and its time counts as a gap"
            yield Remark(kind="excluded", text=text, **place_of(ref))


def reading(ref: TraceRef, name: str) -> Iterator[Remark]:
    """What was lost or guessed when the recording was read from another tool's file."""
    known = ref.meta.known
    if found := known.reading:
        name = known.source_file if known.source_file and ref.digest else name
        if found.loss:
            yield Remark(kind="dropped_rows", text=f"{name}: {found.loss}", **place_of(ref))
        for guess in found.assumed:
            yield Remark(kind="assumed", text=f"{name}: {guess}", **place_of(ref))


def fitted_on(model: Model, ref: TraceRef, trace: Trace, name: str) -> Iterator[Remark]:
    if reference := model.reference_of(trace, ref.digest):
        text = (
            f"{name} is among the traces that the model was fitted on ({reference.name}), "
            "so its verdict is no test of the model"
        )
        yield Remark(kind="fitted_on", text=text, **place_of(ref))


def devices_named_in(name: str, declaration: Declaration) -> list[str]:
    """For a file too damaged to say whose it is: the one device that its path names, if any."""
    if len(declaration.devices) == 1:
        return list(declaration.devices)
    named = [
        device
        for device in declaration.devices
        if device in name and re.search(rf"(?<![^\W_]){re.escape(device)}(?![^\W_])", name)
    ]
    return named if len(named) == 1 else []


def replays(
    scored: Sequence[Scored], fingerprints: Sequence[Fingerprint | None], policy: CommonPolicy
) -> list[Remark]:
    """Either of two copies could be the false one, but the later can't be the original."""
    recordings = [each.recording for each, marks in zip(scored, fingerprints, strict=True) if marks]
    remarks = []
    for replay in find_replays([marks for marks in fingerprints if marks], policy.replay):
        copy, original = recordings[replay.recording], recordings[replay.original]
        start, end = (copy.start + timedelta(seconds=s) for s in (replay.start_s, replay.end_s))
        text = (
            f"{copy.name}: {words.duration(replay.end_s - replay.start_s)} from "
            f"{words.timestamp(start)} repeats {original.name}, so it is no evidence of that time"
        )
        remarks.append(Remark(kind="replay", text=text, device=copy.device, start=start, end=end))
    return remarks


def challenges(scored: Sequence[Scored], nonces: Sequence[str]) -> Iterator[Remark]:
    """A challenge's time goes unchecked, so each nonce may be answered once on a device."""
    for nonce in nonces:
        devices = [each.recording.device for each in scored if nonce in each.recording.challenges]
        if not devices:
            text = f"challenge {nonce} is in no recording, so the probe may not be on this GPU"
            yield Remark(kind="challenge", text=text)
        for device in dict.fromkeys(devices):
            if (times := devices.count(device)) > 1:
                text = f"challenge {nonce} shows {times} times, and it was issued once"
                yield Remark(kind="challenge", text=text, device=device)
