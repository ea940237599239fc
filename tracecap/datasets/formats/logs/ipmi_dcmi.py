"""A server's own meter: `ipmitool dcmi power reading` or FreeIPMI's `ipmi-dcmi`, in a loop."""

import math
import re
from collections.abc import Iterator

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.gpus import GpuIdentity
from tracecap.datasets.formats.logs.lines import Moment, lines, shows, split_time, watts
from tracecap.datasets.formats.logs.polls import Sample, read_samples
from tracecap.datasets.formats.logs.series import Metric

_POWER = re.compile(r"(?i)(?:Instantaneous power reading|Current Power)\s*:\s*([\d.,]+) Watts")
# ipmitool 1.8.19 runs the next field into this line.
_OWN_TIME = re.compile(r"(?i)(?:IPMI timestamp|Time Stamp)\s*:\s*(.*?)\s*(?:Sampling period.*)?$")
_METRIC = Metric("Instantaneous power reading", scope="machine")


def recognises(source: ForeignFile) -> bool:
    return shows(source, _POWER)


def read(source: ForeignFile) -> list[Channel]:
    lacking = "holds only readings of 0 W; run `ipmitool dcmi power activate` on the server"
    free = "Current Power" in source.head_text  # ipmitool writes dates by the locale
    return read_samples(source, _samples(source), lacking, dates="mdy" if free else None)


def _samples(source: ForeignFile) -> Iterator[Sample]:
    """A BMC's clock is often wrong or stopped, so the times of a loop around it come first."""
    head = (line for line in source.head_text.splitlines() if not _OWN_TIME.match(line.strip()))
    looped = len({split_time(line)[0] for line in head} - {""}) > 1
    waiting: dict[str, Sample] = {}
    for number, (text, moment) in enumerate(lines(source)):
        if power := _POWER.search(text):
            host = _host(text[: power.start()])
            if host in waiting:
                yield waiting.pop(host)
            value = watts(power[1]) or math.nan  # 0 W is a meter that is switched off
            waiting[host] = Sample(moment if looped else None, GpuIdentity(host), _METRIC, value)
        if not looped and (time := _OWN_TIME.search(text)):
            host = _host(text[: (power or time).start()])
            if host in waiting:
                written = " ".join(time[1].replace(" - ", " ").split())
                yield waiting.pop(host)._replace(moment=Moment(written, number))
    yield from waiting.values()


def _host(prefix: str) -> str:
    """pdsh and clush put the host before each line."""
    named = re.fullmatch(r"\W*([A-Za-z][\w.-]*|\d+(?:\.\d+){3})\W*", prefix)
    return named[1] if named else ""
