"""How a watch stands, for the terminal view and the metrics."""

from collections import deque
from dataclasses import dataclass, field

from tracecap.audit.verdict.result import AuditResult, Episode
from tracecap.watch.events import WatchEvent
from tracecap.watch.recording.messages import Glance


@dataclass
class DeviceStatus:
    """Counts are since this process started."""

    glances: deque[Glance] = field(default_factory=lambda: deque(maxlen=20))
    open_episodes: list[Episode] = field(default_factory=list)
    fault: str | None = None
    stored_until_s: float | None = None
    segments: int = 0
    gaps: int = 0
    gap_s: float = 0.0


@dataclass
class Status:
    source: str
    devices: dict[str, DeviceStatus]
    budget_bytes: int
    so_far: AuditResult | None = None
    is_connected: bool = False
    disk_is_full: bool = False
    faults: int = 0
    misdated_rows: int = 0
    used_bytes: int = 0
    events: deque[WatchEvent] = field(default_factory=lambda: deque(maxlen=8))
