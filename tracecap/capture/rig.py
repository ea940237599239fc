"""The rig file: which instrument, what is wired to it, and where the GPU is."""

import os
from datetime import date
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tracecap.config import find_setup, load_toml, validate
from tracecap.errors import InputError
from tracecap.trace import Record

UNITS = {"current": "A", "voltage": "V", "power": "W"}


class Probe(Record):
    """A probe and its calibration: `value = (volts - zero_volts) / volts_per_unit`."""

    model: str = ""
    serial: str = ""
    calibrated: date | None = None
    volts_per_unit: float | None = None
    zero_volts: float = 0.0
    ac_only: bool = False

    @model_validator(mode="after")
    def _responds(self) -> Self:
        if self.volts_per_unit == 0:
            raise ValueError("volts_per_unit can't be 0; a 10 mV/A probe has 0.01")
        return self


class ScopeInput(Record):
    """One scope input. It spans `centre` ± `range`, in amperes, volts or watts."""

    input: int = Field(default=1, ge=1, le=8)
    quantity: Literal["current", "voltage", "power"] = "current"
    device: str | None = None
    coupling: Literal["ac", "dc"] = "dc"
    range: float | None = Field(default=None, gt=0)
    centre: float = 0.0
    probe: Probe = Probe()


class NvmlOptions(Record):
    beside: bool = False
    devices: tuple[str, ...] = ()
    metric: Literal["auto", "instant", "buffer", "usage"] = "auto"


class Launch(Record):
    """How to start a process on the GPU's machine."""

    prefix: tuple[str, ...] = ()
    python: str | None = None


class PicoOptions(Record):
    series: Literal["ps6000a", "psospa", "ps5000a"] = "ps6000a"
    bits: Literal[8, 10, 12, 14, 15, 16] = 8
    mode: Literal["auto", "block", "stream"] = "auto"
    sdk_folder: str | None = None


class Rig(Record):
    """docs/lab-guide.md describes each key."""

    driver: str
    name: str = ""
    resource: str | None = None
    visa_library: str = "@py"
    rate_hz: float | None = Field(default=None, gt=0)
    duration_s: float = Field(default=5.0, gt=0)
    timeout_s: float = Field(default=10.0, gt=0, le=3600)
    auto_range: bool = False
    fallback: Literal["nvml"] | None = None
    channels: tuple[ScopeInput, ...] = Field(default=(ScopeInput(),), alias="channel", min_length=1)
    nvml: NvmlOptions = NvmlOptions()
    launch: Launch = Launch()
    picoscope: PicoOptions = PicoOptions()

    @field_validator("driver")
    @classmethod
    def _in_any_case(cls, driver: str) -> str:
        return driver.strip() if ":" in driver else driver.strip().lower()

    @model_validator(mode="after")
    def _is_wired_sensibly(self) -> Self:
        inputs = [channel.input for channel in self.channels]
        if len(set(inputs)) < len(inputs):
            raise ValueError(f"two channels share an input (found inputs {inputs})")
        gpus = [channel.device for channel in self.channels if not self.is_auxiliary(channel)]
        if len(gpus) > 1 and (None in gpus or len(set(gpus)) < len(gpus)):
            raise ValueError(
                "with several current channels, each needs its own `device`, "
                "a UUID from `nvidia-smi -L`"
            )
        if self.rate_hz is None and self.driver not in ("nvml", "twin"):
            raise ValueError("missing key 'rate_hz'")
        return self

    def is_auxiliary(self, channel: ScopeInput) -> bool:
        """Voltage is context for a current channel, unless it is all that the rig records."""
        others = any(each.quantity != "voltage" for each in self.channels)
        return others and channel.quantity == "voltage"

    @property
    def wired_devices(self) -> list[str]:
        return list(dict.fromkeys(channel.device for channel in self.channels if channel.device))

    def for_device(self, device: str | None) -> "Rig":
        """The same rig, told which GPU it measures if its file doesn't say."""
        if device is None or device in self.wired_devices:
            return self
        if self.driver == "nvml":
            options = self.nvml.model_copy(update={"devices": (device,)})
            return self.model_copy(update={"nvml": options})
        if self.wired_devices:
            wired = ", ".join(self.wired_devices)
            raise InputError(f"no probe of rig {self.name!r} is on {device}; it has {wired}")
        channels = tuple(each.model_copy(update={"device": device}) for each in self.channels)
        return self.model_copy(update={"channels": channels})

    def as_nvml(self, name: str | None = None) -> "Rig":
        """A rig that reads the same GPUs through NVML."""
        devices = tuple(filter(is_uuid, self.wired_devices)) or self.nvml.devices
        options = self.nvml.model_copy(update={"devices": devices})
        return self.model_copy(
            update={"driver": "nvml", "name": name or self.name, "nvml": options}
        )


def is_uuid(device: str | None) -> bool:
    """Whether NVML and CUDA would know a device by this name."""
    return device is not None and device.startswith(("GPU-", "MIG-"))


def load_rig(name_or_path: str | Path, resource: str | None = None) -> Rig:
    """A shipped rig by name, or a rig file. `resource` replaces the file's address."""
    from tracecap.twin import is_twin_rig  # slow to import, and most users of `Rig` load none

    path = find_setup(name_or_path)
    if is_twin_rig(path):  # the twin reads the rest of its own file
        twin = {"driver": "twin", "name": path.stem, "resource": os.fspath(path)}
        return validate(twin, Rig, str(path))
    rig = load_toml(path, Rig)
    changes = {"name": rig.name or path.stem, "resource": resource or rig.resource or None}
    return rig.model_copy(update=changes)
