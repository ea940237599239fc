"""The capture sequence of every SCPI scope. A family supplies only its dialect."""

import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.capture.drivers import DRIVERS, driver_class
from tracecap.capture.drivers.conversation import Conversation
from tracecap.capture.drivers.link import ADDRESS_EXAMPLE, Link
from tracecap.capture.drivers.scope import Scope, ScopeWaveform
from tracecap.capture.instrument import (
    STAND_INS,
    Block,
    InstrumentError,
    RecordPlan,
    RecordTooLong,
    WrongModel,
)
from tracecap.capture.rig import Rig, ScopeInput
from tracecap.errors import InputError, warn
from tracecap.trace import Gap

if TYPE_CHECKING:
    from tracecap.workloads import Workload

POLL_S = 0.005
# A scope rounds the rate to its own steps. Further below the request than this, it is refused.
LEAST_RATE_SHARE = 0.9
# No trigger is accepted until the memory before it has filled, so it goes near the left edge.
PRE_TRIGGER_SHARE = 0.01
RETRIGGER_AFTER_S = 2.0


class ScpiScope(Conversation, Scope):
    """A block-mode scope: one record is acquired into its memory, and then downloaded."""

    IDENTITY: ClassVar[str]
    """A pattern for the `*IDN?` replies of the models that speak this dialect."""
    FORCE: ClassVar[str] = ":TRIGger:FORCe"
    UNIT_QUERY: ClassVar[str] = ":CHANnel{}:UNITs?"
    INPUT_OFF: ClassVar[str] = ":CHANnel{}:DISPlay OFF"

    def __init__(self, rig: Rig, link: Link) -> None:
        Conversation.__init__(self, link)
        Scope.__init__(self, rig)
        self.points = 0
        self._record_s = self._triggered_s = self._earliest_s = 0.0
        self._identify()

    def _identify(self) -> None:
        self.identity = self.link.query("*IDN?").removeprefix("*IDN ")
        if not re.match(self.IDENTITY, self.identity, re.IGNORECASE):
            raise WrongModel(_wrong_model(self.rig, self.identity))
        self.model = self.identity.split(",")[1].strip()

    @classmethod
    def connect(cls, rig: Rig) -> Self:
        if not rig.resource:
            raise InputError(
                f"rig {rig.name!r} has no address; pass `resource=`, such as {ADDRESS_EXAMPLE}, "
                "or set `resource` in a copy of the rig file"
            )
        link = Link(rig.resource, rig.visa_library, rig.timeout_s)
        try:
            return cls(rig, link)
        except BaseException:
            link.close()
            raise

    def close(self) -> None:
        self.link.close()

    def expect(self, workload: "Workload", seed: int) -> None:
        if self.origin == "simulated":
            name = workload.name
            if workload.runs_users_code:  # an emulator imports nothing that a client names
                name = STAND_INS[workload.label]
                warn(f"the emulator can't see your code; it is playing {name}")
            self.link.query(f':EMULator:WORKload? {seed},"{name}"', timeout_s=120)

    def prepare(self, rate_hz: float | None, duration_s: float | None) -> RecordPlan:
        rate_hz = rate_hz or self.rig.rate_hz
        assert rate_hz is not None
        if duration_s is None:
            raise InputError(f"the {self.model} records in blocks, and can't stream without end")
        self._identify()  # after a reconnection, another instrument may have the address
        self.link.write("*CLS")
        self._reset()
        for channel in self.rig.channels:
            self._note_unit(channel, self._ask_if_known(self.UNIT_QUERY.format(channel.input)))
            self._set_up_channel(channel)
        for unused in sorted({1, 2, 3, 4} - {channel.input for channel in self.rig.channels}):
            self.link.write(self.INPUT_OFF.format(unused))  # it would take a share of the memory
        self._errors()  # some models have only two inputs
        actual_hz, self.points = self._set_timebase(rate_hz, duration_s)
        if not _holds(actual_hz, self.points, duration_s) or actual_hz < rate_hz * LEAST_RATE_SHARE:
            offer_hz = self._nearest_rate(min(rate_hz, self.points / duration_s), duration_s)
            raise RecordTooLong(self.model, rate_hz, duration_s, offer_hz)
        self._record_s = self.points / actual_hz
        self._place_trigger(self._record_s)
        return RecordPlan(actual_hz, self._record_s)

    def _nearest_rate(self, rate_hz: float, duration_s: float) -> float | None:
        """A rate that the scope itself confirms."""
        for _ in range(12):
            actual_hz, points = self._set_timebase(rate_hz, duration_s)
            if _holds(actual_hz, points, duration_s):
                return actual_hz
            rate_hz *= 0.8
        return None

    def start(self) -> None:
        self._earliest_s, self._was_running = time.time(), False
        self._arm()
        self._wait(self._is_armed, self._record_s, "arm")
        self._force()
        self._triggered_s = time.time()

    def blocks(self) -> Iterator[Block]:
        self._wait_for_record()
        for index, channel in enumerate(self.rig.channels):
            waveform = self._waveform(channel)
            self._check_errors("describing the record")
            if not (0 < waveform.interval_s < math.inf and 0 < abs(waveform.gain) < math.inf):
                raise InstrumentError(f"the {self.model} describes no usable record: {waveform}")
            if waveform.points < self.points * 0.99:
                raise self._incomplete(waveform.points, self.points)
            meta = self._describe(
                channel,
                waveform,
                self._triggered_s,
                points=waveform.points,
                start_uncertainty_s=round(self._triggered_s - self._earliest_s, 6),
            )
            received = 0
            for codes in self._download(channel, waveform):
                yield Block(index, meta, codes, gaps=_holes(codes, received, waveform))
                received += len(codes)
            self._check_errors("sending the record")

    def _wait_for_record(self) -> None:
        """A scope that can't report being armed may have ignored the trigger: force it again."""
        retrigger_s = time.monotonic() + self._record_s + RETRIGGER_AFTER_S
        forced_again_s = None

        def is_done() -> bool:
            nonlocal forced_again_s
            if self._is_done():
                return True
            if forced_again_s is None and time.monotonic() > retrigger_s and self._is_armed():
                self._force()
                forced_again_s = time.time()
            return False

        self._wait(is_done, 2 * self._record_s, "finish the record")
        if forced_again_s and time.time() - forced_again_s >= 0.9 * self._record_s:
            self._triggered_s = forced_again_s

    def _download(self, channel: ScopeInput, waveform: ScopeWaveform) -> Iterator[NDArray[Any]]:
        width = np.dtype(waveform.dtype).itemsize
        received = 0
        while received < waveform.points:
            before = received
            for piece in self._page(channel, waveform, received):
                codes = np.frombuffer(piece, waveform.dtype, len(piece) // width)
                received += len(codes)
                if received > waveform.points or len(piece) % width:
                    raise self._incomplete(received, waveform.points)
                yield codes
            if received == before:
                raise self._incomplete(received, waveform.points)

    def _incomplete(self, received: int, acquired: int) -> InstrumentError:
        self.link.close()
        return InstrumentError(
            f"the {self.model} gave {received} points of a record of {acquired}; nothing was "
            "stored. Switch off zoom, averaging and roll mode, and try again"
        )

    def _wait(self, is_over: Callable[[], bool], expected_s: float, what: str) -> None:
        started_s = time.monotonic()
        while not is_over():
            waited_s = time.monotonic() - started_s
            if waited_s > expected_s + self.rig.timeout_s:
                raise InstrumentError(
                    f"timed out after {waited_s:.0f} s waiting for the {self.model} to {what}; "
                    "set a plain edge trigger, and switch off roll mode and segmented memory"
                )
            time.sleep(min(POLL_S + waited_s / 20, 0.1))

    def _set_depth(
        self, depths: Sequence[str], wanted: float, read_back: Callable[[], float | None]
    ) -> None:
        """The least depth that is enough; failing that, the most that this model allows."""
        short = [depth for depth in depths if self._parse(depth, "") < wanted * 0.999]
        for depth in [*depths[len(short) :], *reversed(short)]:
            self.link.write(f":ACQuire:MDEPth {depth}")
            if not self._errors() and read_back() == self._parse(depth, ""):
                return

    def _note_unit(self, channel: ScopeInput, unit: str) -> None:
        self._reads_amperes.discard(channel.input)
        if unit.strip('"').upper() in ("A", "AMP", "AMPERE"):
            self._reads_amperes.add(channel.input)

    def _refuse_envelope(self, is_envelope: bool) -> None:
        if is_envelope:
            raise InstrumentError(
                f"the {self.model} recorded min/max pairs, not samples; "
                "switch off peak detect and envelope mode"
            )

    @abstractmethod
    def _reset(self) -> None:
        """Reach a state in which settings are accepted, with plain sampling and a binary format."""

    @abstractmethod
    def _set_up_channel(self, channel: ScopeInput) -> None: ...

    @abstractmethod
    def _set_timebase(self, rate_hz: float, duration_s: float) -> tuple[float, int]:
        """Ask for a record, and return the rate and the points that the scope settled on."""

    @abstractmethod
    def _place_trigger(self, record_s: float) -> None: ...

    @abstractmethod
    def _arm(self) -> None:
        """Clear what an earlier record left behind, and ask for a single one."""

    @abstractmethod
    def _is_armed(self) -> bool: ...

    def _force(self) -> None:
        self.link.write(self.FORCE)

    @abstractmethod
    def _is_done(self) -> bool: ...

    @abstractmethod
    def _waveform(self, channel: ScopeInput) -> ScopeWaveform:
        """Select a channel for download, and read its preamble."""

    @abstractmethod
    def _page(self, channel: ScopeInput, waveform: ScopeWaveform, first: int) -> Iterator[bytes]:
        """Some or all of the record from point `first`, counted from 0."""


def step_up(value: float, mantissas: Sequence[float] = (1, 2, 5)) -> float:
    """The least value of a decade series, such as 1, 2, 5, 10, that is not below `value`."""
    decade = 10.0 ** math.floor(math.log10(value))
    return next(m * decade for m in (*mantissas, 10) if m * decade >= value * (1 - 1e-9))


def _holds(rate_hz: float, points: int, duration_s: float) -> bool:
    return rate_hz > 0 and points >= max(rate_hz * duration_s * 0.995, 1)


def _holes(codes: NDArray[Any], first: int, waveform: ScopeWaveform) -> tuple[Gap, ...]:
    """Where the scope says that it has no data."""
    runs = []
    if waveform.valid and first == 0:
        runs = [(0, waveform.valid[0]), (waveform.valid[1] + 1, waveform.points)]
    elif waveform.no_data_code is not None and (missing := codes == waveform.no_data_code).any():
        edges = first + np.flatnonzero(np.diff(missing, prepend=False, append=False))
        if len(edges) > 200:
            edges = edges[[0, -1]]
        runs = list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
    step_s = waveform.interval_s
    return tuple(
        Gap(start_s=start * step_s, end_s=stop * step_s, reason="the scope had no data")
        for start, stop in runs
        if stop > start
    )


def _wrong_model(rig: Rig, identity: str) -> str:
    advice = "no driver speaks its dialect; docs/lab-guide.md lists the models"
    for name in DRIVERS:
        if re.match(getattr(driver_class(name), "IDENTITY", "(?!)"), identity, re.IGNORECASE):
            advice = f"try `setup='{name}'`"
    return (
        f"wrong model: {rig.resource} is {identity[:80]!r}, but rig {rig.name!r} expects a "
        f"{rig.driver} scope; {advice}"
    )
