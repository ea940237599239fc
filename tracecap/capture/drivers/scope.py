"""What oscilloscopes share: turning codes and a probe's calibration into a channel's metadata."""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import JsonValue

from tracecap.capture.instrument import Instrument
from tracecap.capture.rig import UNITS, Rig, ScopeInput
from tracecap.trace import TraceMeta


@dataclass(frozen=True)
class ScopeWaveform:
    """One channel's record as the scope describes it: `reading = code * gain + offset`.

    `limits` are the codes at which the ADC clips, and `first_s` is the time of the first sample
    from the trigger.
    """

    points: int
    interval_s: float
    first_s: float
    gain: float
    offset: float
    dtype: str
    limits: tuple[float, float] | None
    no_data_code: int | None = None
    valid: tuple[int, int] | None = None


class Scope(Instrument):
    """An instrument whose inputs have ranges and probes."""

    has_ranges = True

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._spans = {
            each.input: (each.centre, each.range) for each in rig.channels if each.range is not None
        }
        self._reads_amperes: set[int] = set()

    def set_range(self, channel: int, centre: float, reach: float) -> None:
        self._spans[self.rig.channels[channel].input] = (centre, reach)

    def _calibration(self, channel: ScopeInput) -> tuple[float, float, str]:
        """The scope's reading per stored unit, its reading at zero, and that unit."""
        if channel.input in self._reads_amperes:  # the scope has applied the probe's factor
            return 1.0, 0.0, "A"
        probe = channel.probe
        if probe.volts_per_unit is None:
            return 1.0, probe.zero_volts, "V"
        return probe.volts_per_unit, probe.zero_volts, UNITS[channel.quantity]

    def _input_span(self, channel: ScopeInput) -> tuple[float, float] | None:
        """The centre and reach to set, in what the scope reads. None leaves them as they are."""
        if channel.input not in self._spans:
            return None
        centre, reach = self._spans[channel.input]
        per_unit, zero, _ = self._calibration(channel)
        return centre * per_unit + zero, abs(reach * per_unit)

    def _describe(
        self,
        channel: ScopeInput,
        waveform: ScopeWaveform,
        triggered_s: float,
        **read_back: JsonValue,
    ) -> TraceMeta:
        per_unit, zero, unit = self._calibration(channel)
        twins = sum(each.quantity == channel.quantity for each in self.rig.channels)
        settings: dict[str, JsonValue] = {
            "instrument": self.identity,
            "input": channel.input,
            "interval_s": waveform.interval_s,
            "probe": channel.probe.model_dump(mode="json"),
            **read_back,
        }
        if waveform.limits:
            settings["adc_limits"] = list(waveform.limits)
        return TraceMeta(
            name=f"{channel.quantity}{channel.input}" if twins > 1 else channel.quantity,
            unit=unit,
            scale=waveform.gain / per_unit,
            offset=(waveform.offset - zero) / per_unit,
            rate_hz=float(f"{1 / waveform.interval_s:.12g}"),
            start=datetime.fromtimestamp(triggered_s + waveform.first_s, UTC),
            coupling="ac" if channel.probe.ac_only else channel.coupling,
            origin=self.origin,
            sensor="external",
            rig=self.rig.name,
            device=channel.device,
            auxiliary=self.rig.is_auxiliary(channel),
            settings=settings,
        )
