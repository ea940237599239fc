"""Numbers as a reader would say them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

FINDING_NAMES: dict[Literal["training", "undeclared"], str] = {
    "training": "training found",
    "undeclared": "not the declared work",
}

# Control characters, separators of lines, and the marks that hide text or turn its direction.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff]"
)


def one_line(text: str, mark: str = "") -> str:
    """Whatever could start a line or drive a terminal becomes `mark`, or else its JSON escape."""
    return _UNPRINTABLE.sub(lambda found: mark or _escape(found[0]), text)


def _escape(character: str) -> str:
    return {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(character, f"\\u{ord(character):04x}")


def duration(seconds: float) -> str:
    for unit_s, name, up_to in ((1, "s", 120), (60, "min", 120), (3600, "h", 72)):
        if seconds < up_to * unit_s:
            return f"{_short(seconds / unit_s)} {name}"
    return f"{_short(seconds / 86400)} days"


def _short(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{round(number, 1):g}"


def energy(joules: float) -> str:
    for unit_j, name in ((3.6e9, "MWh"), (3.6e6, "kWh"), (3600, "Wh")):
        if joules >= unit_j:
            return f"{_short(joules / unit_j)} {name}"
    return f"{_short(joules)} J"


def operations(number: float) -> str:
    """Rounded up, since it is a bound."""
    if number < 1:
        return "0 operations"
    step = 10.0 ** (math.floor(math.log10(number)) - 2)
    return f"{math.ceil(number / step - 1e-6) * step:.3g} operations".replace("e+", "e")


def at_most(number: float) -> str:
    """A bound, rounded up to three digits."""
    if number <= 0:
        return "0"
    digits = 2 - math.floor(math.log10(number))
    text = f"{math.ceil(number * 10.0**digits - 1e-4) / 10.0**digits:,.{max(digits, 0)}f}"
    return text.rstrip("0").rstrip(".") if digits > 0 else text


def listing(names: Sequence[str], most: int = 6) -> str:
    """With each run of numbered names as a range, as in "node3:0 to 7"."""
    runs: list[list[str]] = []
    expected = None
    for name in names:
        stem, number = re.fullmatch(r"(?s)(.*?)(\d{0,9})", name).groups()  # type: ignore[union-attr]
        if number and (stem, int(number)) == expected:
            runs[-1].append(number)
        else:
            runs.append([name])
        expected = (stem, int(number) + 1) if number else None
    parts = [f" {'to' if len(run) > 2 else 'and'} ".join(run[:: len(run) - 1 or 1]) for run in runs]
    more = sum(map(len, runs[most:]))
    return ", ".join(parts[:most]) + f" and {more:,} more" * bool(more)


def in_order(names: Iterable[str]) -> list[str]:
    """With "2" before "10"."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))


def share(value: float) -> str:
    """Never rounded up to all, or down to none."""
    if 0 < value < 0.001:
        return "under 0.1%"
    return f"{math.floor(value * 1000 + 1e-6) / 10:g}%"


def chance(value: float) -> str:
    """Rounded towards the likelier."""
    if value >= 0.01:
        return f"{math.ceil(value * 100 - 1e-6)}%"
    step = 10 ** (math.floor(math.log10(1 / value) + 1e-9) - 1)
    return f"1 in {math.floor(1 / value / step + 1e-9) * step:,}"


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sentence(text: str) -> str:
    """For a page: with a capital, unless it begins with a name, such as a file's."""
    text = text.replace("`", "")
    return text[:1].upper() + text[1:] if text.split(" ")[0].isalpha() else text


def traces(origins: str | Sequence[str]) -> str:
    """As in "measured and simulated traces". A table of features may not state an origin."""
    origins = origins.split("+") if isinstance(origins, str) else origins
    stated = " and ".join(origin for origin in origins if origin != "unknown")
    if "unknown" not in origins:
        return f"{stated} traces"
    return f"{stated} traces and others of unknown origin" if stated else "traces of unknown origin"


def users_code(needs: Mapping[str, str]) -> str:
    """From the `needs` of a model's summary."""
    return " and ".join(f"the {kind.replace('_', ' ')} {name:.200}" for kind, name in needs.items())


def analysis(fields: Mapping[str, Any]) -> str:
    """How traces were analysed, from the `analysis` of a summary."""
    if columns := fields.get("columns"):
        return f"by {count(len(columns), 'column')} of a table ({listing(columns, 30)})"
    return f"at {fields['rate_hz']:,.7g} Hz, over {fields['window_s']:.3g} s windows"
