"""The feature sets. Stored models name theirs, so a changed definition needs a new entry."""

from collections import Counter
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracecap.errors import unknown_name
from tracecap.features.frontend import Summary
from tracecap.features.sets import (
    dips,
    mechanism,
    paper,
    roughness,
    shape,
    spectrogram,
    statistics,
    telemetry,
)
from tracecap.types import Doubles


@dataclass(frozen=True)
class FeatureSet:
    names: tuple[str, ...]
    _: KW_ONLY
    version: int = 1
    frames: int = 1
    """A spectrogram has this many values of each band, side by side."""
    favours_busy: bool = False
    """Whether low-power windows, which are mostly a job loading, count less towards a label."""
    rate_hz: float | None = None
    """The only rate at which it is defined, if there is one."""
    shortest_s: float = 0.0
    """The shortest window over which it is defined."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names in a table. A spectrogram with dips has a column of each for every frame."""
        names, counts = self.names, Counter(self.names)
        return tuple(
            f"{n}@{at - names.index(n)}" if counts[n] > 1 else n for at, n in enumerate(names)
        )

    def window_weights(self, mean: Doubles) -> Doubles:
        """Each window's say in its trace's label, from its mean level. They sum to 1."""
        busy = self.favours_busy and mean.min() > 0
        weights = (mean / mean.max()) ** 4 if busy else np.ones(len(mean))
        return np.asarray(weights / weights.sum())

    def descriptors(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """What windows are compared by: the features, or each band's mean and spread."""
        if self.frames == 1:
            return values
        bands = values.reshape(len(values), -1, self.frames)
        return np.concatenate([bands.mean(axis=2), bands.std(axis=2)], axis=1)


@dataclass(frozen=True)
class WaveformSet(FeatureSet):
    """Features of a probe's or a meter's waveform."""

    compute: Callable[[Summary], ArrayLike]
    window_s: float = 5.0
    overlap: float = 0.0
    oversampling: int = 1
    """`compute` gets up to this many times the analysis's rate, to take the last step itself."""


@dataclass(frozen=True)
class TelemetrySet(FeatureSet):
    """Features of power in watts, at a rate in hertz that is too slow for a waveform."""

    compute: Callable[[Doubles, float], Doubles]
    """From (windows, readings) and their rate to (windows, features)."""
    window_s: float = 30.0
    overlap: float = 0.5


FEATURE_SETS: dict[str, WaveformSet | TelemetrySet] = {
    "paper": WaveformSet(paper.NAMES, paper.compute),
    "mechanism": WaveformSet(mechanism.NAMES, mechanism.compute),
    "statistics": WaveformSet(
        statistics.NAMES,
        statistics.compute,
        oversampling=2,
        rate_hz=statistics.RATE_HZ,
        shortest_s=statistics.SHORTEST_S,
    ),
    "telemetry": TelemetrySet(telemetry.NAMES, telemetry.compute),
    "telemetry-mechanism": TelemetrySet(roughness.NAMES, roughness.compute, favours_busy=True),
    "telemetry-shape": TelemetrySet(shape.NAMES, shape.compute),
    "spectrogram": WaveformSet(
        spectrogram.WAVEFORM_NAMES, spectrogram.of_waveform, frames=spectrogram.WAVEFORM_FRAMES
    ),
    "telemetry-spectrogram": TelemetrySet(
        spectrogram.TELEMETRY_NAMES,
        spectrogram.of_telemetry,
        frames=spectrogram.TELEMETRY_FRAMES,
        favours_busy=True,
    ),
}
WITH_DIPS = "+dips"
"""After a waveform set's name, this adds what the rescue rule reads."""


def with_dips(base: WaveformSet, version: int) -> WaveformSet:
    version = min(max(version, 1), dips.VERSION)
    names = (*base.names, *(each for each in dips.NAMES for _ in range(base.frames)))
    compute = dips.appended_to(base.compute, base.frames, version)
    return replace(base, names=names, compute=compute, version=version)


def feature_set(name: str, version: int = 1) -> WaveformSet | TelemetrySet:
    """A built-in one. Files give these names, so a plug-in is never looked up here."""
    base = FEATURE_SETS.get(name.removesuffix(WITH_DIPS))
    if name.endswith(WITH_DIPS) and isinstance(base, WaveformSet):
        return with_dips(base, version)
    if name not in FEATURE_SETS:
        raise unknown_name("feature set", name, FEATURE_SETS)
    return FEATURE_SETS[name]
