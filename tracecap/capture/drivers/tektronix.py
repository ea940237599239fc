"""Tektronix 4, 5 and 6 Series MSO."""

import math
from collections.abc import Iterator

from tracecap.capture.drivers.scope import ScopeWaveform
from tracecap.capture.drivers.scpi import PRE_TRIGGER_SHARE, ScpiScope
from tracecap.capture.rig import ScopeInput

DIVISIONS = 10
# The query, device, execution and command error bits of the event status register.
ERROR_BITS = 0b0011_1100


class TektronixMso(ScpiScope):
    IDENTITY = r"TEKTRONIX,\s*(MSO[456]\d(B|LP)?|LPD64),"
    FORCE = "TRIGger FORCe"
    UNIT_QUERY = "CH{}:PRObe:UNIts?"
    INPUT_OFF = "DISplay:WAVEView1:CH{}:STATE OFF"

    def _errors(self) -> list[str]:
        status = int(self._number("*ESR?"))  # this releases the events
        return [self.link.query("ALLEv?")] if status & ERROR_BITS else []

    def _reset(self) -> None:
        self._send("HEADer 0", "ACQuire:STATE OFF", "ACQuire:MODe SAMple")
        self._send("HORizontal:MODe MANual", "ACQuire:STOPAfter SEQuence")
        self._send("DATa:ENCdg SRIbinary", "DATa:WIDth 2")

    def _set_up_channel(self, channel: ScopeInput) -> None:
        name = f"CH{channel.input}"
        self._send(f"DISplay:WAVEView1:{name}:STATE ON")
        self._try(f"{name}:COUPling {channel.coupling.upper()}")
        if span := self._input_span(channel):
            scale = 2 * span[1] / DIVISIONS
            self._try(f"{name}:SCAle {scale:.6g}", f"{name}:POSition 0")
            self._try(f"{name}:OFFSet {span[0]:.6g}")

    def _set_timebase(self, rate_hz: float, duration_s: float) -> tuple[float, int]:
        self.link.write(f"HORizontal:MODe:SAMPLERate {rate_hz:.9g}")
        actual_hz = self._number("HORizontal:MODe:SAMPLERate?")
        self.link.write(f"HORizontal:MODe:RECOrdlength {math.ceil(actual_hz * duration_s - 1e-6)}")
        self._errors()  # a value out of range shows in what is read back
        points = round(self._number("HORizontal:MODe:RECOrdlength?"))
        return self._number("HORizontal:MODe:SAMPLERate?"), points

    def _place_trigger(self, record_s: float) -> None:
        self._try(f"HORizontal:POSition {100 * PRE_TRIGGER_SHARE:g}")

    def _arm(self) -> None:
        self.link.write("ACQuire:STATE ON")

    def _is_armed(self) -> bool:
        state = self.link.query("TRIGger:STATE?").upper()[:3]
        self._was_running |= state != "SAV"
        return self._was_running and state != "ARM"  # the signal itself may have triggered it

    def _is_done(self) -> bool:
        return self._number("ACQuire:STATE?") == 0

    def _waveform(self, channel: ScopeInput) -> ScopeWaveform:
        # DATa:STOP does not follow the record length.
        length = round(self._number("HORizontal:MODe:RECOrdlength?"))
        self._send(f"DATa:SOUrce CH{channel.input}", "DATa:RESample 1")
        self._send("DATa:STARt 1", f"DATa:STOP {length}")
        self._refuse_envelope(self.link.query("WFMOutpre:PT_Fmt?").upper().startswith("ENV"))
        self._note_unit(channel, self.link.query("WFMOutpre:YUNit?"))
        points, step_s, zero_s, trigger, gain, zero_code, origin = (
            self._number(f"WFMOutpre:{field}?")
            for field in ("NR_Pt", "XINcr", "XZEro", "PT_Off", "YMUlt", "YOFf", "YZEro")
        )
        first_s, offset = zero_s - trigger * step_s, origin - zero_code * gain
        return ScopeWaveform(round(points), step_s, first_s, gain, offset, "<i2", (-32512, 32512))

    def _page(self, channel: ScopeInput, waveform: ScopeWaveform, first: int) -> Iterator[bytes]:
        if first == 0:
            yield from self.link.block("CURVe?", 2 * waveform.points)
