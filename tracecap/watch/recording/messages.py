"""What the recorder's thread tells the auditor's."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracecap.audit.scoring.windows import Windows
from tracecap.watch.recording.full_rate import HeldSamples
from tracecap.watch.sources.readings import Misdated


@dataclass(frozen=True)
class Sealed:
    """A segment that is on disk and in the chain."""

    path: Path
    spools: Sequence[HeldSamples] = ()
    judged: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Glance:
    """A first look at the latest window. It is shown, but no verdict rests on it."""

    device: str
    end_s: float
    windows: Windows
    is_suspect: bool


@dataclass(frozen=True)
class Unrecorded:
    device: str
    start_s: float
    end_s: float
    reason: str


@dataclass(frozen=True)
class Fault:
    """Of one device, or with none, of the whole source."""

    reason: str
    device: str | None = None


@dataclass(frozen=True)
class Connected:
    pass


@dataclass(frozen=True)
class Finished:
    reason: str
    error: BaseException | None = None


Message = Sealed | Glance | Unrecorded | Misdated | Fault | Connected | Finished
