"""Rohde & Schwarz RTO, MXO and RTB2000."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from tracecap.capture.emulators.dialect import (
    SETTINGS_CONFLICT,
    Binary,
    Refused,
    boolean,
    choice,
    integer,
    number,
    one_two_five,
)
from tracecap.capture.emulators.scope import Adc, EmulatedScope


@dataclass(frozen=True)
class _FloatAdc(Adc):
    """Levels are sent as volts."""

    def convert(self, volts: NDArray[Any]) -> NDArray[Any]:
        levels = super().convert(volts)
        levels *= self.gain
        levels += self.centre
        return levels


class _RohdeSchwarz(EmulatedScope):
    IDENTITY = "Rohde&Schwarz,{model},1329.7002k44/{serial},5.20.1.0"
    DEPTH: ClassVar[int]
    FORMATS: tuple[str, ...] = ("ASCii", "REAL,32")

    def define(self) -> None:
        self._awaits_completion = False
        self.setting("CHANnel#:STATe", boolean, 0)
        self.setting("CHANnel#:RANGe", number(0.01, 1000), 8.0)
        self.setting("CHANnel#:OFFSet", number(-1000, 1000), 0.0)
        self.setting("CHANnel#:POSition", number(-5, 5), 0.0)
        self.setting("CHANnel#:COUPling", choice("DC", "DCLimit", "AC"), "DCL")
        self.command("PROBe#:SETup:ATTenuation:UNIT?", lambda _: self.unit)
        self.setting("TIMebase:REFerence", number(0, 100), 50.0)
        self.setting("FORMat:DATA", choice(*self.FORMATS), "ASC")
        self.command("FORMat", lambda text: self._dispatch("FORMat:DATA", text), argument=True)
        self.setting("FORMat:BORDer", choice("LSBFirst", "MSBFirst"), "MSBF")
        self.command("ACQuire:SRATe?", lambda: f"{self.timebase()[0]:.9g}")
        self.command("ACQuire:POINts?", lambda: str(self.timebase()[1]))
        self.command("RUN", self.run)
        self.command("STOP", self.stop)
        self.command("SINGle", self.arm)
        self.command("*OPC", lambda: setattr(self, "_awaits_completion", True))
        self.command("*ESR?", self._event_status)
        self.command("CHANnel#:DATA:HEADer?", self._header)
        self.command("CHANnel#:DATA?", self._data, argument=True)
        self.command("SYSTem:ERRor?", self.next_error)

    def _event_status(self) -> str:
        is_complete = self._awaits_completion and self.state == "stopped"
        self._awaits_completion &= not is_complete
        return str(int(is_complete))

    def first_sample_s(self) -> float:
        rate_hz, points = self.timebase()
        return float(-points / rate_hz * self["TIMebase:REFerence"] / 100)

    def span(self, number: int) -> tuple[float, float] | None:
        if not self["CHANnel#:STATe", number]:
            return None
        reach = self["CHANnel#:RANGe", number] / 2
        centre = self["CHANnel#:OFFSet", number] - self["CHANnel#:POSition", number] * reach / 5
        return centre, reach

    def adc(self, centre: float, reach: float) -> Adc:
        order = "<" if self["FORMat:BORDer"] == "LSBF" else ">"
        if self["FORMat:DATA"] == "UINT,16":
            return Adc(centre, reach / 32640, f"{order}u2", 0, 0xFFC0, zero=32768, step=64)
        return _FloatAdc(centre, reach / 2040, f"{order}f4", -2048, 2047)

    def _stride(self) -> int:
        return 1

    def _header(self, number: int) -> str:
        memory = self.memory
        self.adc_of(number)
        last_s = memory.first_s + memory.points / memory.rate_hz
        points = memory.points // self._stride()
        return f"{memory.first_s:.9g},{last_s:.9g},{points},{1 + memory.is_envelope}"

    def _data(self, number: int, part: str) -> Binary | str:
        offset, _, length = part.partition(",")
        first, count = (integer()(offset), integer(1)(length)) if part else (0, self.memory.points)
        if self["FORMat:DATA"] == "ASC":
            return ",".join(f"{volts:.6g}" for volts in next(self.codes(number, first, 1000)))
        block = self.waveform(number, first, count, self._stride())
        block.header = b"#%d%d" % (len(str(block.length)), block.length)
        return block


class _DeepMemory(_RohdeSchwarz):
    DEPTH = 200_000_000

    def define(self) -> None:
        super().define()
        self._rate_hz = 10e9
        self.setting("TIMebase:ROLL:ENABle", choice("AUTO", "OFF"), "AUTO")
        self.setting("ACQuire:COUNt", integer(1), 1)
        self.command("ACQuire:SRATe", self._set_rate, argument=True)

    def _set_rate(self, text: str) -> None:
        self._rate_hz = float(f"{number(2, 20e9)(text):.2g}")


class EmulatedRto(_DeepMemory):
    MODEL = "RTO"

    def define(self) -> None:
        super().define()
        self.setting("TIMebase:RANGe", number(2.5e-10, 1e5), 1e-7)
        self.setting("ACQuire:POINts:AUTO", choice("RESolution", "RECLength"), "RECL")
        self.setting("EXPort:WAVeform:INCXvalues", boolean, 0)
        self.setting("EXPort:WAVeform:MULTichannel", boolean, 0)
        self.command("ACQuire:SRReal?", lambda: f"{self.timebase()[0]:.9g}")
        self.command("TRIGger1:FORCe", self.force)

    def timebase(self) -> tuple[float, int]:
        span_s = self["TIMebase:RANGe"]
        rate_hz = min(self._rate_hz, self.DEPTH / self.inputs_on / span_s)
        return rate_hz, max(round(rate_hz * span_s), 1000)


class EmulatedMxo(_DeepMemory):
    MODEL = "MXO44"

    def define(self) -> None:
        super().define()
        self._points = 1000
        self.setting("ACQuire:SRATe:MODE", choice("AUTO", "MANual"), "AUTO")
        self.setting("ACQuire:POINts:MODE", choice("AUTO", "MANual"), "AUTO")
        self.command("ACQuire:POINts", self._set_points, argument=True)
        self.command("TRIGger:FORCe", self.force)

    def _set_points(self, text: str) -> None:
        if "AUTO" in (self["ACQuire:SRATe:MODE"], self["ACQuire:POINts:MODE"]):
            raise Refused(*SETTINGS_CONFLICT)
        self._points = min(max(integer()(text), 1000), self.DEPTH)

    def timebase(self) -> tuple[float, int]:
        return self._rate_hz, self._points


class EmulatedRtb(_RohdeSchwarz):
    MODEL = "RTB2004"
    DEPTH = 20_000_000
    FORMATS = (*_RohdeSchwarz.FORMATS, "UINT,16")

    def define(self) -> None:
        super().define()
        self.setting("CHANnel#:COUPling", choice("DCLimit", "ACLimit", "GND"), "DCL")
        self.setting("TIMebase:SCALe", lambda text: one_two_five(number(1e-9, 500)(text)), 1e-4)
        self.setting("ACQuire:POINts", self._depth, 10_000, lambda _: str(self.timebase()[1]))
        self.setting("CHANnel#:DATA:POINts", choice("DEFault", "MAXimum"), "DEF")
        self.command("*TRG", self.force)
        self.command("ACQuire:STATe?", lambda: "COMP" if self.state == "stopped" else "RUN")
        self.command("CHANnel#:DATA:XINCrement?", self._interval)
        self.command("CHANnel#:DATA:YINCrement?", lambda n: f"{self.adc_of(n).gain:.10E}")
        self.command("CHANnel#:DATA:YORigin?", self._origin)

    def _depth(self, text: str) -> int:
        return round(min(one_two_five(number(10_000)(text)), self.DEPTH))

    def timebase(self) -> tuple[float, int]:
        points = min(self["ACQuire:POINts"], self.DEPTH // min(self.inputs_on, 2))
        return points / (12 * self["TIMebase:SCALe"]), points

    def _stride(self) -> int:
        is_whole = any(self["CHANnel#:DATA:POINts", n] == "MAX" for n in self.memory.spans)
        return 1 if is_whole else self.memory.points // 1200

    def _interval(self, number: int) -> str:
        return f"{self._stride() / self.memory.rate_hz:.10E}"

    def _origin(self, number: int) -> str:
        adc = self.adc_of(number)
        return f"{adc.centre - adc.zero * adc.gain:.10E}"
