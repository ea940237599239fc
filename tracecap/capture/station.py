"""A rig, connected: its instrument or fallback, and any telemetry recorded beside it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from datetime import datetime
from typing import Self

from tracecap.capture.drivers import connect
from tracecap.capture.drivers.nvml import TICK_S, Nvml
from tracecap.capture.instrument import Block, Instrument, InstrumentError, Plan
from tracecap.capture.launch import Launcher
from tracecap.capture.rig import Rig
from tracecap.errors import InputError, warn
from tracecap.trace import Finding

# Telemetry beside a stream is taken this far behind it, so that it never holds the stream up.
TELEMETRY_LAG_S = 1.0


class Station:
    """`device` names the GPU that does the work: a UUID, or any name on a rig that has no NVML."""

    def __init__(self, rig: Rig, device: str | None = None) -> None:
        self.rig = rig = _for_device(rig, device)
        self.launcher = Launcher(rig.launch)
        self.launcher.clock()
        self.telemetry: Nvml | None = None
        self.findings: tuple[Finding, ...] = ()
        self.plan = Plan(1.0, None)
        with ExitStack() as opened:
            self.instrument = self._connect()
            opened.callback(self.instrument.close)
            if rig.nvml.beside and not isinstance(self.instrument, Nvml):
                self.telemetry = Nvml(_as_nvml(rig, rig.name), self.launcher)
                opened.callback(self.telemetry.close)
            self._choose_device(device)
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    def _connect(self) -> Instrument:
        try:
            return connect(self.rig)
        except InstrumentError as error:
            if self.rig.fallback is None or self.rig.driver == self.rig.fallback:
                raise
            cause = str(error)
        try:
            # Models are fitted per rig, so these traces must not pass for the probe's.
            fallback = Nvml(_as_nvml(self.rig, "nvml"), self.launcher)
        except InstrumentError as error:
            raise InstrumentError(f"{cause}. The NVML fallback failed too: {error}") from error
        message = f"fell back on NVML, the operator's own telemetry, because: {cause}"
        warn(message)
        self.findings = (Finding(check="fallback", severity="warning", message=message),)
        return fallback

    def _choose_device(self, device: str | None) -> None:
        """Set `device`, the GPU that does the work, and `cuda_id`, CUDA's name for it."""
        nvml = self.instrument if isinstance(self.instrument, Nvml) else self.telemetry
        self._boards = nvml.gpus if nvml else []
        wired = [each.device for each in self.rig.channels if not self.rig.is_auxiliary(each)]
        named = device or wired[0]
        self.device_count = len(self._boards if nvml is self.instrument else wired)
        if named is None and self.telemetry and len(self._boards) > 1:
            raise InputError(
                f"NVML sees {len(self._boards)} GPUs, and the rig doesn't say which the probe is "
                "on; pass --device UUID, or set `device` in the rig's [[channel]]"
            )
        board = next((each for each in self._boards if _names(named, each)), None)
        self.device: str | None = board["uuid"] if board else named
        self.cuda_id: str | None = board["cuda_id"] if board else named
        if not (self.cuda_id or "").startswith(("GPU-", "MIG-")):
            self.cuda_id = None

    def prepare(self, rate_hz: float | None, duration_s: float | None) -> Plan:
        """Set up the next record. With no duration it is endless, if `instrument.streams`."""
        self.plan = self.instrument.prepare(rate_hz, duration_s)
        if self.telemetry:
            self.telemetry.prepare(None, None)
        return self.plan

    def stream(self, rate_hz: float | None = None) -> Generator[Block, None, None]:
        """An endless record, until it is closed. After an `InstrumentError`, open a new station."""
        self.prepare(rate_hz, None)
        return self.blocks()

    def blocks(self, on_start: Callable[[], None] = lambda: None) -> Generator[Block, None, None]:
        """Record what was prepared. Channels count from 0, and telemetry follows the inputs."""
        try:
            if self.telemetry:
                self.telemetry.start()
            self.instrument.start()
            on_start()
            if self.telemetry:
                yield from self._with_telemetry(self.telemetry)
            else:
                yield from self.instrument.blocks()
        finally:
            self.instrument.stop()
            if self.telemetry:
                self.telemetry.stop()

    def _with_telemetry(self, telemetry: Nvml) -> Iterator[Block]:
        def beside(start: datetime, until_s: float) -> Iterator[Block]:
            for block in telemetry.take(start, until_s, beside=True):
                channel = len(self.rig.channels) + block.channel
                yield Block(channel, block.meta, block.samples, block.times_s, block.gaps)

        start, recorded_s, taken_s = None, 0.0, 0.0
        metas = {}
        for block in self.instrument.blocks():
            if block.channel not in metas:
                board = next((b for b in self._boards if _names(block.meta.device, b)), None)
                metas[block.channel] = block.meta.updated(device=board and board["uuid"])
            yield Block(block.channel, metas[block.channel], block.samples, gaps=block.gaps)
            if block.channel == 0 and block.meta.rate_hz:
                start = block.meta.start
                recorded_s += len(block.samples) / block.meta.rate_hz
            is_due = recorded_s - TELEMETRY_LAG_S > taken_s + TICK_S
            if start and is_due and len(metas) == len(self.rig.channels):
                taken_s = recorded_s - TELEMETRY_LAG_S
                yield from beside(start, taken_s)
        if start:
            yield from beside(start, recorded_s)


def _names(name: str | None, board: dict[str, str]) -> bool:
    """Whether `name` fits `board`. No name fits any."""
    return (
        name is None or board["uuid"].lower().startswith(name.lower()) or name == board["cuda_id"]
    )


def _for_device(rig: Rig, device: str | None) -> Rig:
    if device is None:
        return rig
    if rig.driver == "nvml":
        return rig.model_copy(update={"nvml": rig.nvml.model_copy(update={"devices": (device,)})})
    wired = list(dict.fromkeys(channel.device for channel in rig.channels if channel.device))
    if wired and device not in wired:
        raise InputError(f"no probe of rig {rig.name!r} is on {device}; it has {', '.join(wired)}")
    channels = tuple(each.model_copy(update={"device": device}) for each in rig.channels)
    return rig if wired else rig.model_copy(update={"channels": channels})


def _as_nvml(rig: Rig, name: str) -> Rig:
    """The same GPUs, as NVML sees them."""
    wired = tuple(dict.fromkeys(channel.device for channel in rig.channels if channel.device))
    options = rig.nvml.model_copy(update={"devices": wired or rig.nvml.devices})
    return rig.model_copy(update={"name": name, "nvml": options})
