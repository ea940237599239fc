"""MSI Afterburner's .hml log. A line starts with its kind: 02 titles, 03 a unit, 80 readings."""

import re
from collections import Counter
from collections.abc import Iterator

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.formats.columns import read_columns
from tracecap.datasets.formats.logs.batches import Batches
from tracecap.datasets.text.blocks import TITLES
from tracecap.datasets.text.dialect import split_line
from tracecap.datasets.text.lines import chunks

_FIRST_LINE = re.compile(r"(?i)00,[^,\n]*,\W*Hardware\smonitoring\slog")


def recognises(source: ForeignFile) -> bool:
    return _FIRST_LINE.search(source.head_text[:1024]) is not None


def read(source: ForeignFile) -> list[Channel]:
    skipped, dropped = Counter[str](), Counter[str]()
    batches = Batches(_records(source, skipped, dropped))
    return read_columns(source, batches, skipped=skipped, dropped=dropped, telemetry=True)


def _records(
    source: ForeignFile, skipped: Counter[str], dropped: Counter[str]
) -> Iterator[dict[str, str]]:
    """Each session that is added to a log has titles of its own."""
    titles: list[str] = []
    units: list[str] = []
    for chunk in chunks(source):
        for line in chunk.decode(errors="replace").splitlines():
            code, time, *cells = split_line(line, ",") if "," in line else (line.strip(), "")
            ended = chunk.endswith(b"\n") or re.search(r"(\.\d{3}|N/A)\s*$", line)
            if code == "80" and len(cells) >= len(titles) > 0 and ended:
                columns = zip(titles, units, cells, strict=False)
                powers = {f"{title} (W)": cell for title, unit, cell in columns if unit == "W"}
                yield {"time": re.sub(r"^(\d\d)-(\d\d)-(\d{4})", r"\3-\2-\1", time), **powers}
            elif code in ("", "00", "01", "02", "03"):
                skipped[TITLES] += 1
                titles, units = (cells, []) if code == "02" else (titles, units)
                units += cells[1:2] if code == "03" else []
            else:
                dropped["unreadable"] += 1
