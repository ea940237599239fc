"""What a twin rig file describes: a GPU, its host, its supply and its sensors."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, field_validator, model_validator

from tracecap.config import find_setup, read_toml, setups_folder, validate
from tracecap.errors import InputError, unknown_name
from tracecap.trace import Record

MAX_RATE_HZ = 10e6
MIN_RATE_HZ = 0.1
MAX_BASES = 8

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Spread = Annotated[float, Field(ge=0, le=0.3)]
Rate = Annotated[float, Field(ge=MIN_RATE_HZ, le=MAX_RATE_HZ)]


class GpuSpec(Record):
    """Peak rates are dense, at the boost clock. twin-h200.toml explains each key."""

    name: str
    memory_gb: Positive
    multiprocessors: int = Field(ge=1)
    half_tflops: Positive
    single_tflops: Positive
    double_tflops: Positive
    memory_tb_per_s: Positive
    strided_gelements_per_s: Positive
    host_link_gb_per_s: Positive
    peer_link_gb_per_s: Positive
    matmul_efficiency: Share
    grouped_efficiency: Share = 1
    memory_efficiency: Share
    gap_us: Positive
    latency_us: Positive
    drain_us: NotNegative
    tail_waves: NotNegative
    tail_fill: float = Field(gt=0, lt=1)
    idle_w: Positive
    busy_w: NotNegative
    tensor_w: NotNegative
    vector_w: NotNegative
    attention_w: NotNegative
    strided_w: NotNegative
    element_pj: NotNegative
    memory_w: NotNegative
    leakage_w: NotNegative
    power_limit_w: Positive
    governor_ms: float = Field(ge=20)

    @model_validator(mode="after")
    def _can_work_under_its_limit(self) -> Self:
        if self.power_limit_w <= self.idle_w:
            raise ValueError(f"power_limit_w must be above idle_w ({self.idle_w:g})")
        return self


class Host(Record):
    dispatch_us: Positive
    sync_us: NotNegative
    stalls_per_s: NotNegative
    stall_ms: NotNegative
    straggles_per_s: NotNegative = 0.1
    straggle_ms: NotNegative = 200


class Supply(Record):
    volts: Positive
    resonance_hz: float = Field(ge=10)
    quality: float = Field(ge=0.2, le=20)
    leak: float = Field(default=0, ge=0, lt=1)
    ripple_hz: Positive
    ripple_w: NotNegative


class AnalogSpec(Record):
    """A probe or meter and its digitiser. `noise_rms` and `bits` hold at `rate_hz`."""

    rate_hz: Rate
    unit: Literal["A", "W"]
    highpass_hz: float = Field(default=0, ge=0, le=500)
    highpass_quality: float = Field(default=0, ge=0, le=5)
    bandwidth_hz: float = Field(ge=1)
    full_scale: Positive
    bits: int = Field(ge=4, le=16)
    noise_rms: NotNegative
    flicker_rms: NotNegative = 0
    hum_rms: NotNegative = 0
    mains_hz: Positive = 50


class NvmlSpec(Record):
    """The board's own sensor: a mean over `window_ms`, refreshed every `update_ms`."""

    update_ms: int = Field(ge=1, le=10_000)
    window_ms: int = Field(ge=1, le=10_000)
    noise_rms: NotNegative

    @property
    def rate_hz(self) -> float:
        return 1000 / self.update_ms


class Variation(Record):
    """Relative standard deviations: between captures, and (the jitters) within one."""

    clock: Spread
    memory: Spread
    power: Spread
    host: Spread
    supply: Spread
    gain: Spread
    noise: Spread
    kernel_jitter: Spread
    host_jitter: Spread
    power_jitter: Spread
    data_jitter: Spread = 0
    depth_jitter: Spread = 0
    step: Spread = 0.03


class TwinRig(Record):
    driver: Literal["twin"]
    name: str
    description: str = ""
    sensor: Literal["probe", "meter", "nvml"]
    gpu: GpuSpec
    host: Host
    supply: Supply
    probe: AnalogSpec
    meter: AnalogSpec
    nvml: NvmlSpec
    variation: Variation
    variety: tuple[tuple[str, str, Annotated[float, Field(ge=1)]], ...] = ()
    """A table, a key, and the most that a drawn bench multiplies or divides its value by."""

    @field_validator("variety", mode="before")
    @classmethod
    def _flatten(cls, given: Any) -> Any:
        """Rigs are keys of caches, so they hold no dictionary."""
        if isinstance(given, dict) and all(isinstance(each, dict) for each in given.values()):
            return [(table, *pair) for table, keys in given.items() for pair in keys.items()]
        return given

    @model_validator(mode="after")
    def _varies_within_range(self) -> Self:
        for table, key, most in self.variety:
            if not isinstance(getattr(getattr(self, table, None), key, None), float):
                raise ValueError(f"variety.{table}.{key} is not a quantity of this rig")
            for factor in (most, 1 / most):
                try:
                    self._scaled(table, key, factor)
                except ValidationError:
                    raise ValueError(f"variety.{table}.{key} would leave its range") from None
        return self

    def drawn(self, rng: np.random.Generator) -> Self:
        """One bench of those that `variety` allows, drawn evenly in each value's logarithm."""
        rig = self.model_copy(update={"variety": ()})
        for table, key, most in self.variety:
            rig = rig._scaled(table, key, most ** rng.uniform(-1, 1))
        return rig

    def _scaled(self, table: str, key: str, factor: float) -> Self:
        part = getattr(self, table)
        values = dict(part) | {key: getattr(part, key) * factor}
        return self.model_copy(update={table: type(part)(**values)})

    @property
    def sensors(self) -> dict[str, AnalogSpec | NvmlSpec]:
        return {"probe": self.probe, "meter": self.meter, "nvml": self.nvml}

    def choose(self, sensor: str | None, rate_hz: float | None) -> tuple[str, float]:
        """A sensor's name and a sample rate, checked, with the rig's own in place of None."""
        sensor = sensor or self.sensor
        if sensor not in self.sensors:
            raise unknown_name("sensor", sensor, self.sensors)
        if rate_hz is None:
            return sensor, self.sensors[sensor].rate_hz
        highest_hz = 1000 if sensor == "nvml" else MAX_RATE_HZ
        if not MIN_RATE_HZ <= rate_hz <= highest_hz:
            raise InputError(
                f"a rate of {rate_hz:g} S/s is out of range; "
                f"the twin's {sensor} runs at {MIN_RATE_HZ:g} to {highest_hz:,.0f} S/s"
            )
        return sensor, float(rate_hz)


def is_twin_rig(path: Path) -> bool:
    return str(_lower_keys(read_toml(path)).get("driver")).strip().lower() == "twin"


def load_twin_rig(name_or_path: str | Path = "twin-h200") -> TwinRig:
    """Read a twin rig. A file that names a `base` rig holds only the keys that differ from it."""
    path = find_setup(name_or_path)
    if not is_twin_rig(path):
        twins = ", ".join(sorted(file.stem for file in setups_folder().glob("twin-*.toml")))
        raise InputError(
            f'{path}: does not say driver = "twin", so it can\'t be simulated; try one of: {twins}'
        )
    table = {"name": path.stem, **_with_bases(path, MAX_BASES), "driver": "twin"}
    return validate(table, TwinRig, str(path))


def _with_bases(path: Path, bases_left: int) -> dict[str, Any]:
    table = _lower_keys(read_toml(path))
    if "base" not in table:
        return table
    if bases_left == 0:
        raise InputError(f"{path}: its base rigs name each other in a circle")
    base = str(table.pop("base"))
    beside = path.parent / base
    merged = _with_bases(beside if beside.is_file() else find_setup(base), bases_left - 1)
    merged.pop("name", None)
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = {**merged[key], **value} if both_tables else value
    return merged


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key.lower(): _lower_keys(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }
