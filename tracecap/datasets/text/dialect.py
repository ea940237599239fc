"""How a table separates its cells and marks its decimals."""

import csv
import io
import re
from collections.abc import Callable, Collection
from statistics import median

from tracecap.datasets.text.numbers import split_number
from tracecap.datasets.text.stamps import split_stamp
from tracecap.errors import InputError

SAMPLE_LINES = 40

_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?")
_PLAIN = re.compile(r"([1-9]\d{0,2}) ?[A-Za-z]*")
_GROUPED = re.compile(r"([1-9]\d{0,2})([.,])\d{3} ?[A-Za-z]*")


def is_comment(line: str) -> bool:
    """A spreadsheet's #DIV/0! or #N/A is a cell, not a comment."""
    return re.match(r'\s*"?(#(?![A-Z/0]+[!?]|N/A)|//|```)', line) is not None


def split_line(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        line = line.strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == " " else delimiter)
    return [cell.strip() for cell in cells]


def titled_rows(
    text: str, wanted: Collection[str], title_of: Callable[[str], str]
) -> tuple[list[str], list[tuple[int, list[str]]], str] | None:
    """The first titles that hold any of `wanted`, the numbered rows below, and their separator."""
    if "\0" in text:
        raise InputError("is damaged or is not text; expected a table saved as CSV")
    lines = io.StringIO(text.replace("\ufeff", ""), newline=None).readlines()
    for number, line in enumerate(lines[:100]):
        for delimiter in ",;\t":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            titles = [title_of(cell) for cell in header]
            if not set(titles).intersection(wanted):
                continue
            if repeated := {title for title in titles if title and titles.count(title) > 1}:
                raise InputError(f"has two columns called {repeated.pop()!r}")
            body = ["\n" if is_comment(each) else each for each in lines[number + 1 :]]
            reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
            rows = [
                (number + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader
            ]
            kept = [
                (line_number, row)
                for line_number, row in rows
                if any(row) and (title_of(row[0]) != titles[0] or [*map(title_of, row)] != titles)
            ]
            return titles, kept, delimiter
    return None


def find_delimiter(lines: list[str], columns_expected: bool) -> str:
    """The separator of the last lines that hold digits. A lone column gets one that it lacks."""
    body = [line for line in lines if not is_comment(line) and line.strip(" \t;,")]
    sample = [line for line in body[-4 * SAMPLE_LINES :] if re.search(r"\d", line)][-SAMPLE_LINES:]
    unquoted = [re.sub(r'"[^"]*"', "q", line) for line in sample]

    def most(found: list[bool]) -> bool:
        return 2 * sum(found) >= max(len(found), 1)

    for delimiter in ";\t|":
        if most([delimiter in line for line in unquoted]):
            padded = delimiter == "\t" and most([",\t" in line for line in unquoted])
            return "," if padded else delimiter
    pieces = [line.split() for line in unquoted]
    if most(list(map(_has_decimal_commas, pieces))):
        return " "
    if most(["," in line for line in unquoted]):
        lone = most([bool(_DECIMAL_COMMA.fullmatch(line.strip(" mkWVA"))) for line in unquoted])
        return ";" if lone and _is_one_column(body, columns_expected) else ","
    if most([len(row) > 1 for row in pieces]) and not most(list(map(_is_one_cell, sample))):
        return " "
    return ";"


def _has_decimal_commas(pieces: list[str]) -> bool:
    """Whether blanks part the columns of a line, so that its commas are decimal marks."""
    marked = [piece for piece in pieces if "," in piece]
    judged = marked if len(marked) > 1 or len(pieces) > 2 else pieces
    return len(pieces) > 1 and bool(judged) and all(map(_DECIMAL_COMMA.fullmatch, judged))


def _is_one_cell(line: str) -> bool:
    number = split_number(line, ".")
    return bool(number and number[1]) or split_stamp(line) is not None


def _is_one_column(lines: list[str], columns_expected: bool) -> bool:
    """Whether lines like `12,5` hold one decimal number, and not two whole ones."""
    first = next((n for n, line in enumerate(lines) if re.match(r"\s*[+-]?\d", line)), 0)
    if first:
        return len(split_line(lines[first - 1], ",")) == 1
    if any(re.search(r",0\d|^-0,|\d[eE]|[WVA]$|^[^,]+$", line) for line in lines[:-1]):
        return True
    counts = [int(line.split(",")[0]) for line in lines if re.match(r"\s*[+-]?\d{1,19},", line)]
    if columns_expected or counts == sorted(set(counts)):
        return False
    raise InputError(
        f"a line like {lines[0]!r} could be one number with a decimal comma, or two columns; "
        'add a row of titles, or pass `channel="column N"` if they are columns'
    )


def find_decimal(lines: list[str], delimiter: str) -> str | None:
    """The decimal mark that the numbers prove. None if their commas could mark thousands."""
    if delimiter == "," and not any('"' in line for line in lines[-SAMPLE_LINES:]):
        return "."
    marked = [line for line in lines if re.search(r"\d[.,]\d", line)][-SAMPLE_LINES:]
    cells = [cell for line in marked for cell in split_line(line, delimiter)]
    if proven := proven_decimal(cells):
        return proven
    return None if any("," in cell and split_number(cell, ",") for cell in cells) else "."


def grouped_decimal(cells: list[str]) -> str | None:
    """The decimal mark of a column like 980 and 1,224, whose plain numbers show it is grouped."""
    plain = [int(match[1]) for cell in cells if (match := _PLAIN.fullmatch(cell))]
    marked = [cell for cell in cells if plain and ("," in cell or "." in cell)]
    grouped = [match for cell in marked if (match := _GROUPED.fullmatch(cell))]
    if not marked or len(grouped) < len(marked) or len({match[2] for match in grouped}) > 1:
        return None
    # Read as decimals, they would be a thousand times smaller: which is nearer the plain ones?
    is_grouped = median(plain) > median(int(match[1]) for match in grouped) * 1000**0.5
    return {",": ".", ".": ","}[grouped[0][2]] if is_grouped else None


def proven_decimal(cells: list[str]) -> str | None:
    """The mark with which more of these cells are numbers. 1,234 is a number with either."""
    points, commas = (sum(bool(split_number(cell, mark)) for cell in cells) for mark in ".,")
    return None if points == commas else "," if commas > points else "."
