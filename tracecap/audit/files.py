"""An audit of stored recordings. Workers read the files; only scores and fingerprints come back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tracecap.audit import provenance
from tracecap.audit.conclusion import judge_all
from tracecap.audit.declaration import Declaration, start_of
from tracecap.audit.plan import AuditPlan, PinnedFile, load_scorer
from tracecap.audit.policy import POLICY
from tracecap.audit.provenance import Chain
from tracecap.audit.scorer import RecordingReader
from tracecap.audit.scoring.windows import Recording, Scored
from tracecap.audit.terms import Held
from tracecap.audit.verdict.coverage import declared_between
from tracecap.audit.verdict.result import AuditResult, Remark
from tracecap.checks.challenge.pattern import Challenge
from tracecap.checks.replay.search import Fingerprint, fingerprint
from tracecap.datasets.folders import files_to_analyse
from tracecap.datasets.sources import Failure, ReadOptions, list_traces, summed_files
from tracecap.datasets.store.amendments import log_path
from tracecap.errors import InputError, warn
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.signing.digests import FileDigest, digest_file, local_name
from tracecap.signing.keys import PublicKey
from tracecap.signing.terms import SignedTerms
from tracecap.survey.activity import working
from tracecap.survey.jobs import Motion, find_jobs
from tracecap.survey.result import Job
from tracecap.survey.series import Series
from tracecap.trace import Trace
from tracecap.words import count


@dataclass(frozen=True)
class Gathered:
    """The scores of some files, and what was found about the files themselves."""

    scored: list[Scored]
    remarks: list[Remark]
    jobs: list[Job]
    root: Path
    """The folder from which the recordings are named."""
    files: list[str]
    digests: list[FileDigest]
    chains: list[Chain]
    read: ReadOptions
    nonces: tuple[str, ...]
    places: dict[str, Sequence[Path | Trace]] = field(default_factory=dict)
    """By a recording's name, what it was read from."""
    committed: list[SignedTerms] = field(default_factory=list)
    """The terms of the files' chains."""


@dataclass(frozen=True)
class Audit:
    """A result, and all that went into it."""

    plan: AuditPlan
    result: AuditResult
    gathered: Gathered
    terms: tuple[SignedTerms, ...] = ()

    def reopen(self, recording: Recording) -> Trace | None:
        """None if it is no longer where it was."""
        declaration, gathered = self.plan.declaration, self.gathered
        listing = list_traces(gathered.places.get(recording.name, ()), gathered.read)
        for ref in map(declaration.attributed, listing.refs):
            device = declaration.device_of(ref.meta.device, ref.source)
            if (device, start_of(ref.meta, ref.source)) == (recording.device, recording.start):
                return ref.open()
        return None


@dataclass(frozen=True)
class _Task:
    scorer: RecordingReader | tuple[PinnedFile | None, PinnedFile | None]
    declaration: Declaration
    root: Path
    read: ReadOptions
    challenges: tuple[Challenge, ...]
    digests: bool
    summed: dict[Path, list[Path]]
    """The first file of each sum of stored files has them all, and the others have none."""


@dataclass
class _ScoredFile:
    scored: list[tuple[Scored, Fingerprint | None]] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    motions: list[Motion] = field(default_factory=list)
    digests: list[FileDigest] = field(default_factory=list)
    devices: list[tuple[str | None, str]] = field(default_factory=list)


def audit_files(
    plan: AuditPlan,
    given: Sequence[Path | Trace],
    *options: Any,
    terms: SignedTerms | None = None,
    **more: Any,
) -> Audit:
    """It takes the options of `gather`. It is held to `terms`, and to its chains' terms."""
    sources = plan.sources.get("model"), plan.sources.get("profile")
    scorer = sources if any(sources) else plan.scorer
    gathered = gather(plan.declaration, scorer, given, *options, **more)
    if known := sum(remark.kind == "fitted_on" for remark in gathered.remarks):
        warn(
            f"the model was fitted on {count(known, 'recording')} of this audit, so it judges "
            "them better than it would new ones; audit recordings that it has not seen"
        )
    bound = {name for chain in gathered.chains if chain.has_terms for name in chain.vouches_for}
    held = Held.of(plan, terms, gathered.committed, bound.issuperset(gathered.files))
    result = judge_all(plan, gathered.scored, [*held.remarks, *gathered.remarks], gathered.jobs)
    return Audit(plan, held.marked(result), gathered, held.terms)


def gather(
    declaration: Declaration,
    scorer: RecordingReader | tuple[PinnedFile | None, PinnedFile | None],
    given: Sequence[Path | Trace],
    workers: Workers = IN_PROCESS,
    read: ReadOptions | None = None,
    chain_key: PublicKey | None = None,
    *,
    nonces: Sequence[str] = (),
    digests: bool = False,
    root: Path | None = None,
) -> Gathered:
    """`digests` also hashes each file, for a bundle. A file that can't be read stops nothing."""
    read = read or ReadOptions()
    if read.sums and any(isinstance(each, Trace) for each in given):
        raise InputError("`channel='sum'` is for files; add Traces up with `sum_traces` first")
    challenges = tuple(Challenge(nonce) for nonce in dict.fromkeys(nonces))
    paths = [each for each in given if not isinstance(each, Trace)]
    files = list_files(paths)
    root = (root or common_folder(paths)).resolve()
    items: list[tuple[str, Path | Trace]] = [(local_name(file, root), file) for file in files]
    items += [
        (f"{Path(t.source).name} #{at}", t) for at, t in enumerate(given) if isinstance(t, Trace)
    ]
    sums = summed_files(files) if read.sums else []
    summed = {file: each if file == each[0] else [] for each in sums for file in each}
    # A slip shows before the long work, not after.
    for ref in list_traces(_parts(items[0][1], summed), read).refs:
        declaration.device_of(declaration.attributed(ref).meta.device, ref.source)
    chains, remarks = provenance.check_chains(files, root, chain_key)
    committed = provenance.terms_in_chains(files)

    task = _Task(scorer, declaration, root, read, challenges, digests, summed)
    outcomes = workers.map(partial(_score_file, task), items, "Scoring")
    if not any(outcome.devices for outcome in outcomes):
        raise InputError(outcomes[0].remarks[0].text if outcomes[0].remarks else "no traces found")

    names = [name for name, _ in items]
    scored, fingerprints = [], []
    for name, outcome in zip(names, outcomes, strict=True):
        devices = [declaration.device_of(*each) for each in outcome.devices]
        devices = devices or provenance.devices_named_in(name, declaration)
        remarks += [_with_device(each, devices) for each in outcome.remarks]
        if chain_key and not any(name in chain.vouches_for for chain in chains):
            text = f"{name}: is not in a chain signed by the given key"
            remarks += [Remark(kind="unsigned", text=text, device=d) for d in devices or [None]]  # type: ignore[list-item]
        for each, marks in outcome.scored:
            device = declaration.device_of(each.recording.device, each.recording.name)
            scored.append(
                replace(each, recording=each.recording.model_copy(update={"device": device}))
            )
            fingerprints.append(marks)
    policy = scorer.policy if isinstance(scorer, RecordingReader) else POLICY
    remarks += provenance.replays(scored, fingerprints, policy)
    remarks += provenance.challenges(scored, [each.nonce for each in challenges])
    remarks = [each for each in remarks if _matters(each, declaration)]
    return Gathered(
        scored,
        remarks,
        find_jobs([motion for outcome in outcomes for motion in outcome.motions]),
        root,
        names,
        [digest for outcome in outcomes for digest in outcome.digests],
        chains,
        read,
        tuple(each.nonce for each in challenges),
        {
            each.recording.name: _parts(item, summed)
            for (_, item), outcome in zip(items, outcomes, strict=True)
            for each, _ in outcome.scored
        },
        committed,
    )


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Each once, by its full path, which workers on other machines can open too."""
    files = set()
    for path in paths:
        if not (found := files_to_analyse(path)):
            raise InputError(f"{path}: holds no traces; fill it with `tracecap import`")
        files |= {file.resolve() for file in found}
    return sorted(files)


def common_folder(paths: Sequence[Path]) -> Path:
    """From which a bundle names its recordings."""
    files = list_files(paths)
    folders = [path.resolve() for path in paths if path.is_dir()]
    return Path(os.path.commonpath([*folders, *(file.parent for file in files)] or [Path()]))


def _parts(item: Path | Trace, summed: dict[Path, list[Path]]) -> Sequence[Path | Trace]:
    return summed.get(item, [item]) if isinstance(item, Path) else [item]


def _score_file(task: _Task, item: tuple[str, Path | Trace]) -> _ScoredFile:
    scorer = task.scorer
    if not isinstance(scorer, RecordingReader):
        scorer = load_scorer(*scorer, task.declaration.idle_w)
    outcome, (name, file) = _ScoredFile(), item
    listing = list_traces(_parts(file, task.summed), task.read)
    for refs in (listing.refs, listing.excluded):
        refs[:] = map(task.declaration.attributed, refs)
    outcome.remarks += [_unreadable(each, name) for each in listing.failures]
    for ref in (*listing.refs, *listing.excluded):
        start_of(ref.meta, ref.source)
        outcome.devices.append((ref.meta.device, ref.source))
        outcome.remarks += provenance.amendments(ref, name, ref in listing.excluded)
        if scorer.policy is POLICY:
            outcome.remarks += provenance.reading(ref, name)
    for ref in listing.refs:
        label = name if len(listing.refs) == 1 else f"{name} [{ref.meta.device or ref.meta.name}]"
        try:
            found = _ScoredFile()  # kept only once the samples have matched their digest
            with ref.verifying() as trace:
                _score(scorer, trace, label, task, found)
                if scorer.model and scorer.policy is POLICY:
                    found.remarks += provenance.fitted_on(scorer.model, ref, trace, label)
            outcome.scored += found.scored
            outcome.motions += found.motions
            outcome.remarks += found.remarks
        except (InputError, OSError) as error:
            remark = _unreadable(Failure.of(ref.path, error), name)
            outcome.remarks.append(remark.model_copy(update=provenance.place_of(ref)))
    if task.digests and isinstance(file, Path):
        readable = (each for each in (file, log_path(file)) if os.access(each, os.R_OK))
        outcome.digests = [digest_file(each, task.root) for each in readable]
    return outcome


def _score(
    scorer: RecordingReader, trace: Trace, name: str, task: _Task, outcome: _ScoredFile
) -> None:
    declared = task.declaration.periods
    device = trace.meta.device or task.declaration.devices[0]
    scored = scorer.score(trace, name, declared.get(device, []), task.challenges)
    if len(declared) > 1 and device in declared and len(scored.windows):
        busy = working(series := Series.of(trace), trace.meta.gpu_count)
        motion = Motion.of(device, trace.meta, series, busy)
        outcome.motions.append(motion.within([each[:2] for each in declared[device]]))
    outcome.scored.append((scored, fingerprint(trace) if len(scored.windows) else None))


def _unreadable(failure: Failure, name: str) -> Remark:
    """Named from the root, so that the result is the same wherever the evidence lies."""
    return Remark(kind="unreadable", text=failure.message.replace(str(failure.path), name))


def _with_device(remark: Remark, devices: Sequence[str]) -> Remark:
    if remark.device is None and len(set(devices)) == 1:
        return remark.model_copy(update={"device": devices[0]})
    return remark


def _matters(remark: Remark, declaration: Declaration) -> bool:
    """Not if it is known to lie outside the declared time. A relabelled start may have moved it."""
    if remark.device is None or remark.kind == "relabelled":
        return True
    periods = declaration.periods.get(remark.device, ())
    if remark.start is None or remark.end is None:
        return bool(periods)
    return declared_between(periods, remark.start.timestamp(), remark.end.timestamp()) > 0
