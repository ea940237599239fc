"""Tektronix 5 Series MSO."""

import math

from tracecap.capture.emulators.dialect import Binary, boolean, choice, integer, number, source
from tracecap.capture.emulators.scope import Adc, EmulatedScope

RATE_STEPS = (1.25, 2.5, 3.125, 6.25, 12.5)
TRIGGER_STATES = {
    "running": "AUTO",
    "stopped": "SAVE",
    "arming": "ARMED",
    "ready": "READY",
    "acquiring": "TRIGGER",
}
COMMAND_ERROR_BIT = 32


class EmulatedTektronixMso(EmulatedScope):
    MODEL = "MSO58"
    IDENTITY = "TEKTRONIX,{model},{serial},CF:91.1CT FV:1.12.5.5575"
    DEPTH = 62_500_000

    def define(self) -> None:
        self._released: list[tuple[int, str]] = []
        self.setting("HEADer", boolean, 1)
        self.setting("VERBose", boolean, 0)
        self.setting("DISplay:WAVEView1:CH#:STATE", boolean, 0)
        self.setting("CH#:SCAle", number(5e-4, 100), 1.0)
        self.setting("CH#:OFFSet", number(-100, 100), 0.0)
        self.setting("CH#:POSition", number(-5, 5), 0.0)
        self.setting("CH#:COUPling", choice("AC", "DC"), "DC")
        self.command("CH#:PRObe:UNIts?", lambda _: f'"{self.unit}"')
        self.setting("ACQuire:MODe", choice("SAMple", "PEAKdetect", "HIRes", "ENVelope"), "SAM")
        self.setting("ACQuire:STOPAfter", choice("RUNSTop", "SEQuence"), "RUNST")
        self.setting("HORizontal:MODe", choice("AUTO", "MANual"), "AUTO")
        self.setting("HORizontal:POSition", number(0, 100), 50.0)
        self.setting("HORizontal:MODe:SAMPLERate", _rate_step, 6.25e9)
        self.setting("HORizontal:MODe:RECOrdlength", self._length, 1250)
        self.command("ACQuire:STATE", self._set_state, argument=True)
        self.command("ACQuire:STATE?", lambda: str(int(self.state != "stopped")))
        self.command("TRIGger:STATE?", self._trigger_state)
        self.command("TRIGger", self._trigger, argument=True)
        self.setting("DATa:SOUrce", source("CH"), 1, "CH{}".format)
        self.setting("DATa:RESample", integer(1), 1)
        self.setting("DATa:STARt", integer(1), 1)
        self.setting("DATa:STOP", integer(1), 1250)
        self.setting("DATa:WIDth", integer(1, 2), 1)
        self.setting("DATa:ENCdg", choice("RIBinary", "SRIbinary"), "RIB")
        self.command("CURVe?", self._curve)
        self.command("*ESR?", self._release_events)
        self.command("ALLEv?", self._events)
        for field in (
            "NR_Pt",
            "XINcr",
            "XZEro",
            "PT_Off",
            "YMUlt",
            "YOFf",
            "YZEro",
            "YUNit",
            "PT_Fmt",
        ):
            self.command(f"WFMOutpre:{field}?", lambda field=field: self._preamble(field))

    def execute(self, line: str) -> list[str | Binary]:
        replies = super().execute(line)
        if not self["HEADer"] or line.startswith("*"):
            return replies
        header = ":" + line.strip().lstrip(":").partition("?")[0].upper()
        return [f"{header} {reply}" if isinstance(reply, str) else reply for reply in replies]

    def _length(self, text: str) -> int:
        return int(min(max(integer()(text), 1000), self.DEPTH))

    def _set_state(self, text: str) -> None:
        if choice("ON", "OFF", "RUN", "STOP", "1", "0")(text) in ("OFF", "STOP", "0"):
            self.stop()
        elif self["ACQuire:STOPAfter"] == "SEQ":
            self.arm()
        else:
            self.run()

    def _trigger(self, text: str) -> None:
        choice("FORCe")(text)
        self.force()

    def _trigger_state(self) -> str:
        state = TRIGGER_STATES[self.reported_state()]
        return state if self["VERBose"] else state[:3]

    def _release_events(self) -> str:
        self._released, self.errors = self.errors, []
        return str(COMMAND_ERROR_BIT if self._released else 0)

    def _events(self) -> str:
        events, self._released = self._released, []
        texts = [f'{-code},"{text}"' for code, text in events]
        return ",".join(texts) or '0,"No events to report - queue empty"'

    def timebase(self) -> tuple[float, int]:
        if self["HORizontal:MODe"] == "AUTO":
            return 6.25e9, 1250
        return self["HORizontal:MODe:SAMPLERate"], self["HORizontal:MODe:RECOrdlength"]

    def first_sample_s(self) -> float:
        rate_hz, points = self.timebase()
        return float(-round(points * self["HORizontal:POSition"] / 100) / rate_hz)

    def span(self, number: int) -> tuple[float, float] | None:
        if not self["DISplay:WAVEView1:CH#:STATE", number]:
            return None
        scale = self["CH#:SCAle", number]
        return self["CH#:OFFSet", number] - self["CH#:POSition", number] * scale, 5 * scale

    def adc(self, centre: float, reach: float) -> Adc:
        if self["DATa:WIDth"] == 1:
            return Adc(centre, reach / 125, "i1", -127, 127)
        dtype = "<i2" if self["DATa:ENCdg"] == "SRI" else ">i2"
        return Adc(centre, reach / 32000, dtype, -32767, 32767, step=16)

    def _selection(self) -> tuple[int, int]:
        first, last = self["DATa:STARt"] - 1, min(self["DATa:STOP"], self.memory.points)
        return first, max(last - first, 0) // self["DATa:RESample"]

    def _preamble(self, field: str) -> str:
        memory, adc = self.memory, self.adc_of(self["DATa:SOUrce"])
        first, count = self._selection()
        fields = {
            "NR_Pt": count,
            "XINcr": f"{self['DATa:RESample'] / memory.rate_hz:.10E}",
            "XZEro": "0.0E+0",
            "PT_Off": round(-memory.first_s * memory.rate_hz) - first,
            "YMUlt": f"{adc.gain:.10E}",
            "YOFf": "0.0E+0",
            "YZEro": f"{adc.centre:.8E}",
            "YUNit": f'"{self.unit}"',
            "PT_Fmt": "ENV" if memory.is_envelope else "Y",
        }
        return str(fields[field])

    def _curve(self) -> Binary:
        block = self.waveform(self["DATa:SOUrce"], *self._selection(), self["DATa:RESample"])
        block.header = b"#%d%d" % (len(str(block.length)), block.length)
        return block


def _rate_step(text: str) -> float:
    rate_hz = min(number(1)(text), 6.25e9)
    decade = 10.0 ** math.floor(math.log10(rate_hz))
    return next(step * decade for step in RATE_STEPS if step * decade >= rate_hz * (1 - 1e-9))
