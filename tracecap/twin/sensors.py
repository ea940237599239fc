"""From board power to samples: the supply's response and ripple, then a sensor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy  # its slowest modules load only when they are called
from numpy.typing import NDArray
from scipy import special

from tracecap.twin.board import LEAD_IN_S, BoardChunk, PowerSampler
from tracecap.twin.rig import AnalogSpec, NvmlSpec, Supply, TwinRig
from tracecap.types import Doubles

# Blocks have a fixed length, so the samples don't depend on how the reader asks for them.
BLOCK_SAMPLES = 1 << 15
LONGEST_BLOCK_S = 0.5
SETTLE_S = 0.05
# Slower samples are means over their interval, as a logger's are; faster ones are low-passed.
AVERAGED_BELOW_HZ = 1000
RIPPLE_HARMONICS = (1.0, 0.04, 0.03, 0.035)
RIPPLE_WANDER = 0.003
FLICKER_RATE_HZ = 10e3
NVML_GRID_HZ = 1000
TAU = 2 * math.pi

Sections = list[list[float]]


@dataclass(frozen=True)
class SensorOutput:
    """Endless blocks of raw samples; `value = sample * scale + offset`."""

    blocks: Iterator[NDArray[Any]]
    dtype: np.dtype[Any]
    unit: str
    scale: float = 1.0
    offset: float = 0.0


def supply_as_built(rig: TwinRig, rng: np.random.Generator) -> Supply:
    """The supply with the tolerances of its parts and cables."""
    names = ("resonance_hz", "quality", "ripple_hz", "ripple_w")
    factors = rng.lognormal(0, rig.variation.supply, len(names)).tolist()
    changes = {
        name: getattr(rig.supply, name) * by for name, by in zip(names, factors, strict=True)
    }
    return rig.supply.model_copy(update=changes)


def true_power(
    chunks: Iterator[BoardChunk], supply: Supply, rate_hz: float, rng: np.random.Generator
) -> SensorOutput:
    blocks = _supplied_watts(chunks, supply, rate_hz, rng)
    return SensorOutput(blocks, np.dtype(np.float32), "W")


def analog_reading(
    chunks: Iterator[BoardChunk],
    rig: TwinRig,
    supply: Supply,
    sensor: AnalogSpec,
    rate_hz: float,
    rng: np.random.Generator,
) -> SensorOutput:
    """A probe spans plus and minus its full scale; a DC meter spans zero to full scale."""
    # Averaging down from the digitiser's own rate gains half a bit per halving.
    bits = min(sensor.bits + max(int(math.log2(sensor.rate_hz / rate_hz) / 2), 0), 16)
    offset = 0.0 if sensor.highpass_hz else sensor.full_scale / 2
    half_range = 1 << (bits - 1)
    scale = (sensor.full_scale - offset) / half_range
    gain, noise, hum = rng.lognormal(0, [rig.variation.gain, *[rig.variation.noise] * 2]).tolist()
    codes_per_w = gain / scale / (supply.volts if sensor.unit == "A" else 1)
    noise_rms = noise * sensor.noise_rms * math.sqrt(rate_hz / sensor.rate_hz)
    flicker = _Flicker(noise * sensor.flicker_rms / scale, rate_hz, rng)
    hum_codes = hum * sensor.hum_rms * math.sqrt(2) / scale
    mains = _Oscillator(sensor.mains_hz * rng.normal(1, 4e-4), rate_hz, rng)
    watts = _supplied_watts(chunks, supply, rate_hz, rng, sensor)

    def digitise(block: NDArray[np.float32]) -> NDArray[np.int16]:
        block *= codes_per_w
        block -= offset / scale
        block += _gaussian(rng, len(block), noise_rms / scale)
        flicker.add(block)
        if hum_codes and sensor.mains_hz < rate_hz / 2:
            block += mains.read(len(block), hum_codes)
        np.rint(block, out=block)
        return block.clip(-half_range, half_range - 1, out=block).astype(np.int16)

    return SensorOutput(map(digitise, watts), np.dtype(np.int16), sensor.unit, scale, offset)


def nvml_reading(
    chunks: Iterator[BoardChunk],
    rig: TwinRig,
    sensor: NvmlSpec,
    rate_hz: float,
    rng: np.random.Generator,
) -> SensorOutput:
    """Milliwatts, polled at `rate_hz`. Polling faster than the sensor updates repeats values."""
    gain = rng.lognormal(0, rig.variation.gain)
    first_update = -int(rng.integers(sensor.update_ms))
    updates = _nvml_updates(chunks, sensor, first_update)

    def polls() -> Iterator[NDArray[np.int32]]:
        polled = updated = 0
        for watts in updates:
            watts = watts * gain + rng.normal(0, sensor.noise_rms, len(watts))
            valid_until_ms = first_update + (updated + len(watts)) * sensor.update_ms
            ahead = np.arange(polled, math.ceil(valid_until_ms * rate_hz / 1000) + 1)
            latest = ((ahead * 1000 / rate_hz - first_update) // sensor.update_ms).astype(np.intp)
            latest = latest[latest < updated + len(watts)] - updated
            polled, updated = polled + len(latest), updated + len(watts)
            yield np.rint(watts[latest].clip(0) * 1000).astype(np.int32)

    return SensorOutput(polls(), np.dtype(np.int32), "W", scale=0.001)


def _nvml_updates(
    chunks: Iterator[BoardChunk], sensor: NvmlSpec, first_update: int
) -> Iterator[Doubles]:
    lead_in = int(LEAD_IN_S * NVML_GRID_HZ)
    sampler = PowerSampler(chunks, NVML_GRID_HZ, -lead_in)
    history = sampler.read(lead_in)
    history = np.pad(history, (sensor.window_ms + sensor.update_ms, 0), mode="mean")
    per_block = math.ceil(1000 / sensor.update_ms)
    while True:
        watts = np.concatenate([history, sampler.read(per_block * sensor.update_ms)])
        ends = len(history) - 1 + first_update + sensor.update_ms * np.arange(per_block)
        totals = watts.cumsum()
        yield (totals[ends] - totals[ends - sensor.window_ms]) / sensor.window_ms
        history = watts[-len(history) :]


def _supplied_watts(
    chunks: Iterator[BoardChunk],
    supply: Supply,
    rate_hz: float,
    rng: np.random.Generator,
    sensor: AnalogSpec | None = None,
) -> Iterator[NDArray[np.float32]]:
    """Power at the connector, through a sensor's pass band, at `rate_hz`."""
    factor = _oversampling(rate_hz)
    fine_hz = rate_hz * factor
    averaged = rate_hz < AVERAGED_BELOW_HZ
    bandwidth_hz = sensor.bandwidth_hz if sensor else math.inf
    low = math.exp(-TAU * bandwidth_hz / fine_hz)
    sections = [*_resonance(supply, fine_hz), [1 - low, 0, 0, 1, -low, 0]]
    if sensor and sensor.highpass_hz:
        sections.append(_high_pass(sensor, fine_hz))
    if factor > 1 and not averaged:
        sections.extend(_anti_alias(factor))
    sos = np.array(sections)

    settling = math.ceil(SETTLE_S * fine_hz)
    sampler = PowerSampler(chunks, fine_hz, -settling)
    watts = sampler.read(settling)
    _, state = scipy.signal.sosfilt(sos, watts, zi=scipy.signal.sosfilt_zi(sos) * watts.mean())
    ripple = _Ripple(supply, rate_hz, bandwidth_hz, rng)
    count = max(min(BLOCK_SAMPLES // factor, int(LONGEST_BLOCK_S * rate_hz)), 1)
    while True:
        watts = sampler.read(count * factor)
        seen, state = scipy.signal.sosfilt(sos, watts, zi=state)
        seen = seen.reshape(count, factor).mean(axis=1) if averaged else seen[::factor]
        block = seen.astype(np.float32)
        ripple.add(block)
        yield block


def _oversampling(rate_hz: float) -> int:
    """Enough to resolve the supply's resonance if it is in band, and to keep aliases small."""
    if rate_hz >= 100e3:
        return 1
    return max(min(math.ceil(40e3 / rate_hz), 8), math.ceil(2e3 / rate_hz), 2)


def _resonance(supply: Supply, rate_hz: float) -> Sections:
    """The second-order low-pass of the input capacitors and the cable, by matching its poles."""
    if supply.resonance_hz > 0.4 * rate_hz:
        return []
    poles = np.roots([1, 1 / supply.quality, 1]) * TAU * supply.resonance_hz
    denominator = np.poly(np.exp(poles / rate_hz)).real
    # This zero cancels, to second order, the error of matched poles and of sampling by means.
    delayed = 0.092
    low_pass = np.array([1 - delayed, delayed, 0]) * denominator.sum()
    return [[*((1 - supply.leak) * low_pass + supply.leak * denominator), *denominator]]


def _high_pass(sensor: AnalogSpec, rate_hz: float) -> list[float]:
    """A clamp's is of the first order. A Rogowski coil's integrator makes it of the second."""
    corner = TAU * sensor.highpass_hz
    if not sensor.highpass_quality:
        above, below = scipy.signal.bilinear([1, 0], [1, corner], rate_hz)
        return [*above, 0, *below, 0]
    above, below = scipy.signal.bilinear(
        [1, 0, 0], [1, corner / sensor.highpass_quality, corner**2], rate_hz
    )
    return [*above, *below]


@cache
def _anti_alias(factor: int) -> Sections:
    sections: Sections = scipy.signal.ellip(6, 0.02, 60, 0.8 / factor, output="sos").tolist()
    sections[0][:3] = [value * 10 ** (0.02 / 20) for value in sections[0][:3]]  # unity at DC
    return sections


def _gaussian(rng: np.random.Generator, count: int, rms: float) -> NDArray[np.float32]:
    """Quantiles picked by 16 random bits each, which is several times quicker than `rng.normal`."""
    draws = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)
    noise = _gaussian_quantiles().take(draws[:count], mode="wrap")
    noise *= rms
    return noise


@cache
def _gaussian_quantiles() -> NDArray[np.float32]:
    quantiles: NDArray[np.float32] = special.ndtri((np.arange(1 << 16) + 0.5) / (1 << 16))
    return quantiles.astype(np.float32)


class _Flicker:
    """1/f noise from 15 Hz to a few kilohertz: white noise through alternating poles and zeros."""

    def __init__(self, rms_per_decade: float, rate_hz: float, rng: np.random.Generator) -> None:
        self._rng = rng
        self._hold = max(int(rate_hz / FLICKER_RATE_HZ), 1)
        own_rate_hz = rate_hz / self._hold
        poles = np.exp(-TAU * np.array([15, 150, 1500]) / own_rate_hz)
        zeros = poles ** math.sqrt(10)
        self._filter = np.poly(zeros) * np.prod((1 - poles) / (1 - zeros)), np.poly(poles)
        self._state = np.zeros(len(poles))
        # Such a filter passes, on average, 8.2 Hz / f of the power that it passes at DC.
        self._rms = rms_per_decade * math.sqrt(own_rate_hz / 2 / (8.2 * math.log(10)))

    def add(self, block: NDArray[np.float32]) -> None:
        if self._rms:
            white = _gaussian(self._rng, math.ceil(len(block) / self._hold), self._rms)
            pink, self._state = scipy.signal.lfilter(*self._filter, white, zi=self._state)
            block += pink.astype(np.float32).repeat(self._hold)[: len(block)]


class _Oscillator:
    def __init__(self, frequency_hz: float, rate_hz: float, rng: np.random.Generator) -> None:
        self._step = TAU * frequency_hz / rate_hz
        self._phase = rng.uniform(0, TAU)

    def read(self, count: int, amplitude: float, detuning: float = 1.0) -> NDArray[np.float32]:
        wave = np.arange(count, dtype=np.float32)
        wave *= self._step * detuning
        wave += self._phase
        self._phase = (self._phase + count * self._step * detuning) % TAU
        np.sin(wave, out=wave)
        wave *= amplitude
        return wave


class _Ripple:
    """The regulator's switching line and its harmonics, where the sample rate can hold them."""

    def __init__(
        self, supply: Supply, rate_hz: float, bandwidth_hz: float, rng: np.random.Generator
    ) -> None:
        self._rng = rng
        self._lines = []
        for order, share in enumerate(RIPPLE_HARMONICS, 1):
            line_hz = order * supply.ripple_hz
            if line_hz < rate_hz / 2:
                amplitude = share * supply.ripple_w / math.hypot(1, line_hz / bandwidth_hz)
                self._lines.append((_Oscillator(line_hz, rate_hz, rng), amplitude))

    def add(self, block: NDArray[np.float32]) -> None:
        if self._lines:
            detuning = self._rng.normal(1, RIPPLE_WANDER)
            for oscillator, amplitude in self._lines:
                block += oscillator.read(len(block), amplitude, detuning)
