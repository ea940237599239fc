"""Teledyne LeCroy. A real one speaks VICP or VXI-11; this one takes the same text on a socket."""

import math
import struct

from tracecap.capture.emulators.dialect import (
    ILLEGAL_VALUE,
    UNDEFINED_HEADER,
    Binary,
    Refused,
    boolean,
    choice,
    integer,
    number,
    one_two_five,
)
from tracecap.capture.emulators.scope import Adc, EmulatedScope, State

DEPTH = 64_000_000
DESCRIPTOR_BYTES = 346
EXTRA_POINTS = 2


class EmulatedLeCroy(EmulatedScope):
    MODEL = "WP760ZI"
    IDENTITY = "LECROY,{model},{serial},5.9.0"

    def define(self) -> None:
        self._events = 0
        self._transfer = {"SP": 0, "NP": 0, "FP": 0, "SN": 0}
        self.setting("CHDR", choice("OFF", "SHORT", "LONG"), "SHORT")
        self.setting("CFMT", choice("DEF9,WORD,BIN", "DEF9,BYTE,BIN"), "DEF9,BYTE,BIN")
        self.setting("CORD", choice("HI", "LO"), "HI")
        self.setting("SEQ", boolean, 0)
        self.setting("C#:TRA", boolean, 0)
        self.setting("C#:CPL", choice("A1M", "D1M", "D50", "GND"), "D1M")
        self.setting("C#:VDIV", number(1e-3, 100), 1.0)
        self.setting("C#:OFST", number(-1000, 1000), 0.0)
        self.setting("TDIV", lambda text: one_two_five(number(2e-11, 1000)(text)), 1e-6)
        self.setting("MSIZ", lambda text: min(integer(500)(text), DEPTH), 100_000)
        self.setting("TRDL", number(), 0.0)
        self.command("TRMD", self._set_mode, argument=True)
        self.command("ARM", self.arm)
        self.command("FRTR", self.force)
        self.command("INR?", self.after_update(self._take_events))
        self.command("CMR?", self._take_error)
        self.command("EXR?", lambda: "0")
        self.command("VBS?", self._script, argument=True)
        self.command("WFSU", self._set_transfer, argument=True)
        self.command("C#:WF?", self._part, argument=True)

    def execute(self, line: str) -> list[str | Binary]:
        replies = super().execute(line)
        if self["CHDR"] == "OFF":
            return replies
        header = line.strip().partition("?")[0].upper()
        return [f"{header} {reply}" if isinstance(reply, str) else reply for reply in replies]

    def on_state(self, state: State) -> None:
        self._events |= {"ready": 8192, "stopped": 1}.get(state, 0)

    def _take_events(self) -> str:
        events, self._events = self._events, 0
        return str(events)

    def _take_error(self) -> str:
        errors, self.errors = self.errors, []
        return "0" if not errors else "1" if errors[-1] == UNDEFINED_HEADER else "5"

    def _set_mode(self, text: str) -> None:
        actions = {"AUTO": self.run, "NORM": self.run, "SINGLE": self.arm, "STOP": self.stop}
        actions[choice(*actions)(text)]()

    def _script(self, text: str) -> str:
        if text.endswith("Horizontal.SampleRate'"):
            return f"{self.timebase()[0]:.0f}"
        if text.endswith("Out.Result.VerticalUnits'"):
            return self.unit
        return "Object doesn't support this property or method"

    def _set_transfer(self, text: str) -> None:
        words = text.upper().split(",")
        if len(words) % 2 or not set(words[::2]) <= set(self._transfer):
            raise Refused(*ILLEGAL_VALUE)
        self._transfer |= zip(words[::2], map(integer(), words[1::2]), strict=True)

    def timebase(self) -> tuple[float, int]:
        span_s = 10 * self["TDIV"]
        most_hz = self["MSIZ"] / span_s * (1 + 1e-9)
        decade = 10.0 ** math.floor(math.log10(most_hz))
        rate_hz = max(step * decade for step in (1, 2, 2.5, 5) if step * decade <= most_hz)
        return rate_hz, round(rate_hz * span_s) + EXTRA_POINTS

    def first_sample_s(self) -> float:
        return float(-5 * self["TDIV"] - self["TRDL"])

    def span(self, number: int) -> tuple[float, float] | None:
        if not self["C#:TRA", number]:
            return None
        return -self["C#:OFST", number], 4 * self["C#:VDIV", number]

    def adc(self, centre: float, reach: float) -> Adc:
        if "BYTE" in self["CFMT"]:
            return Adc(centre, reach / 125, "i1", -128, 127)
        dtype = "<i2" if self["CORD"] == "LO" else ">i2"
        return Adc(centre, reach / 32000, dtype, -32768, 32512, step=16)

    def _part(self, number: int, text: str) -> Binary:
        part = choice("DESC", "DAT1")(text)
        if part == "DESC":
            content = self._descriptor(number)
            block = Binary(b"#9%09d" % len(content), len(content), [content], is_waveform=False)
        else:
            count = self._transfer["NP"] or self.memory.points
            block = self.waveform(number, self._transfer["FP"], count, self._transfer["SP"] or 1)
        block.header = f"{part},".encode() + block.header
        return block

    def _descriptor(self, number: int) -> bytes:
        memory, adc = self.memory, self.adc_of(number)
        is_word, is_little = "WORD" in self["CFMT"], self["CORD"] == "LO"
        content = bytearray(DESCRIPTOR_BYTES)
        content[:8], content[196] = b"WAVEDESC", ord(self.unit)
        for offset, code, value in (
            (32, "h", is_word),
            (34, "h", is_little),
            (36, "i", DESCRIPTOR_BYTES),
            (60, "i", memory.points * (1 + is_word)),
            (116, "i", memory.points),
            (128, "i", (memory.points // 2 if memory.has_holes else memory.points) - 1),
            (136, "i", 1),
            (144, "i", 1),
            (156, "f", adc.gain),
            (160, "f", -adc.centre),
            (164, "f", adc.high),
            (168, "f", adc.low),
            (176, "f", 1 / memory.rate_hz),
            (180, "d", memory.first_s),
            (328, "f", self.PROBE_FACTOR),
        ):
            struct.pack_into(("<" if is_little else ">") + code, content, offset, value)
        return bytes(content)
