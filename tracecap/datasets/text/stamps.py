"""Dates and times of day, in their many spellings."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from tracecap.datasets.options import DateOrder, parse_zone
from tracecap.errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY_S = 86_400

_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
_MONTHS += ["september", "october", "november", "december"]
_TIME = re.compile(
    r"(?:^|(?<=[ T_,-]))(\d{1,2}):(\d\d|\d(?=:))(?::(\d\d?)(?:[.,:](\d+))?)?\s*([AP]M)?\s*"
    r"(Z|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?(?: UTC)?|[A-Z]{3,4})?(?: (\d{4}))?$",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_DATE = re.compile(r"(\w{1,9})[-/. ]+(\w{1,9})[-/., ]+(\d{1,4})")


class Stamp(NamedTuple):
    """A date and time as written. Any part may be absent."""

    day: str
    seconds: int | None
    fraction_s: float
    offset_s: int | None


def split_stamp(cell: str) -> Stamp | None:
    """The parts of a date, a time of day, or both; None if the cell holds anything else."""
    cell = cell.strip()
    if len(cell) > 64:
        return None
    time = _TIME.search(cell)
    if time is None:
        return Stamp(cell, None, 0.0, None) if not cell.isdigit() and _days(cell) else None
    day = cell[: time.start()].rstrip(" Tt_,-") + (f" {time[7]}" if time[7] else "")
    hour, minute, second = int(time[1]), int(time[2]), int(time[3] or 0)
    if time[5]:
        hour = hour % 12 + (12 if time[5].upper() == "PM" else 0)
    if (day and (not _days(day) or hour > 23)) or minute > 59 or second > 60:
        return None
    if not day and time[3] is None:
        return None  # minutes and seconds, or hours and minutes
    fraction_s = float(f"0.{time[4] or 0}")
    return Stamp(day, hour * 3600 + minute * 60 + second, fraction_s, _offset_s(time[6]))


@lru_cache(maxsize=64)
def _offset_s(zone: str | None) -> int | None:
    # Abbreviations such as CST name several zones, so they count as no zone.
    if zone is None or (zone.isalpha() and zone.upper() not in ("Z", "UTC", "GMT")):
        return None
    try:
        offset = parse_zone(zone.removesuffix(" UTC")).utcoffset(None)
    except InputError:
        return None
    return None if offset is None else int(offset.total_seconds())


@lru_cache(maxsize=4096)
def _days(text: str) -> dict[DateOrder, int]:
    """Days since 1970 under each order of day and month that makes `text` a date."""
    text = _WEEKDAY.sub("", text.strip())
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text) or _DATE.fullmatch(text)
    if match is None:
        return {}
    first, second, third = match.groups()
    readings: dict[DateOrder, tuple[str, str, str]]
    if len(first) == 4 and first.isdigit():
        readings = {"dmy": (third, second, first), "mdy": (third, second, first)}
    elif first.isalpha() or second.isalpha() or "." in text:
        parts = (second, first, third) if first.isalpha() else (first, second, third)
        readings = {"dmy": parts, "mdy": parts}
    else:
        readings = {"dmy": (first, second, third), "mdy": (second, first, third)}
    days = {order: _day_number(*parts) for order, parts in readings.items()}
    return {order: day for order, day in days.items() if day is not None}


def _day_number(day: str, month: str, year: str) -> int | None:
    if len(year) not in (2, 4):
        return None
    if month.isalpha() and len(month) >= 3:
        named = (n for n, name in enumerate(_MONTHS, 1) if name.startswith(month.lower()))
        month = str(next(named, 0))
    try:
        found = date(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day))
    except ValueError:
        return None
    return (found - EPOCH.date()).days if 1970 <= found.year < 2200 else None


def day_number(text: str, order: DateOrder) -> int | None:
    return _days(text).get(order)


def find_date_order(days: Iterable[str]) -> DateOrder:
    """The order that the dates prove. If they fit both and it matters, the user must say."""
    ambiguous = None
    for text in days:
        readings = _days(text)
        if len(readings) == 1:
            return next(iter(readings))
        if len(set(readings.values())) == 2:
            ambiguous = ambiguous or text
    if ambiguous:
        raise InputError(
            f"the date {ambiguous} could have its day or its month first; "
            "pass `date_order='dmy'` or `date_order='mdy'`"
        )
    return "dmy"


@lru_cache(maxsize=4096)
def zone_offsets_s(zone: tzinfo, local_minute: int) -> tuple[int, int]:
    """A zone's offsets at a local minute. They differ in the hour that clocks repeat."""
    local = (EPOCH + timedelta(minutes=local_minute)).replace(tzinfo=zone)
    first, second = local.utcoffset(), local.replace(fold=1).utcoffset()
    return int((first or timedelta()).total_seconds()), int((second or timedelta()).total_seconds())


def twice_told(local: datetime) -> str:
    """The warning for a local time that came twice, and is taken as the first."""
    first, second = (local.replace(fold=fold).strftime("%z") for fold in (0, 1))
    return (
        f"{local:%Y-%m-%d %H:%M} is ambiguous in {local.tzinfo}, where that hour came twice; it is "
        f"taken as the first; pass `timezone='{first}'` if it was, or {second} if not"
    )


def from_unix(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=float(seconds))


def parse_moment(text: str, order: DateOrder | None = None) -> datetime:
    """One date and time, or a Unix time. It is naive if the text gives no offset."""
    if re.fullmatch(r"\d{9,10}([.,]\d*)?", text.strip()):
        return from_unix(float(text.replace(",", ".")))
    stamp = split_stamp(text)
    days = day_number(stamp.day, order or find_date_order([stamp.day])) if stamp else None
    if stamp is None or days is None:
        raise InputError(f"{text!r} is not a date and time; expected like 2026-03-01T14:00:00Z")
    seconds = (stamp.seconds or 0) + stamp.fraction_s - (stamp.offset_s or 0)
    time = EPOCH + timedelta(days=days, seconds=seconds)
    return time.replace(tzinfo=None) if stamp.offset_s is None else time
