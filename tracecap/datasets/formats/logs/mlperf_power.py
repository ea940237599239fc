"""MLPerf's logs of power at the wall: PTDaemon's `spl.txt`, and Training's `power_reading`s."""

import json
import re
from collections.abc import Iterator

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.gpus import GpuIdentity
from tracecap.datasets.formats.logs.lines import Moment, lines, top, watts
from tracecap.datasets.formats.logs.polls import Sample, read_samples
from tracecap.datasets.formats.logs.series import Metric

# The first Watts is the total; a meter of several channels lists each after the mark.
_PTD = re.compile(r'(?i)\bTime"?([,;\t]) *"?(\d[^"]{9,40}?)"?\1 *"?Watts"?\1 *("[^"]*"|.*?)\1')
_PHASE = re.compile(r"(?i)Mark\W.*?(ranging|testing)")
_EVENT = re.compile(r':::MLLOG (\{.*"power_reading".*)')
_WATTS, _READING = Metric("Watts", scope="machine"), Metric("power_reading", scope="machine")


def recognises(source: ForeignFile) -> bool:
    return bool(_PTD.search(top(source))) or ":::MLLOG {" in top(source)


def read(source: ForeignFile) -> list[Channel]:
    lacking = "is an MLPerf log with no readings of power; expected spl.txt, or power/node_N.txt"
    return read_samples(source, _samples(source), lacking, dates="mdy")


def _samples(source: ForeignFile) -> Iterator[Sample]:
    for number, (text, _) in enumerate(lines(source)):
        if row := _PTD.search(text):
            phase = mark[1].lower() if (mark := _PHASE.search(text)) else ""
            value = watts(row[3].strip('"'))
            yield Sample(Moment(row[2], number), GpuIdentity(), _WATTS, value, phase)
        elif event := _EVENT.search(text):
            try:
                fields = json.loads(event[1])
                time, value = str(fields["time_ms"]), watts(str(fields["value"]))
            except (ValueError, KeyError):
                source.rows.drop("unreadable")
            else:
                yield Sample(Moment(time, number), GpuIdentity(), _READING, value)
        elif text.lower().startswith("time,") or "Watts" in text or "power_reading" in text:
            source.rows.drop("unreadable")
