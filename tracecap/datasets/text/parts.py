"""A log whose logger was restarted with other columns. Each part is read by its own titles."""

import re
from collections import Counter
from collections.abc import Iterable

from tracecap.datasets.text.dialect import is_comment, split_line
from tracecap.datasets.text.numbers import split_number
from tracecap.datasets.text.stamps import split_stamp
from tracecap.datasets.text.units import fold
from tracecap.errors import InputError

_NAMES_A_GPU = re.compile(r"index|(gpu_)?uuid|gpu([_ ]?(id|idx|index))?|pci\.bus_id|device|host")
_POWER = re.compile(r"(?i)power|pwr|watt")


class Parts:
    """Rewrites the rows below later titles into the order of the first `titles`."""

    def __init__(self, titles: list[str], delimiter: str, needed: Iterable[int] = ()) -> None:
        self._titles, self._delimiter, self._needed = _numbered(titles), delimiter, list(needed)
        self._known = {title for title, _ in self._titles if title and not is_value(title)}
        # An error message may share a word with titles that are parted by blanks.
        self._fewest = max(2, len(self._known) // 2) if delimiter == " " else 1
        self._width = len(titles)
        self.places: list[int | None] | None = None
        """Where each first column now is, or None while they are where they were."""

    def follow(self, line: str, number: int) -> bool:
        """Whether a line holds titles. If so, the rows after it are read by them."""
        lowered = line.lower()
        if not any(title in lowered for title in self._known):
            return False
        cells = _title_cells(line, self._delimiter)
        titles = _numbered(cells)
        if len(self._known & {title for title, _ in titles}) < self._fewest:
            return False
        if any(map(is_value, cells)) or (is_comment(line) and len(cells) < 2):
            return False
        places = [titles.index(each) if each in titles else None for each in self._titles]
        lost = [self._titles[index][0] for index in self._needed if places[index] is None]
        named, was_named = (
            [title for title, _ in each if _NAMES_A_GPU.fullmatch(title)]
            for each in (titles, self._titles)
        )
        if self._needed and (lost or (named and not was_named)):
            change = f"loses {lost[0]!r}" if lost else f"gains {named[0]!r}"
            raise InputError(f"changes its columns at line {number}, and {change}; split it there")
        same = titles == self._titles[: len(titles)] and not any(
            title for title, _ in self._titles[len(titles) :]
        )
        self.places, self._width = None if same else places, len(cells)
        return True

    def aligned(self, line: str) -> str:
        """A row as the first part would have held it. One that fits no titles is emptied."""
        if self.places is None:
            return line
        row = split_line(line, self._delimiter)
        whole = len(row) >= self._width and not any(row[self._width :])
        cells = (row[place] if whole and place is not None else "-" for place in self.places)
        return self._delimiter.join(f'"{c}"' if self._delimiter in c else c for c in cells)


def aligned_head(lines: list[str], delimiter: str) -> list[str]:
    """A file's first lines, with the rows of any later part in the columns of the first."""
    above: list[list[str]] = []
    for number, line in enumerate(lines):
        cells = _title_cells(line, delimiter)
        if is_comment(line) or not any(map(is_value, cells)):
            above = [*above[-2:], cells] if any(cells) else above
            continue
        titles = next((each for each in above if len(each) == len(cells)), None)
        if titles and (is_value(cells[0]) or _POWER.search(" ".join(titles))):
            parts = Parts(titles, delimiter)
            return lines[:number] + [
                "" if parts.follow(each, 0) or not each.strip() else parts.aligned(each)
                for each in lines[number:]
            ]
        above = []
    return lines


def _title_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    return split_line(line.lstrip("#% ") if is_comment(line) else line, delimiter)


def _numbered(titles: list[str]) -> list[tuple[str, int]]:
    """Each title, with how often it came before."""
    seen: Counter[str] = Counter()
    numbered = []
    for title in map(fold, titles):
        numbered.append((title, seen[title]))
        seen[title] += 1
    return numbered


def is_value(cell: str) -> bool:
    return bool(split_number(cell, ".") or split_number(cell, ",") or split_stamp(cell))
