"""What a column's title says: whether it is power, whose power, and of which GPU."""

import re
from enum import IntEnum

from tracecap.datasets.channels.gpus import METRICS
from tracecap.datasets.text.clocks import is_time
from tracecap.datasets.text.layout import Column
from tracecap.datasets.text.units import words

_POWER = {"power", "pwr", "leistung"}
_NOT_A_READING = {"limit", "limits", "cap", "tdp", "management", "mgmt", "state", "violation"}
_NOT_A_READING |= {"reasons", "default", "enforced", "smoothing", "factor", "budget", "target"}
_NOT_A_READING |= {"max", "maximum", "min", "minimum", "percent", "pct", "std", "mode", "status"}
_GPU = {"gpu", "gpus", "graphics", "gfx", "nvidia", "nvml", "amdgpu", "board"}
_NOT_THE_GPU = {"cpu", "cpus", "processor", "ia", "rapl", "dram", "ram", "fan", "disk", "battery"}
_PART = {"core", "cores", "memory", "mem", "vram", "hbm", "soc", "uncore", "module", "pcie", "pin"}
_PART |= {"chip"}
_PLAIN = {"w", "mw", "kw", "watt", "watts", "draw", "usage", "consumption", "package"}
_PLAIN |= _GPU | _POWER | {"system", "total"}
# In "GPU 8-pin" or "GPU 12V", the number belongs to what follows it.
_GPU_NUMBER = re.compile(r"\b(?:gpu|cuda|card) (?:process )?(\d+)\b(?! (?:pin|v|vhpwr|d|m?s)\b)")


class Whose(IntEnum):
    """Whose power a column is, the likeliest to be a whole GPU's first."""

    GPU = 0
    QUALIFIED_GPU = 1
    UNSAID = 2
    """As `node_power` is. So is a part of a GPU: either may be the best there is."""
    OTHER = 3


def _words(column: Column) -> list[str]:
    name = re.sub(r".* - (?=system[/.])", "", column.name, flags=re.I)  # W&B leads with the run
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return words(re.sub(r"(?i)\b([cg]pu)(?=p(?:ower|wr))", r"\1 ", name))


def mentions_power(column: Column) -> bool:
    named = column.unit is None and bool(_POWER & set(_words(column)) or column.key in METRICS)
    return (named or column.base_unit == "W") and not is_time(column)


def is_power(column: Column) -> bool:
    """Whether a column is a reading of power, and not a limit or a statistic of one."""
    return mentions_power(column) and not _NOT_A_READING & set(_words(column))


def whose(column: Column) -> Whose:
    names = {word for word in _words(column) if not word.isdigit()}
    if not names & _GPU:
        is_other = names & (_NOT_THE_GPU | _PART | {"pkg", "package"})
        return Whose.OTHER if is_other else Whose.UNSAID
    if names & (_PART | _NOT_THE_GPU | {"input", "output", "rail"}):
        return Whose.UNSAID
    return Whose.GPU if names <= _PLAIN else Whose.QUALIFIED_GPU


def gpu_number(column: Column) -> str | None:
    match = _GPU_NUMBER.search(" ".join(_words(column)))
    return str(int(match[1])) if match else None
