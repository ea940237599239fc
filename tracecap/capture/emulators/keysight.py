"""Keysight InfiniiVision and Infiniium."""

from collections.abc import Iterator

from tracecap.capture.emulators.dialect import Binary, boolean, choice, integer, number, source
from tracecap.capture.emulators.scope import Adc, EmulatedScope, State


class _EmulatedKeysight(EmulatedScope):
    IDENTITY = "KEYSIGHT TECHNOLOGIES,{model},{serial},11.40.00401"

    def define(self) -> None:
        self._events = {"ready": 0, "stopped": 0}
        self.setting("CHANnel#:DISPlay", boolean, 0)
        self["CHANnel#:DISPlay", 1] = 1
        self.setting("CHANnel#:RANGe", number(0.008, 400), 8.0)
        self.setting("CHANnel#:OFFSet", number(-400, 400), 0.0)
        self.command("CHANnel#:UNITs?", lambda _: "AMP" if self.unit == "A" else "VOLT")
        self.setting("TIMebase:RANGe", number(1e-8, 500), 1e-3)
        self.setting("TIMebase:REFerence", choice("LEFT", "CENTer", "RIGHt"), "CENT")
        self.setting("WAVeform:SOURce", source("CHANnel"), 1, "CHAN{}".format)
        self.setting("WAVeform:FORMat", choice("BYTE", "WORD"), "BYTE")
        self.setting("WAVeform:BYTeorder", choice("LSBFirst", "MSBFirst"), "MSBF")
        self.command("RUN", self.run)
        self.command("STOP", self.stop)
        self.command("SINGle", self.arm)
        self.command("TRIGger:FORCe", self.force)
        self.command("AER?", self.after_update(lambda: self._take_event("ready")))
        self.command("ACQuire:SRATe?", lambda: f"{self.timebase()[0]:+.9E}")
        self.command("ACQuire:POINts?", lambda: str(self.timebase()[1]))

    def on_state(self, state: State) -> None:
        self._events[state] = 1

    def _take_event(self, name: str) -> str:
        happened, self._events[name] = self._events[name], 0
        return f"+{happened}"

    def span(self, number: int) -> tuple[float, float] | None:
        if not self["CHANnel#:DISPlay", number]:
            return None
        return self["CHANnel#:OFFSet", number], self["CHANnel#:RANGe", number] / 2

    def first_sample_s(self) -> float:
        rate_hz, points = self.timebase()
        share = {"LEFT": 0.1, "CENT": 0.5, "RIGH": 0.9}[self["TIMebase:REFerence"]]
        return -share * points / rate_hz

    def _word(self, kind: str) -> str:
        return ("<" if self["WAVeform:BYTeorder"] == "LSBF" else ">") + kind


class EmulatedInfiniiVision(_EmulatedKeysight):
    MODEL = "DSO-X 3024T"
    DEPTH = 4_000_000

    def define(self) -> None:
        super().define()
        self._asked_points = 1000
        self.setting("CHANnel#:COUPling", choice("AC", "DC"), "DC")
        self.setting("TIMebase:MODE", choice("MAIN", "WINDow", "XY", "ROLL"), "MAIN")
        self.setting("ACQuire:TYPE", choice("NORMal", "AVERage", "HRESolution", "PEAK"), "NORM")
        self.setting("WAVeform:UNSigned", boolean, 1)
        self.setting("WAVeform:POINts:MODE", choice("NORMal", "MAXimum", "RAW"), "NORM")
        self.command("WAVeform:POINts", self._ask_for_points, argument=True)
        self.command("WAVeform:POINts?", lambda: str(self.memory.points // self._stride()))
        self.command("WAVeform:PREamble?", self._preamble)
        self.command("WAVeform:DATA?", self._data)
        self.command("OPERegister:CONDition?", lambda: "+0" if self.state == "stopped" else "+8")
        self.command("SYSTem:ERRor?", self.next_error)

    def timebase(self) -> tuple[float, int]:
        span_s = self["TIMebase:RANGe"]
        rate_hz = min(5e9, self.DEPTH / min(self.inputs_on, 2) / span_s)
        return rate_hz, round(rate_hz * span_s)

    def adc(self, centre: float, reach: float) -> Adc:
        if self["WAVeform:FORMat"] == "BYTE":
            return Adc(centre, reach / 125, "u1", 1, 255, zero=128)
        if self["WAVeform:UNSigned"]:
            return Adc(centre, reach / 32000, self._word("u2"), 1, 0xFFFF, zero=32768, step=256)
        return Adc(centre, reach / 32000, self._word("i2"), -32767, 32767, step=256)

    def _ask_for_points(self, text: str) -> None:
        is_most = text.upper() in ("MAX", "MAXIMUM")
        self._asked_points = self.DEPTH if is_most else integer(100)(text)
        self["WAVeform:POINts:MODE"] = "NORM"

    def _stride(self) -> int:
        """Too small a count decimates, silently."""
        most = 62_500 if self["WAVeform:POINts:MODE"] == "NORM" else self.DEPTH
        return -(-self.memory.points // min(self._asked_points, most))

    def _preamble(self) -> str:
        if self.faults.strikes("blank-preamble"):
            return "+0"
        memory, adc, stride = self.memory, self.adc_of(self["WAVeform:SOURce"]), self._stride()
        return (
            f"+{int(self['WAVeform:FORMat'] == 'WORD')},+{int(memory.is_envelope)},"
            f"+{memory.points // stride},+1,{stride / memory.rate_hz:+.11E},"
            f"{memory.first_s:+.8E},+0,{adc.gain:+.11E},{adc.centre:+.8E},+{adc.zero}"
        )

    def _data(self) -> Binary:
        block = self.waveform(self["WAVeform:SOURce"], 0, self.memory.points, self._stride())
        block.header = b"#8%08d" % block.length
        if self.memory.has_holes:
            block.pieces = _with_hole(iter(block.pieces))
        return block


def _with_hole(pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield next(pieces)
    yield bytes(len(next(pieces, b"")))
    yield from pieces


class EmulatedInfiniium(_EmulatedKeysight):
    MODEL = "MXR604A"
    DEPTH = 200_000_000

    def define(self) -> None:
        super().define()
        self._rate_hz, self._points = 16e9, 1_000_000
        self.setting("SYSTem:HEADer", boolean, 0)
        self.setting("CHANnel#:INPut", choice("AC", "DC", "DC50"), "DC")
        self.setting("ACQuire:MODE", choice("RTIMe", "PDETect", "HRESolution"), "RTIM")
        self.setting("ACQuire:INTerpolate", boolean, 1)
        self.setting("WAVeform:VIEW", choice("ALL", "MAIN"), "MAIN")
        self.setting("WAVeform:STReaming", boolean, 1)
        self.setting("TRIGger:SWEep", choice("AUTO", "TRIGgered"), "AUTO")
        self.command("ACQuire:SRATe", self._set_rate, argument=True)
        self.command("ACQuire:POINts", self._set_points, argument=True)
        self.command("ADER?", self.after_update(lambda: self._take_event("stopped")))
        self.command("WAVeform:POINts?", lambda: str(self.memory.points))
        self.command("WAVeform:PREamble?", self._preamble)
        self.command("WAVeform:DATA?", self._data, argument=True)
        self.command("SYSTem:ERRor?", self._error, argument=True)

    def _set_rate(self, text: str) -> None:
        self._rate_hz = min(max(float(f"{number(1e-3)(text):.2g}"), 10), 16e9)

    def _set_points(self, text: str) -> None:
        self._points = min(max(integer()(text), 16), self.DEPTH)

    def _error(self, form: str) -> str:
        error = self.next_error()
        return error if form and choice("STRing", "NUMBer")(form) == "STR" else error.split(",")[0]

    def timebase(self) -> tuple[float, int]:
        return self._rate_hz, self._points

    def adc(self, centre: float, reach: float) -> Adc:
        if self["WAVeform:FORMat"] == "BYTE":
            return Adc(centre, reach / 120, "i1", -128, 120)
        return Adc(centre, reach / 30208, self._word("i2"), -32736, 30720, step=64)

    def _preamble(self) -> str:
        memory, adc = self.memory, self.adc_of(self["WAVeform:SOURce"])
        return (
            f"{2 if self['WAVeform:FORMat'] == 'WORD' else 1},{10 if memory.is_envelope else 1},"
            f"{memory.points},1,{1 / memory.rate_hz:.11E},{memory.first_s:.8E},0,"
            f'{adc.gain:.11E},{adc.centre:.8E},0,1,5.0E+00,0.0E+00,8.0E+00,0.0E+00,"1 JAN 2026",'
            f'"00:00:00:00","{self.MODEL}",0,100,2,{4 if self.unit == "A" else 1},6.0E+09,0.0E+00'
        )

    def _data(self, part: str) -> Binary:
        start, _, size = part.partition(",")
        first = integer(1)(start) - 1 if start else 0
        count = integer(1)(size) if size else self.memory.points
        block = self.waveform(self["WAVeform:SOURce"], first, count)
        is_unsized = self["WAVeform:STReaming"] or self.faults.strikes("unsized-block")
        block.header = b"#0" if is_unsized else b"#%d%d" % (len(str(block.length)), block.length)
        return block
