"""The lines of a tool's output, each with the time that the tool or a loop around it printed."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tracecap.datasets.channels.foreign_file import ForeignFile
from tracecap.datasets.text.lines import chunks
from tracecap.datasets.text.numbers import split_number
from tracecap.datasets.text.stamps import split_stamp
from tracecap.datasets.text.units import parse_unit

TOP_CHARACTERS = 32 << 10
TABLE_ROWS = 20
"""So many rows of numbers on end may be a table, whatever was printed above them."""

_UNIX = r"1\d{9}(?:[.,]\d+|\d{3}|\d{6}|\d{9})?"
_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M\b)?(?:Z| ?UTC| ?[+-]\d\d:?\d\d)?"
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T_]"
_DATE_COMMAND = r"\w{3} \w{3} +\d\d? \d\d:\d\d:\d\d(?: [AP]M)?(?: [A-Z]{3,4}| [+-]\d{2,4})? \d{4}"
# `ts` and syslog write a day with no year, of which only the time is of use.
_PREFIX = re.compile(
    rf"\s*\[?(?:({_DATE_COMMAND})|(?:\w{{3}} +\d\d? )?((?:{_DAY})?{_TIME}|{_UNIX}))"
    r"\]?(?:[ \t]*[,;:|-]?[ \t]|[,;]|$)"
)
_LABEL = re.compile(
    r"(?i)(?:current )?(?:timestamp|time|date)\s*[:=]\s*|<timestamp>|every [\d.,]+s: .*:\s+"
    r"|(?:sample|iteration|poll|reading) #?\d+\W*(?:at |time: )?"
)
_MAY_BE_TIME = re.compile(r"\d:\d\d:\d|1\d{9}")
_ROW = re.compile(r'(?!.*(?:: |":|Mhz|[|={}<]))(?:\s*\d[^,;\s]*[,;\s]+[^,;\s]|.*, ?\d)')


class Moment(NamedTuple):
    """A time as it was written. Readings that share a `line` are of one poll.

    `opens_poll`: it had a line to itself, so it does not merely stamp one line of a poll.
    """

    text: str
    line: int
    opens_poll: bool = False


class Line(NamedTuple):
    """`text` is stripped, and lacks any time that stood before it."""

    text: str
    moment: Moment | None


def lines(source: ForeignFile) -> Iterator[Line]:
    """Every line is added to the file's rows. Blanks, and times that stand alone, are not given."""
    moment, number, previous = None, 0, ""
    for chunk in chunks(source):
        text = chunk.decode(errors="replace").replace("\0", "").replace("\xa0", " ")
        found = text.removesuffix("\n").split("\n")
        source.rows.total += len(found)
        if not text.endswith("\n") and _is_cut_short(text, previous):
            source.rows.drop("cut short")
            return
        previous = text
        for line in filter(None, map(str.strip, found)):
            number += 1
            if _MAY_BE_TIME.search(line):
                time, line = split_time(line)
                if time and not (moment and not line and _is_finer(moment, time, number)):
                    moment = Moment(time, number, opens_poll=not line)
            if line:
                yield Line(line, moment)


@lru_cache(maxsize=256)
def split_time(line: str) -> tuple[str, str]:
    """The time that is a whole line or that opens it, if there is one, and the rest."""
    bare = line.strip("=#*-[]\"',; \t").removesuffix("</timestamp>")
    bare = bare[label.end() :] if (label := _LABEL.match(bare)) else bare
    stamp = split_stamp(" ".join(bare.split()))
    if re.fullmatch(_UNIX, bare) or (stamp and stamp.seconds is not None):
        return " ".join(bare.split()), ""
    time = ""
    while prefix := _PREFIX.match(line):
        time, line = time or prefix[1] or prefix[2], line[prefix.end() :].strip()
    return time, line


def _is_finer(earlier: Moment, time: str, number: int) -> bool:
    """A loop prints `date +%s.%N` just above a tool's own time, which has whole seconds."""
    fine, also_fine = (re.search(r"[.,]\d+(?![\d.])|\d{13}", each) for each in (earlier.text, time))
    return number - earlier.line <= 2 and bool(fine) and not also_fine


def _is_cut_short(last: str, above: str) -> bool:
    """Whether a line with no ending stops in a number that is written like none above it."""
    if not last[-1:].isdigit() and not last.endswith("."):
        return False
    endings = (line.split()[-1] for line in (last, *above.splitlines()[-2000:]) if line.strip())
    shape, *shapes = (re.sub(r"\d", "9", ending) for ending in endings)
    return shape not in shapes


def top(source: ForeignFile) -> str:
    """The text in which a tool's mark is sought. It is short, since every table is searched too."""
    return source.head_text[:TOP_CHARACTERS]


def shows(source: ForeignFile, mark: re.Pattern[str]) -> bool:
    """Whether the file is the output of the tool with this mark, and not a table below a banner."""
    if not mark.search(top(source)):
        return False
    kinds = groupby(bool(_ROW.match(line[:200])) for line in source.head_text.splitlines())
    runs = (len(list(run)) for is_row, run in kinds if is_row)
    rows = sum(run for run in runs if run >= TABLE_ROWS)
    return rows <= 2 * len(mark.findall(source.head_text))


@lru_cache(maxsize=1 << 15)
def watts(cell: str) -> float:
    """The power in a cell such as `314.71 W`. Anything else, as `N/A`, is a missing reading."""
    value, suffix = split_number(cell, ".") or split_number(cell, ",") or (math.nan, "")
    unit = parse_unit(suffix or "W")
    return value * unit.factor if unit and unit.base == "W" else math.nan
