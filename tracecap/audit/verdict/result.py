"""What an audit concludes. These records are the JSON that `audit` prints and signs."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from tracecap.audit.declaration import Classes
from tracecap.audit.policy import UNNAMED
from tracecap.audit.scoring.detectors import EpisodeKind
from tracecap.audit.verdict.coverage import Coverage
from tracecap.audit.verdict.ledger import Ledger
from tracecap.audit.verdict.tally import Use
from tracecap.survey.result import Job
from tracecap.trace import Origin, Record, Sensor
from tracecap.types import Verdict

RemarkKind = Literal[
    "unreadable",
    "replay",
    "unsigned",
    "challenge",
    "excluded",
    "relabelled",
    "chain",
    "signed",
    "fitted_on",
    "earlier",
    "other_terms",
    "dropped_rows",
    "assumed",
]
_PREVENT_CLEARING: tuple[RemarkKind, ...] = (
    "unreadable",
    "replay",
    "unsigned",
    "challenge",
    "earlier",
    "other_terms",
)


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
    measure: Literal["probability", "distance", "load"]
    recording: str


class JudgedEpisode(Episode):
    share: float
    """Of the device's declared time."""
    false_alarm_chance: float
    """A p-value: that any device, if all are honest, gives so much evidence at any time."""
    counted_chance: float
    """The same. Under policy 1, the other rested on an assumed tail."""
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
    """Its least p-value. That allows for the whole fleet, so it bounds this rate too."""
    coverage: Coverage
    could_slip_s: float
    """The longest run that could have gone unseen."""
    recordings: int
    seconds: dict[Use, float]
    episode_count: dict[EpisodeKind, int]
    episode_s: dict[EpisodeKind, float]
    episodes: tuple[JudgedEpisode, ...]
    ledger: Ledger | None = None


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
    """Under policy 1, whether the threshold's rarity rested on an assumed tail."""
    stretch_s: float | None = None
    honest_rate_bound: float | None = None
    shortest_accused_s: float | None = None
    """The least unbroken work over the threshold that is a violation, if any is."""


class Budget(Record):
    asked: float
    supported: bool
    """Whether anything in this audit could be a violation."""
    chance_of_any_alarm: float
    """If every device is honest. Alarms that the budget can't support accuse nobody."""
    more_runs_needed: int
    more_s_needed: float


class Signer(Record):
    role: Literal["operator", "auditor"]
    key_id: str
    """As the terms assert it. Only `verify`, given that party's key, shows whose it is."""


class TermsResult(Record):
    """The signed terms that an audit was held to."""

    sha256: str
    signers: tuple[Signer, ...]
    in_chain: bool
    """Whether every recording is in a chain that was checked, and that began with these terms."""
    differences: dict[str, str]
    """Empty if the audit ran under them. Else a sentence for each term that differs, by name."""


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
    least_share_caught: float | None = None
    remarks: tuple[Remark, ...]
    devices: tuple[DeviceResult, ...]
    """The most suspect first."""
    ledger: Ledger | None = None
    """Of all the devices. Policy 1 kept none."""
    groups: tuple[tuple[str, ...], ...] = ()
    jobs: tuple[Job, ...] = ()
    """With `groups`, as in a survey, but for the declared time only."""
    terms: TermsResult | None = None
    """None if none were given, and the recordings' chain commits to none."""

    def __repr__(self) -> str:
        return "\n  - ".join([f"AuditResult: {self.verdict}", *self.reasons])

    __str__ = __repr__


class DeviceFigures(NamedTuple):
    verdict: Verdict
    declared_s: float
    covered_s: float
    episode_s: Mapping[EpisodeKind, float]
    p_value: float


class Figures(NamedTuple):
    """What must agree when a verdict is recomputed. The wording may change between releases."""

    verdict: Verdict
    origins: set[Origin]
    sensors: set[Sensor]
    devices: dict[str, DeviceFigures]
    ledger: Ledger | None = None

    @classmethod
    def of(cls, result: AuditResult) -> "Figures":
        devices = {
            d.device: DeviceFigures(
                d.verdict,
                d.coverage.declared_s,
                d.coverage.covered_s,
                d.episode_s,
                d.false_discovery_rate,
            )
            for d in result.devices
        }
        return cls(result.verdict, set(result.origins), set(result.sensors), devices, result.ledger)
