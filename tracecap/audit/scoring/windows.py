"""A scored recording: all that a verdict needs to know of a trace."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime

from tracecap.trace import LABELS, Origin, Record, Sensor

WINDOW = np.dtype(
    [
        ("start_s", "f8"),
        ("end_s", "f8"),
        ("activity", "u1"),
        ("load", "f4"),
        *((label, "f4") for label in LABELS),
        ("unfamiliar", "?"),
        ("distance", "f4"),
    ]
)
"""Times are from the trace's start. A score that was not computed is 0."""
DECIMALS = 4
"""Scores are rounded, so that text holds them exactly and other machines get the same."""

Windows = NDArray[np.void]


class Recording(Record):
    """What the verdict needs to know of one trace, besides its windows."""

    name: str
    device: str | None
    start: AwareDatetime
    duration_s: float
    origin: Origin
    sensor: Sensor
    faults: tuple[str, ...] = ()
    challenges: tuple[str, ...] = ()
    """The nonces whose load it shows."""


@dataclass(frozen=True, eq=False)
class Scored:
    recording: Recording
    windows: Windows
