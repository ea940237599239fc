"""Judging sealed segments, and keeping the evidence for each alarm."""

from collections import defaultdict, deque
from functools import partial
from pathlib import Path

from tracecap import words
from tracecap.audit import provenance
from tracecap.audit.conclusion import conclude
from tracecap.audit.plan import AuditPlan
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.windows import Scored
from tracecap.audit.terms import Held
from tracecap.audit.verdict.coverage import declared_between
from tracecap.audit.verdict.judge import Judge, JudgeState
from tracecap.audit.verdict.result import AuditResult, Episode, Remark
from tracecap.checks.replay.search import Fingerprint, fingerprint
from tracecap.datasets.store.trace_file import TraceWriter, open_trace_file
from tracecap.errors import warn
from tracecap.signing.keys import PrivateKey
from tracecap.watch.checkpoint import Checkpoint, save_checkpoint
from tracecap.watch.events import Journal
from tracecap.watch.recording.archive import Archive, number_of
from tracecap.watch.recording.full_rate import HeldSamples, write_clip
from tracecap.watch.recording.messages import Sealed
from tracecap.watch.recording.track import LEAD_WINDOWS
from tracecap.watch.sources.readings import from_unix
from tracecap.watch.status import Status

REPLAY_SEGMENTS = 120
"""Of each device. The search runs whenever half of them are new, and at the end."""
MOST_REPLAYS = 5


class Auditor:
    def __init__(
        self,
        plan: AuditPlan,
        checkpoint: Checkpoint,
        archive: Archive,
        key: PrivateKey,
        journal: Journal,
        status: Status,
    ) -> None:
        self.plan, self.checkpoint = plan, checkpoint
        self._archive, self._key, self._journal, self._status = archive, key, journal, status
        self._held = Held.of(plan, None, [archive.terms] if archive.terms else [], in_chain=True)
        for remark in self._held.remarks:
            warn(f"{remark.text}. It can't end as consistent")
        self._judges = {
            device: Judge(plan, device, checkpoint.judges.setdefault(device, JudgeState()))
            for device in plan.declaration.periods
        }
        self._spools: dict[str, list[HeldSamples]] = defaultdict(list)
        self._recent: deque[tuple[Scored, Fingerprint]] = deque(
            maxlen=REPLAY_SEGMENTS * len(self._judges)
        )
        self._clipped_until_s: dict[str, float] = defaultdict(float)
        self._unsearched = 0
        for device in self._judges:
            self._report(device)

    def result(self, until_s: float | None = None) -> AuditResult:
        until = None if until_s is None else from_unix(until_s)
        remarks = [*self._held.remarks, *self.checkpoint.remarks]
        return self._held.marked(conclude(self.plan, list(self._judges.values()), until, remarks))

    def save(self) -> None:
        self._archive.attempt(
            lambda: save_checkpoint(self.checkpoint, self._archive.folder, self._key)
        )

    def judge(self, sealed: Sealed) -> None:
        """The checkpoint comes last, so a crash can repeat an alarm but never lose one."""
        name = sealed.path.relative_to(self._archive.folder).as_posix()
        trace = open_trace_file(sealed.path).trace(0)
        scored = self.plan.scorer.score(trace, name, self._judges[str(trace.meta.device)].periods)
        recording, device = scored.recording, str(scored.recording.device)
        end_s = recording.start.timestamp() + recording.duration_s
        self._spools[device] += sealed.spools
        text = f"{device}: judged {words.duration(recording.duration_s)}"
        where = {"device": device, "start": recording.start, "end": from_unix(end_s)}
        self._journal.emit("segment", text, **where, file=name, head=self._archive.head)
        self._note_faults(device, recording.faults)
        self._step(self._judges[device], scored, sealed.path)
        self._release(device, end_s - LEAD_WINDOWS * self.plan.scorer.analysis.window_s)
        if len(scored.windows):
            self._recent.append((scored, fingerprint(trace)))
            self._unsearched += 1
        if 2 * self._unsearched >= REPLAY_SEGMENTS * len(self._judges):
            self.search_for_replays()
        self.checkpoint.judged_number = number_of(name)
        self.checkpoint.stored_until_s[device] = end_s
        self._status.devices[device].segments += 1
        self._report(device)
        self.save()
        self.prune()

    def prune(self) -> None:
        checkpoint = self.checkpoint
        if not self._archive.is_full:  # the checkpoint on disk may be behind
            pruned = self._archive.prune(checkpoint.judged_number, set(checkpoint.alarmed))
            checkpoint.alarmed = [name for name in checkpoint.alarmed if name not in pruned]
            checkpoint.pruned += len(pruned)
        self._status.used_bytes = self._archive.used_bytes()

    def _report(self, device: str) -> None:
        status = self._status.devices[device]
        status.open_episodes = self._judges[device].open_episodes
        status.stored_until_s = self.checkpoint.stored_until_s.get(device)

    def _note_faults(self, device: str, faults: tuple[str, ...]) -> None:
        status = self._status.devices[device]
        if faults and not status.fault:
            self._journal.emit("fault", f"{device}: {'; '.join(faults)}", device=device)
        status.fault = "; ".join(faults) or None

    def _step(self, judge: Judge, scored: Scored, segment: Path) -> None:
        for count, event in enumerate(judge.add(scored), 1):
            episode = event.episode
            text = f"{judge.device}: {words.FINDING_NAMES[episode.finding]}"
            if event.event == "alarm":
                text += f" from {words.timestamp(episode.start)}"
            else:
                text += f" for {words.duration(episode.duration_s)}, and now over"
            self._journal.emit(event.event, text, device=judge.device, **dict(episode))
            if event.event == "alarm":
                self._spare(episode.recording, scored.recording.name)
                clip = partial(self._keep_clip, judge.device, episode, segment, count)
                self._archive.attempt(clip, again=False)
        # A brief departure may have its alarm only once more work has been seen.
        for episode in judge.open_episodes:
            self._spare(episode.recording, scored.recording.name)

    def _spare(self, first: str, last: str) -> None:
        """Evidence adds up, so an audit needs every segment of an episode to find it again."""
        names = {first, last, *self._archive.segments_between(first, last)}
        self.checkpoint.alarmed += sorted(names - set(self.checkpoint.alarmed))

    def _keep_clip(self, device: str, episode: Episode, segment: Path, count: int) -> None:
        """Two checks often raise an alarm together, and then share one clip."""
        window_s, raised_s = self.plan.scorer.analysis.window_s, episode.raised.timestamp()
        if not self._spools[device] or raised_s <= self._clipped_until_s[device]:
            return
        start_s = max(
            episode.start.timestamp() - window_s,
            raised_s - LEAD_WINDOWS * window_s,
            self._clipped_until_s[device],
        )
        end_s = min(raised_s + window_s, self._spools[device][-1].end_s)
        self._clipped_until_s[device] = end_s
        with TraceWriter(self._archive.folder) as writer:
            if not write_clip(writer, self._spools[device], start_s, end_s, device):
                return
            path = self._archive.add_clip(writer, segment, count)
        name = path.relative_to(self._archive.folder).as_posix()
        self._journal.emit("clip", f"{device}: kept {name}", device=device, file=name)

    def _release(self, device: str, before_s: float) -> None:
        spools = self._spools[device]
        while spools and spools[0].end_s <= before_s:
            spools.pop(0).close()

    def search_for_replays(self) -> None:
        if not self._unsearched:
            return
        self._unsearched, known = 0, self.checkpoint.remarks
        scored, fingerprints = zip(*self._recent, strict=True)
        for remark in provenance.replays(scored, fingerprints, POLICY):
            own = [each for each in known if each.device == remark.device]
            if len(own) < MOST_REPLAYS and remark not in own and self._is_in_declared_time(remark):
                known.append(remark)
                where = {"device": remark.device, "start": remark.start, "end": remark.end}
                self._journal.emit("alarm", remark.text, finding="replay", **where)

    def _is_in_declared_time(self, remark: Remark) -> bool:
        assert remark.start
        assert remark.end
        periods = self._judges[str(remark.device)].periods
        return declared_between(periods, remark.start.timestamp(), remark.end.timestamp()) > 0

    def close(self) -> None:
        for spools in self._spools.values():
            for spool in spools:
                spool.close()
