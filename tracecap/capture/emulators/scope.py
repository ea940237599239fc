"""What every emulated scope has: a trigger that takes time, a memory and an ADC."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tracecap.capture.emulators.dialect import (
    ILLEGAL_VALUE,
    INPUTS,
    NO_DATA,
    Binary,
    Dialect,
    Refused,
    integer,
)
from tracecap.capture.emulators.faults import Faults
from tracecap.capture.instrument import EMULATOR_MARK
from tracecap.errors import InputError
from tracecap.types import Floats

SERIAL = f"TRACECAP-{EMULATOR_MARK}"
PIECE_POINTS = 1 << 18
ARMING_S = 0.02

State = Literal["running", "stopped", "arming", "ready", "acquiring"]
Signal = Callable[[int, int, int], Floats]
"""The volts at an input, for `count` points from point `first`: `signal(input, first, count)`."""


class Feed(Protocol):
    """What the probes are attached to."""

    def record(self, rate_hz: float, points: int) -> Signal: ...

    def run(self, workload: str, seed: int) -> None: ...


@dataclass(frozen=True)
class Adc:
    """`code = (volts - centre) / gain + zero`, in multiples of `step`, from `low` to `high`."""

    centre: float
    gain: float
    dtype: str
    low: float
    high: float
    zero: int = 0
    step: int = 1

    def convert(self, volts: NDArray[Any]) -> NDArray[Any]:
        levels = np.rint((volts - self.centre) * (1 / (self.gain * self.step)))
        levels *= self.step
        levels += self.zero
        codes: NDArray[Any] = np.clip(levels, self.low, self.high, out=levels).astype(self.dtype)
        return codes


@dataclass(frozen=True)
class Memory:
    """A finished record. `spans` has the centre and reach, in volts, of each input that was on."""

    rate_hz: float
    points: int
    first_s: float
    spans: dict[int, tuple[float, float]]
    signal: Signal
    is_envelope: bool
    has_holes: bool


class EmulatedScope(Dialect, ABC):
    """Records take real time, divided by `speed`. Every input has a 10x probe set."""

    MODEL: ClassVar[str]
    IDENTITY: ClassVar[str]
    PROBE_FACTOR = 10.0

    def __init__(self, feed: Feed, faults: Faults | None = None, speed: float = 1.0) -> None:
        super().__init__()
        self.feed, self.faults, self.speed = feed, faults or Faults(), speed
        self.unit = "V"
        self._state: State = "running"
        self._until_s = math.inf
        self._stale_polls = 0
        self._memory: Memory | None = None
        self.command("*IDN?", lambda: self.IDENTITY.format(model=self.MODEL, serial=SERIAL))
        self.command("*OPC?", lambda: "1")
        self.command("*CLS", lambda: self.errors.clear())
        self.command("EMULator:WORKload?", self._run_workload, argument=True)
        self.define()

    @abstractmethod
    def define(self) -> None:
        """Add the family's settings and commands."""

    @abstractmethod
    def timebase(self) -> tuple[float, int]:
        """The rate and the points that the settings lead to."""

    @abstractmethod
    def first_sample_s(self) -> float:
        """The time of a record's first sample, from its trigger."""

    @abstractmethod
    def span(self, number: int) -> tuple[float, float] | None:
        """An input's centre and reach in volts, or None if it is off."""

    @abstractmethod
    def adc(self, centre: float, reach: float) -> Adc: ...

    def on_state(self, state: State) -> None:
        """Set the family's event registers."""

    @property
    def inputs_on(self) -> int:
        return max(sum(self.span(number) is not None for number in INPUTS), 1)

    @property
    def state(self) -> State:
        if time.monotonic() >= self._until_s:
            self._enter("ready" if self._state == "arming" else "stopped")
        return self._state

    def reported_state(self) -> State:
        """The first poll after arming still shows the end of the previous record."""
        self._stale_polls -= 1
        return "stopped" if self._stale_polls == 0 else self.state

    def after_update(self, read: Callable[[], str]) -> Callable[[], str]:
        """A query whose answer depends on how far the record has come."""
        return lambda: self.state and read()

    def _enter(self, state: State, for_s: float = math.inf) -> None:
        self._state, self._until_s = state, time.monotonic() + for_s / self.speed
        self.on_state(state)

    def run(self) -> None:
        self._enter("running")

    def stop(self) -> None:
        if self.state == "acquiring":
            self._memory = None
        self._state, self._until_s = "stopped", math.inf

    def arm(self) -> None:
        self._stale_polls = 1
        self._enter("arming", ARMING_S + max(-self.first_sample_s(), 0))

    def force(self) -> None:
        if self.state != "ready" or self.faults.strikes("deaf"):
            return
        rate_hz, points = self.timebase()
        self._memory = Memory(
            rate_hz,
            points // 2 if self.faults.strikes("short-record") else points,
            self.first_sample_s(),
            {number: span for number in INPUTS if (span := self.span(number))},
            self._disturbed(self.feed.record(rate_hz, points), rate_hz),
            self.faults.strikes("envelope"),
            self.faults.strikes("holes"),
        )
        left_s = points / rate_hz + self.first_sample_s()
        self._enter("acquiring", math.inf if self.faults.strikes("never-done") else left_s)

    def _disturbed(self, signal: Signal, rate_hz: float) -> Signal:
        gain = 20 if self.faults.strikes("clip") else 0 if self.faults.strikes("flat") else 1
        hum_volts = 0.3 if self.faults.strikes("hum") else 0

        def disturbed(number: int, first: int, count: int) -> Any:
            phase = 2 * np.pi * 50 / rate_hz * np.arange(first, first + count)
            return gain * signal(number, first, count) + hum_volts * np.sin(phase)

        return disturbed if gain != 1 or hum_volts else signal

    @property
    def memory(self) -> Memory:
        if self.state != "stopped" or self._memory is None:
            raise Refused(*NO_DATA)
        return self._memory

    def adc_of(self, number: int) -> Adc:
        if number not in self.memory.spans:
            raise Refused(*NO_DATA)
        return self.adc(*self.memory.spans[number])

    def codes(self, number: int, first: int, count: int, stride: int = 1) -> Iterator[NDArray[Any]]:
        """What the memory holds for an input, in the transfer format."""
        adc, signal = self.adc_of(number), self.memory.signal
        stop, step = first + count * stride, max(PIECE_POINTS // stride, 1) * stride
        return (
            adc.convert(signal(number, start, min(step, stop - start))[::stride])
            for start in range(first, stop, step)
        )

    def waveform(self, number: int, first: int, count: int, stride: int = 1) -> Binary:
        count = max(min(count, (self.memory.points - first) // stride), 0)
        length = count * np.dtype(self.adc_of(number).dtype).itemsize
        pieces = (codes.tobytes() for codes in self.codes(number, first, count, stride))
        return Binary(b"#9%09d" % length, length, pieces)

    def _run_workload(self, text: str) -> str:
        seed, _, name = text.partition(",")
        try:
            self.feed.run(name.strip('"'), integer()(seed))
        except InputError:
            self.errors.append(ILLEGAL_VALUE)
            return "0"
        return "1"
