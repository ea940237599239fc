"""The twin's GPU, as the probes of a rig would present it to a scope."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, lfilter

from tracecap.capture.emulators.scope import Signal
from tracecap.capture.rig import Rig, ScopeInput
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.workloads import Workload, parse_workload

TWIN_RIG = "twin-h200"
# Board current has next to nothing above 100 kHz, so faster records are interpolated.
RENDER_HZ = 200e3
MAX_RENDER_POINTS = 20_000_000
AC_CORNER_HZ = 34.0
SUPPLY_OHMS = 2e-3
NOISE_VOLTS = 2e-3
NOISE_POINTS = 1_000_003


class TwinFeed:
    """Every probe of `rig` on a simulated GPU. Each record is a fresh stretch of the workload."""

    def __init__(self, rig: Rig, workload: str | Workload, seed: int = 0) -> None:
        self._channels = {channel.input: channel for channel in rig.channels}
        self._twin = load_twin_rig(TWIN_RIG)
        self._random = np.random.default_rng(seed)
        self._noise = self._random.normal(0, NOISE_VOLTS, NOISE_POINTS).astype(np.float32)
        self.run(workload, seed)

    def run(self, workload: str | Workload, seed: int) -> None:
        self._workload = parse_workload(workload)
        self._random = np.random.default_rng(seed)

    def record(self, rate_hz: float, points: int) -> Signal:
        duration_s = points / rate_hz
        render_hz = min(rate_hz, RENDER_HZ, MAX_RENDER_POINTS / duration_s)
        workload, seed = self._workload, int(self._random.integers(2**31))

        @cache
        def rendered(number: int) -> Any:
            bench = Bench(self._twin, [Stretch(workload)], seed=seed + number)
            watts = bench.power(render_hz).read(int(duration_s * render_hz) + 2)
            return self._at_probe(self._channels.get(number), watts, render_hz)

        def signal(number: int, first: int, count: int) -> Any:
            slow = rendered(number)
            places = np.arange(first, first + count) * (render_hz / rate_hz)
            low, high = int(places[0]), min(int(places[-1]) + 2, len(slow))
            volts = np.interp(places, np.arange(low, high), slow[low:high]).astype(np.float32)
            start = (first + seed + 7919 * number) % NOISE_POINTS
            return volts + self._noise.take(np.arange(start, start + count), mode="wrap")

        return signal

    def _at_probe(self, channel: ScopeInput | None, watts: NDArray[Any], rate_hz: float) -> Any:
        if channel is None:
            return np.zeros_like(watts)
        amperes = watts / self._twin.supply.volts
        volts = self._twin.supply.volts - SUPPLY_OHMS * amperes
        values = {"current": amperes, "voltage": volts, "power": watts}[channel.quantity]
        if channel.probe.ac_only or channel.coupling == "ac":
            corner_hz = min(AC_CORNER_HZ, rate_hz / 4)
            values = lfilter(*butter(1, corner_hz, "highpass", fs=rate_hz), values - values[0])
        usual = 0.01 if channel.quantity == "current" else 1.0
        return values * (channel.probe.volts_per_unit or usual) + channel.probe.zero_volts
