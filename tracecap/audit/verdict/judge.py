"""Step two of an audit: one device's windows, taken in time order, in flat memory."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, Field

from tracecap.audit.declaration import Period
from tracecap.audit.plan import AuditPlan
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.detectors import EpisodeKind
from tracecap.audit.scoring.windows import Recording, Scored
from tracecap.audit.verdict.coverage import Watched, declared_between
from tracecap.audit.verdict.episodes import Alarm, Hit, State, Tracker
from tracecap.errors import unknown_name
from tracecap.trace import Origin, Record, Sensor

MOST_FAULTS = 5

Use = Literal["working", "idle", "loading", "challenge", "unfamiliar", "dead"]
_USES: dict[int, Use] = {
    Activity.BUSY: "working",
    Activity.EDGE: "working",
    Activity.LOADING: "loading",
    Activity.IDLE: "idle",
    Activity.DEAD: "dead",
    Activity.CHALLENGE: "challenge",
}


class Episode(Record):
    """Its ends are known to within about half a window."""

    finding: EpisodeKind
    start: AwareDatetime
    end: AwareDatetime
    raised: AwareDatetime
    duration_s: float
    windows: int
    peak: float
    line: float
    """The threshold."""
    measure: Literal["probability", "distance"]
    recording: str


@dataclass(frozen=True)
class EpisodeChange:
    event: Literal["alarm", "cleared"]
    episode: Episode


class Exposure(State):
    """How many trials a check has had."""

    windows: int = 0
    stretches: int = 0


class JudgeState(State):
    format_version: Literal[1] = 1
    last_end_s: float = 0.0
    """Unix time at which the latest recording ended."""
    recordings: int = 0
    origins: list[Origin] = Field(default_factory=list)
    sensors: list[Sensor] = Field(default_factory=list)
    faults: list[str] = Field(default_factory=list)
    faulty_recordings: int = 0
    short_recordings: int = 0
    overlap_s: float = 0.0
    challenges: list[str] = Field(default_factory=list)
    seconds: dict[Use, float] = Field(default_factory=dict)
    watched: Watched = Field(default_factory=Watched)
    window_end_s: float = 0.0
    period_start_s: float = 0.0
    trackers: dict[str, Tracker] = Field(default_factory=dict)
    exposure: dict[str, Exposure] = Field(default_factory=dict)
    copied_windows: int = 0
    alarms: list[Alarm] = Field(default_factory=list)
    """Closed ones. Past the policy's limit, the weakest go, but stay in the two totals below."""
    episode_count: dict[EpisodeKind, int] = Field(default_factory=dict)
    episode_s: dict[EpisodeKind, float] = Field(default_factory=dict)


class Judge:
    def __init__(self, plan: AuditPlan, device: str, state: JudgeState | None = None) -> None:
        if device not in plan.declaration.periods:
            raise unknown_name("device", device, plan.declaration.periods)
        self.plan, self.device = plan, device
        self.state = state or JudgeState()
        self.periods = plan.declaration.periods[device]
        self._starts_s = [period.start_s for period in self.periods]

    @property
    def open_alarms(self) -> list[Alarm]:
        found = (tracker.unfinished() for tracker in self.state.trackers.values())
        return [alarm for alarm in found if alarm]

    @property
    def open_episodes(self) -> list[Episode]:
        return [self.episode(alarm) for alarm in self.open_alarms]

    def episode(self, alarm: Alarm) -> Episode:
        check = self.plan.checks_by_key[alarm.check]
        return Episode(
            finding=check.finding,
            start=_from_unix(alarm.start_s),
            end=_from_unix(alarm.end_s),
            raised=_from_unix(alarm.raised_s),
            duration_s=round(alarm.end_s - alarm.start_s, 3),
            windows=alarm.windows,
            peak=check.shown(alarm.peak),
            line=check.shown(check.threshold),
            measure="probability" if check.classes else "distance",
            recording=alarm.recording,
        )

    def add(self, scored: Scored) -> list[EpisodeChange]:
        """Take the device's next recording. Any of it outside the declared time is ignored."""
        recording, windows = scored.recording, scored.windows
        zero_s = recording.start.timestamp()
        if not declared_between(self.periods, zero_s, zero_s + recording.duration_s):
            return []
        self._note(recording, zero_s)
        self.state.short_recordings += not (len(windows) or recording.faults)
        starts_s, ends_s = zero_s + windows["start_s"], zero_s + windows["end_s"]
        judged = {
            key: (check.judges(windows).tolist(), check.scores(windows).tolist())
            for key, check in self.plan.checks_by_key.items()
        }
        events: list[EpisodeChange] = []
        columns = (
            starts_s,
            ends_s,
            windows["activity"],
            windows["unfamiliar"],
            windows["distance"],
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (start_s, end_s, activity, unfamiliar, distance) in enumerate(rows):
            if not (period := self._period_of(start_s, end_s)):
                continue
            start_s, end_s = max(start_s, period.start_s), min(end_s, period.end_s)
            events += self._break_before(start_s, end_s, period)
            checks = self.plan.checks[period.permitted]
            has_profile = any(not check.classes for check in checks)
            # With a profile, it is the profile that vouches for a window, not the model's corpus.
            unfamiliar = unfamiliar and bool(checks) and not has_profile
            self._cover(start_s, end_s, "unfamiliar" if unfamiliar else _USES[activity])
            if (
                has_profile
                and activity == Activity.BUSY
                and distance < self.plan.policy.copy_distance
            ):
                self.state.copied_windows += 1
            for check in checks:
                counts, score = (column[row] for column in judged[check.key])
                if activity == Activity.EDGE and not counts:
                    continue  # if it had a vote, frequent pauses could outvote any work
                over = score if counts and score > check.threshold else None
                seen = (start_s, end_s, unfamiliar, recording.name)
                events += self._step(check.key, counts, over, *seen)
        return events

    def _note(self, recording: Recording, zero_s: float) -> None:
        state, end_s = self.state, zero_s + recording.duration_s
        state.recordings += 1
        state.origins = sorted({*state.origins, recording.origin})
        state.sensors = sorted({*state.sensors, recording.sensor})
        state.challenges += recording.challenges
        if recording.faults:
            state.faulty_recordings += 1
            if len(state.faults) < MOST_FAULTS:
                state.faults.append(f"{recording.name}: {'; '.join(recording.faults)}")
        if (overlap_s := min(state.last_end_s, end_s) - zero_s) > self.plan.policy.clock_slack_s:
            state.overlap_s += overlap_s
        state.last_end_s = max(state.last_end_s, end_s)

    def _period_of(self, start_s: float, end_s: float) -> Period | None:
        """A window across a boundary may hold work that was permitted on the other side."""
        period = self.periods[max(bisect_right(self._starts_s, (start_s + end_s) / 2) - 1, 0)]
        inside_s = min(end_s, period.end_s) - max(start_s, period.start_s)
        return period if inside_s >= self.plan.policy.inside_share * (end_s - start_s) else None

    def _break_before(self, start_s: float, end_s: float, period: Period) -> list[EpisodeChange]:
        """Votes are not carried over a gap, or into another span."""
        state, events = self.state, []
        follows = start_s - self.plan.scorer.analysis.hop_s <= state.window_end_s <= end_s
        if not follows or period.start_s != state.period_start_s:
            for tracker in state.trackers.values():
                if alarm := tracker.unfinished():
                    events += [] if tracker.alarm else [EpisodeChange("alarm", self.episode(alarm))]
                    events.append(self._file(alarm))
            state.trackers = {}
        state.window_end_s, state.period_start_s = end_s, period.start_s
        return events

    def _cover(self, start_s: float, end_s: float, use: Use) -> None:
        state, watched = self.state, self.state.watched
        if use in ("unfamiliar", "dead"):
            new_s = min(end_s - start_s, self.plan.scorer.analysis.hop_s)
        else:
            before_s = watched.until_s
            new_s = watched.cover(self.periods, start_s, end_s)
            if use in ("idle", "loading") and not self.plan.scorer.idle.by_level:
                watched.note_quiet(new_s)
            else:
                watched.end_quiet(self.periods, before_s, self.plan.declaration.longest_quiet_s)
        state.seconds[use] = state.seconds.get(use, 0.0) + new_s

    def _step(
        self,
        key: str,
        counts: bool,
        over: float | None,
        start_s: float,
        end_s: float,
        unfamiliar: bool,
        recording: str,
    ) -> list[EpisodeChange]:
        state = self.state
        if key not in state.trackers:
            state.trackers[key] = Tracker(check=key)
            state.exposure.setdefault(key, Exposure()).stretches += 1
        tracker, hit = state.trackers[key], None
        state.exposure[key].windows += counts
        if over is not None:
            middle_s = (start_s + end_s) / 2
            hit = Hit(
                index=tracker.windows,
                from_s=middle_s if tracker.windows else start_s,
                to_s=middle_s,
                known_s=end_s,
                score=over,
                unfamiliar=unfamiliar,
                recording=recording,
            )
        opened, closed = tracker.step(hit, self.plan.policy)
        if opened:
            return [EpisodeChange("alarm", self.episode(opened))]
        return [self._file(closed)] if closed else []

    def _file(self, alarm: Alarm) -> EpisodeChange:
        state, episode = self.state, self.episode(alarm)
        finding = episode.finding
        state.episode_count[finding] = state.episode_count.get(finding, 0) + 1
        state.episode_s[finding] = state.episode_s.get(finding, 0.0) + episode.duration_s
        state.alarms.append(alarm)
        if len(state.alarms) > self.plan.policy.most_episodes:
            checks = self.plan.checks_by_key
            state.alarms.remove(min(state.alarms, key=lambda a: a.peak - checks[a.check].threshold))
        return EpisodeChange("cleared", episode)


def _from_unix(unix_s: float) -> datetime:
    return datetime.fromtimestamp(round(unix_s, 3), UTC)
