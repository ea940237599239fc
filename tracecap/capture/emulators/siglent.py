"""Siglent SDS2000X Plus. It has no error queue: what it refuses, it ignores."""

import struct

from tracecap.capture.emulators.dialect import (
    ILLEGAL_VALUE,
    SETTINGS_CONFLICT,
    Binary,
    Refused,
    boolean,
    choice,
    integer,
    number,
    one_two_five,
    source,
)
from tracecap.capture.emulators.scope import Adc, EmulatedScope

STATES = {
    "running": "Auto",
    "stopped": "Stop",
    "arming": "Arm",
    "ready": "Ready",
    "acquiring": "Trig'd",
}
DEPTHS = (10_000, 20_000, 100_000, 200_000, *(m * 10**6 for m in (1, 2, 10, 20, 100, 200)))
PAGE_POINTS = 5_000_000
DESCRIPTOR_BYTES = 346


class EmulatedSiglent(EmulatedScope):
    MODEL = "SDS2504X Plus"
    IDENTITY = "Siglent Technologies,{model},{serial},5.3.1.3.9R10"

    def define(self) -> None:
        self.setting("CHANnel#:SWITch", boolean, 0, lambda on: "ON" if on else "OFF")
        self.setting("CHANnel#:SCALe", lambda text: one_two_five(number(5e-4, 100)(text)), 1.0)
        self.setting("CHANnel#:OFFSet", number(-1000, 1000), 0.0)
        self.setting("CHANnel#:COUPling", choice("AC", "DC", "GND"), "DC")
        self.command("CHANnel#:UNIT?", lambda _: self.unit)
        self.setting("TIMebase:SCALe", lambda text: one_two_five(number(5e-10, 1000)(text)), 1e-6)
        self.setting("TIMebase:DELay", number(), 0.0)
        self.setting("TIMebase:REFerence:POSition", integer(0, 100), 50)
        self.setting("ACQuire:TYPE", choice("NORMal", "PEAK"), "NORM", self._type)
        self.setting("ACQuire:MMANagement", choice("AUTO", "FSRate", "FMDepth"), "AUTO")
        self.setting("ACQuire:MDEPth", self._parse_depth, 20_000, _show_depth)
        self.command("ACQuire:SRATe?", lambda: f"{self.timebase()[0]:.2E}")
        self.command("ACQuire:POINts?", lambda: f"{self.timebase()[1]:.2E}")
        self.command("TRIGger:RUN", self.run)
        self.command("TRIGger:STOP", self.stop)
        self.command("TRIGger:MODE", self._set_mode, argument=True)
        self.command("TRIGger:STATus?", lambda: STATES[self.reported_state()])
        self.setting("WAVeform:SOURce", source("C"), 1, "C{}".format)
        self.setting("WAVeform:WIDTh", choice("BYTE", "WORD"), "BYTE")
        self.setting("WAVeform:BYTeorder", choice("LSB", "MSB"), "MSB")
        # As an earlier program might have left them.
        self.setting("WAVeform:INTerval", integer(1), 10)
        self.setting("WAVeform:STARt", integer(), 500)
        self.setting("WAVeform:POINt", integer(), 0)
        self.command("WAVeform:MAXPoint?", lambda: f"{PAGE_POINTS:.2E}")
        self.command("WAVeform:PREamble?", self._preamble)
        self.command("WAVeform:DATA?", self._data)

    def _type(self, value: str) -> str:
        return "PEAK" if self.faults.strikes("envelope") else value

    def _parse_depth(self, text: str) -> int:
        if self.state != "running":
            raise Refused(*SETTINGS_CONFLICT)
        depth: int = integer()(text)
        if depth not in DEPTHS or depth * min(self.inputs_on, 2) > DEPTHS[-1]:
            raise Refused(*ILLEGAL_VALUE)
        return depth

    def _set_mode(self, text: str) -> None:
        actions = {"AUTO": self.run, "NORM": self.run, "SING": self.arm, "FTRIG": self.force}
        actions[choice("AUTO", "NORMal", "SINGle", "FTRIG")(text)]()

    def timebase(self) -> tuple[float, int]:
        points = self["ACQuire:MDEPth"]
        return points / (10 * self["TIMebase:SCALe"]), points

    def first_sample_s(self) -> float:
        reference_s = 10 * self["TIMebase:SCALe"] * self["TIMebase:REFerence:POSition"] / 100
        return float(self["TIMebase:DELay"] - reference_s)

    def span(self, number: int) -> tuple[float, float] | None:
        if not self["CHANnel#:SWITch", number]:
            return None
        return -self["CHANnel#:OFFSet", number], 4 * self["CHANnel#:SCALe", number]

    def adc(self, centre: float, reach: float) -> Adc:
        if self["WAVeform:WIDTh"] == "BYTE":
            return Adc(centre, reach / 4 / 30, "i1", -128, 127)
        dtype = "<i2" if self["WAVeform:BYTeorder"] == "LSB" else ">i2"
        return Adc(centre, reach / 4 / 7680, dtype, -32768, 32704, step=64)

    def _preamble(self) -> Binary:
        content = bytearray(DESCRIPTOR_BYTES)
        memory = self._memory if self.state == "stopped" else None
        if memory and (span := memory.spans.get(self["WAVeform:SOURce"])):
            is_word = self["WAVeform:WIDTh"] == "WORD"
            content[:8] = b"WAVEDESC"
            for offset, code, value in (
                (32, "h", is_word),
                (34, "h", self["WAVeform:BYTeorder"] == "MSB"),
                (36, "i", DESCRIPTOR_BYTES),
                (60, "i", memory.points * (1 + is_word)),
                (116, "i", memory.points),
                (132, "i", self["WAVeform:STARt"]),
                (136, "i", self["WAVeform:INTerval"]),
                (156, "f", span[1] / 4 / self.PROBE_FACTOR),
                (160, "f", -span[0] / self.PROBE_FACTOR),
                (164, "f", 7680 if is_word else 30),
                (172, "h", 10),
                (176, "f", 1 / memory.rate_hz),
                (180, "d", self["TIMebase:DELay"]),
                (328, "f", self.PROBE_FACTOR),
            ):
                struct.pack_into(f"<{code}", content, offset, value)
        header = b"DESC,#9%09d" % len(content)
        return Binary(header, len(content), [bytes(content)], is_waveform=False)

    def _data(self) -> Binary:
        count = min(self["WAVeform:POINt"] or PAGE_POINTS, PAGE_POINTS)
        if count > 4096 and self.faults.strikes("short-pages"):
            count //= 2
        first, stride = self["WAVeform:STARt"], self["WAVeform:INTerval"]
        block = self.waveform(self["WAVeform:SOURce"], first, count, stride)
        is_halved = self["WAVeform:WIDTh"] == "WORD" and self.faults.strikes("sample-count-header")
        block.header = b"DAT2,#9%09d" % (block.length // 2 if is_halved else block.length)
        block.ending = b"\n\n"
        return block


def _show_depth(points: int) -> str:
    return f"{points // 10**6}M" if points >= 10**6 else f"{points // 1000}k"
