"""What an audit concludes. These records are the JSON that `audit` prints and signs."""

from typing import Literal

from pydantic import AwareDatetime

from tracecap.audit.declaration import Classes
from tracecap.audit.policy import UNNAMED
from tracecap.audit.scoring.detectors import EpisodeKind
from tracecap.audit.verdict.coverage import Coverage
from tracecap.audit.verdict.judge import Episode, Use
from tracecap.trace import Origin, Record, Sensor
from tracecap.types import Verdict

RemarkKind = Literal[
    "unreadable", "replay", "unsigned", "challenge", "excluded", "relabelled", "chain", "signed"
]
_PREVENT_CLEARING: tuple[RemarkKind, ...] = ("unreadable", "replay", "unsigned", "challenge")


class Remark(Record):
    """Something found about the files, and not in their windows. It may be of no known device."""

    kind: RemarkKind
    text: str
    device: str | None = None
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None

    @property
    def prevents_clearing(self) -> bool:
        return self.kind in _PREVENT_CLEARING


class JudgedEpisode(Episode):
    share: float
    """Of the device's declared time."""
    false_alarm_chance: float
    """That this device, if honest, would show so strong an episode at any time in the audit."""
    counted_chance: float
    """The same with no extrapolation beyond the held-out runs."""
    supported: bool
    more_runs_needed: int


class DeviceResult(Record):
    device: str
    verdict: Verdict
    reasons: tuple[str, ...]
    reason_codes: tuple[str, ...] = ()
    """One for each of `reasons`. Unlike the sentences, they are stable."""
    flagged: bool
    """Whether it has any episode, however well supported."""
    false_discovery_rate: float
    """The least budget at which this device would be accused."""
    coverage: Coverage
    could_slip_s: float
    """The longest run that could have gone unseen."""
    recordings: int
    seconds: dict[Use, float]
    episode_count: dict[EpisodeKind, int]
    episode_s: dict[EpisodeKind, float]
    episodes: tuple[JudgedEpisode, ...]


class CheckResult(Record):
    finding: EpisodeKind
    permitted: Classes
    measure: Literal["probability", "distance"]
    line: float
    held_out_from: Literal["profile", "model"]
    held_out_runs: int
    held_out_s: float
    highest_held_out: float | None
    extrapolated: bool
    """Whether the threshold's rarity rests on the tail beyond the held-out runs."""


class Budget(Record):
    asked: float
    supported: bool
    chance_of_any_alarm: float
    """If every device is honest. Alarms that the budget can't support accuse nobody."""
    more_runs_needed: int
    more_s_needed: float


class AuditResult(Record):
    format_version: Literal[1] = 1
    policy: int = UNNAMED
    verdict: Verdict
    reasons: tuple[str, ...]
    reason_codes: tuple[str, ...] = ()
    """One for each of `reasons`. Unlike the sentences, they are stable."""
    notes: tuple[str, ...]
    """How the verdict must be read."""
    operator: str
    rehearsal: bool
    telemetry_only: bool
    origins: tuple[Origin, ...]
    sensors: tuple[Sensor, ...]
    start: AwareDatetime
    end: AwareDatetime
    covered_share: float
    budget: Budget
    checks: tuple[CheckResult, ...]
    known_training_caught: float | None
    remarks: tuple[Remark, ...]
    devices: tuple[DeviceResult, ...]
    """The most suspect first."""

    def __repr__(self) -> str:
        return "\n  - ".join([f"AuditResult: {self.verdict}", *self.reasons])

    __str__ = __repr__
