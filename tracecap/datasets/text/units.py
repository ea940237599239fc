"""Units, as they are spelled in column titles and in cells."""

import re
import unicodedata
from dataclasses import dataclass

_PREFIXES = {
    **{"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9, "p": 1e-12},
    **{"kilo": 1e3, "mega": 1e6, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9, "pico": 1e-12},
}
_BASES = {
    "s": ("s", "sec", "secs", "second", "seconds", "sekunden"),
    "W": ("w", "watt", "watts"),
    "V": ("v", "volt", "volts"),
    "A": ("a", "amp", "amps", "ampere", "amperes"),
}
_BETWEEN_WORDS = re.compile(r"(?<=[a-z]{3})(?=[A-Z])|(?<=\w\w)(?=Watt)|(?i:(?<=power)(?=watt))")
MAX_TITLE = 200
ELECTRICAL = ("W", "A", "V")


@dataclass(frozen=True)
class Unit:
    """`factor` times `base`, which is s, W, V or A, or any other unit as it was written."""

    base: str
    factor: float = 1.0


_KNOWN = {
    prefix + spelling: Unit(base, factor)
    for base, spellings in _BASES.items()
    for spelling in spellings
    for prefix, factor in _PREFIXES.items()
    if prefix + spelling != "pa"
} | {
    spelling: Unit("s", factor)
    for factor, spellings in {
        60.0: ("min", "mins", "minute", "minutes"),
        3600.0: ("h", "hour", "hours"),
        1e-3: ("milli", "millis"),
        1e-6: ("micro", "micros"),
        1e-9: ("nanos",),
    }.items()
    for spelling in spellings
}


def fold(text: str) -> str:
    """Text in one letter case and one Unicode form, for comparing."""
    return unicodedata.normalize("NFKC", text).strip().lower()


def words(title: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", fold(title))


def parse_unit(text: str) -> Unit | None:
    """A unit of time, power, voltage or current. MW is milliwatts: no GPU draws megawatts."""
    return _KNOWN.get(fold(text).strip("()[] "))


def split_title(title: str) -> tuple[str, Unit | None]:
    """The name and unit in `C1 in V`, `Time (ms)`, `power.draw [W]`, `t/s` or `power_mw`."""
    title = unicodedata.normalize("NFKC", title[:MAX_TITLE]).strip()
    if match := re.fullmatch(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", title):
        if fold(match[1]) == "relative time" and fold(match[2]) in ("process", "wall"):
            return title, Unit("s")  # W&B's two clocks
        if fold(match[2]) in ("utc", "gmt", "local", "unix", "epoch"):
            return match[1], None
        return match[1], parse_unit(match[2]) or Unit(match[2].strip())
    if (match := re.fullmatch(r"(?i)(.*?)\s*(?:\bin |/)\s*(\w+)", title)) and parse_unit(match[2]):
        # `bytes/s` is a rate, where `time/s` is a time.
        is_rate = fold(match[2]) == "s" and "/" in title and fold(match[1]) not in ("t", "time")
        return (title, None) if is_rate else (match[1], parse_unit(match[2]))
    parts = words(_BETWEEN_WORDS.sub(" ", title))
    if parts[-2:-1] in (["milli"], ["micro"], ["kilo"]):
        parts[-2:] = ["".join(parts[-2:])]
    names_a_channel = parts[-1:] == ["a"] and not {"current", "i", "strom"} & set(parts)
    if not parts or names_a_channel or (len(parts) == 1 and parts[0] in ("h", "min")):
        return title, None
    return title, parse_unit(parts[-1])
