"""`tegrastats`, of NVIDIA's Jetson boards: each rail's present power, then its running mean."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.gpus import GpuIdentity
from tracecap.datasets.formats.logs.lines import lines, top
from tracecap.datasets.formats.logs.polls import Sample, read_samples
from tracecap.datasets.formats.logs.series import Metric

_MARK = re.compile(r"(?i)\bRAM\s+\d+/\d+MB\s+\(lfb")
# Before JetPack 5 the milliwatts have no unit.
_RAIL = re.compile(r"(?i)\b(?!I?RAM\b|SWAP\b)([A-Z]\w*)\s+(\d+)(?:mW|/\d+(?![\w%@]))")


def recognises(source: ForeignFile) -> bool:
    return bool(_MARK.search(top(source)))


def read(source: ForeignFile) -> list[Channel]:
    lacking = "is tegrastats output with no power rails; run it with sudo"
    return read_samples(source, _samples(source), lacking, dates="mdy")


def _samples(source: ForeignFile) -> Iterator[Sample]:
    board = GpuIdentity()
    for text, moment in lines(source):
        rails = _RAIL.findall(text)
        for rail, milliwatts in rails:
            yield Sample(moment, board, _metric(rail.upper()), int(milliwatts) / 1000)
        if not rails and _MARK.search(text):
            source.rows.drop("cut short")


@lru_cache(maxsize=64)
def _metric(rail: str) -> Metric:
    parts = set(rail.split("_"))
    if "GPU" in parts:
        return Metric(rail, scope="shared" if parts & {"CPU", "SOC", "CV"} else "gpu")
    return Metric(rail, scope="machine" if rail == "VIN" or "IN" in parts else "other")
