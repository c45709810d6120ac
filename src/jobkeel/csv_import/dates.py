"""Reads cells as dates, with a given order of day, month and year."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow

from jobkeel.csv_import.cells import Cells, extremes
from jobkeel.csv_import.options import DateOrder

DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

# Not calendar.month_name, which follows the worker's locale.
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES, start=1)
    for length in (3, 4, len(name))
}
_MIDNIGHT = r"(?:[t ](?:00?:00(?::00(?:\.0+)?)?z?|12:00(?::00)? am))?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<m>[a-z]{3,9})\.?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_FIXED_ORDER = [
    re.compile(pattern + _MIDNIGHT, re.ASCII)
    for pattern in (
        r"(?P<y>\d{4})([-/.])(?P<m>\d\d?|[a-z]{3,9})\2(?P<d>\d\d?)",
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    )
]
_OPEN_ORDER = [
    re.compile(pattern + _MIDNIGHT, re.ASCII)
    for pattern in (
        r"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<c>\d{4})",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d\d)",
        # Two digits each, or version numbers such as 1.2.10 would pass for dates.
        r"(?P<a>\d\d)([-.])(?P<b>\d\d)\2(?P<c>\d\d)",
    )
]


@dataclass(frozen=True)
class Dates:
    count: int
    first: date
    last: date

    def merge(self, other: "Dates") -> "Dates":
        return Dates(
            self.count + other.count, min(self.first, other.first), max(self.last, other.last)
        )

    def describe(self) -> dict[str, Any]:
        return {"min": self.first.isoformat(), "max": self.last.isoformat()}


def parse_date(text: str, order: DateOrder) -> date | None:
    text = text.lower()
    for pattern in _FIXED_ORDER:
        if match := pattern.fullmatch(text):
            return _build(match["y"], match["m"], match["d"])
    for pattern in _OPEN_ORDER:
        if match := pattern.fullmatch(text):
            parts = dict(zip(order, match.group("a", "b", "c"), strict=True))
            return _build(parts["y"], parts["m"], parts["d"])
    return None


def read_iso_dates(cells: Cells) -> Dates | None:
    """Let Arrow read cells that are all written like 2026-01-31."""
    if not (cells.shortest_bytes == cells.longest_bytes == 10 and cells.first[4:5] == "-"):
        return None
    try:
        return Dates(len(cells), *extremes(cells.array.cast(pyarrow.date32())))
    except (ValueError, OverflowError):
        return None


def read_dates(cells: Cells, order: DateOrder) -> Dates | None:
    """None unless every cell is a date."""
    if parse_date(cells.first, order) is None:
        return None
    days = []
    for text in Cells(cells.array.unique()):
        day = parse_date(text, order)
        if day is None:
            return None
        days.append(day)
    return Dates(len(cells), min(days), max(days))


def _build(year: str, month: str, day: str) -> date | None:
    if len(year) == 1:
        return None
    # The rule of POSIX strptime: 69 is 1969 and 68 is 2068.
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None
