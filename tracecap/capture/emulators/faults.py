"""Faults that an emulator can be told to have."""

import math
from collections.abc import Iterable

from tracecap.errors import InputError, unknown_name

FAULTS = {
    "cut": "the link drops in the middle of a block",
    "stall": "a block stops halfway, and the rest arrives with the next reply",
    "slow": "blocks arrive at 200 kB/s",
    "mute": "a connection is accepted, and never answered",
    "no-ending": "no line feed follows a block",
    "never-done": "a record never finishes",
    "deaf": "a forced trigger is ignored",
    "short-record": "only half of the record can be read",
    "envelope": "records are min/max pairs",
    "clip": "the signal is 20 times larger",
    "flat": "the input is stuck at one value",
    "hum": "50 Hz is added to the signal",
    "holes": "part of the record holds no data (InfiniiVision, LeCroy)",
    "blank-preamble": "the preamble is +0 (InfiniiVision), or has no interval (Rigol)",
    "unsized-block": "blocks start with #0 and state no length (Infiniium)",
    "sample-count-header": "block headers count samples, not bytes (Siglent)",
    "short-pages": "pages are shorter than promised (Siglent)",
}


class Faults:
    """Each is given as NAME, to strike always, or as NAME:N, to strike the first N times."""

    def __init__(self, faults: Iterable[str] = ()) -> None:
        self._left: dict[str, float] = {}
        for fault in faults:
            self.add(fault)

    def add(self, fault: str) -> None:
        name, colon, times = fault.partition(":")
        if name not in FAULTS:
            raise unknown_name("fault", name, FAULTS)
        if colon and not times.isdecimal():
            raise InputError(f"fault {fault!r} has no count after the colon; try {name}:1")
        self._left[name] = int(times) if colon else math.inf

    def strikes(self, name: str) -> bool:
        if self._left.get(name, 0) <= 0:
            return False
        self._left[name] -= 1
        return True
