"""Tells the header from titles above it and from data below it, or says that it cannot."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from jobkeel.csv_import.cells import is_missing
from jobkeel.csv_import.dates import DATE_ORDERS, parse_date
from jobkeel.csv_import.numbers import DECIMAL_MARKS, parse_number
from jobkeel.csv_import.options import CsvError
from jobkeel.csv_import.records import Record

MOST_TITLE_ROWS = 30

_YEAR = re.compile(r"(?:19|20)\d\d")
_UNIT = re.compile(r"\(.+\)|\[.+\]")


def is_value(cell: str) -> bool:
    """Whether the cell could be a number or a date, which a column's name seldom is."""
    return len(cell) <= 40 and _is_value(cell)


@lru_cache(maxsize=1024)
def _is_value(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in DECIMAL_MARKS) or _is_date(cell)


def _is_date(cell: str) -> bool:
    return len(cell) <= 40 and any(parse_date(cell, order) for order in DATE_ORDERS)


def find_header(records: Sequence[Record], width: int) -> int:
    """The index of the header among the first records of a table that is `width` fields wide."""
    found = 0
    for index, record in enumerate(records[: MOST_TITLE_ROWS + 1]):
        if index and len(record.cells) == width:
            above, below = records[:index], records[index + 1 :]
            verdict = _replaces_header(record, above, below)
            if verdict is None:
                raise CsvError(
                    f"The header may be line {records[found].line}, or line {record.line} with a "
                    "title above it. Set header_line to the line that names the columns."
                )
            if verdict:
                found = index
    _refuse_data_as_header(records[found], records[found + 1 :])
    return found


def could_name_columns(record: Record) -> bool:
    cells = record.filled
    return not all(map(is_value, cells)) or all(map(_is_date, cells)) or _is_run_of_years(record)


def refuse_second_header(record: Record, below: Sequence[Record]) -> None:
    """A row of units under the header would silently turn every number column into text."""
    cells = [record.cells[position] for position in _value_columns(record, below)]
    labels = list(filter(_is_label, cells))
    stands_alone = len(record.filled) == 1 < len(record.cells)
    if any(map(is_value, record.cells)):
        labels = _periods(record, below)
        is_second = _are_periods(labels) and len(labels) == sum(map(is_value, record.cells))
    else:
        is_unit = bool(labels) and (len(cells) > 1 or stands_alone or _UNIT.fullmatch(labels[0]))
        is_second = len(below) >= 3 and bool(is_unit)
    if is_second:
        raise CsvError(
            f"Line {record.line} looks like units or a second header: it has {labels[0]!r} above "
            f"a column of values. Set first_line to {record.next_line} to leave it out or to "
            f"{record.line} if it is data, or header_line to {record.line} if it names the columns."
        )


def _replaces_header(
    record: Record, above: Sequence[Record], below: Sequence[Record]
) -> bool | None:
    """Whether the record is the header, with only titles above it. None if that is unclear."""
    is_fuller = len(record.filled) > max(len(row.filled) for row in above)
    only_titles = all(len(row.filled) == 1 for row in above)
    if any(map(is_value, record.cells)):
        # A cross table leaves its corner empty.
        has_corner = only_titles and above[0].cells[0] and record.filled == record.cells[1:]
        if is_fuller or has_corner:
            return _values_replace_header(record, above, below)
        return None if record.after_blank and _are_periods(_periods(record, below)) else False
    if not (is_fuller or record.after_blank):
        return False
    names_values = any(_is_label(record.cells[at]) for at in _value_columns(record, below))
    if not is_fuller:
        is_narrow_title = len(above) == 1 or len(record.cells) <= 2
        return None if names_values and is_narrow_title else False
    if only_titles:
        return names_values or _is_under_title(record, above, below)
    is_wider = all(len(row.cells) < len(record.cells) for row in above)
    holds_data = any(len(row.filled) > 1 and is_value(row.filled[0]) for row in above)
    if names_values:
        is_set_apart = record.after_blank or (is_wider and len(above) == 1)
        return True if is_set_apart and not holds_data else None
    if record.after_blank and is_wider and not holds_data:
        return True
    return None if record.after_blank and len(above) == 1 else False


def _values_replace_header(
    record: Record, above: Sequence[Record], below: Sequence[Record]
) -> bool | None:
    """For a record that has numbers or dates, under lines that name fewer columns."""
    most_named = max(len(row.filled) for row in above)
    if most_named == 1 and len(record.cells) == 2 and not above[-1].cells[0]:
        return False  # a column of row labels, and one with a name
    names_values = any(_is_label(record.cells[at]) for at in _value_columns(record, below))
    periods = _periods(record, below)
    is_header = _are_periods(periods) or _is_run_of_years(record) or (names_values and periods)
    if is_header and (most_named == 1 or record.after_blank):
        return True
    is_mostly_unnamed = 2 * most_named <= len(record.cells) and 2 * len(above[0].filled) <= max(
        len(record.filled), 2
    )
    return None if is_header or is_mostly_unnamed else False


def _periods(record: Record, below: Sequence[Record]) -> list[str]:
    """The record's years and dates that stand above columns of other values."""
    rows = [row.cells for row in below if len(row.cells) == len(record.cells)]
    return [
        record.cells[at]
        for at in _value_columns(record, below)
        if _is_period(record.cells[at], [row[at] for row in rows if is_value(row[at])])
    ]


def _is_period(cell: str, values: list[str]) -> bool:
    if _YEAR.fullmatch(cell):
        return 2 * sum(bool(_YEAR.fullmatch(value)) for value in values) < len(values)
    return _is_date(cell) and not any(map(_is_date, values))


def _are_periods(periods: list[str]) -> bool:
    """One or two numbers near 2000 may as well be amounts, unless they follow each other."""
    return any(map(_is_date, periods)) or _follow_each_other(periods)


def _is_run_of_years(record: Record) -> bool:
    values = list(filter(is_value, record.cells))
    return all(map(_YEAR.fullmatch, values)) and _follow_each_other(values)


def _follow_each_other(years: list[str]) -> bool:
    steps = {later - earlier for earlier, later in pairwise(sorted(set(map(int, years))))}
    return bool(steps) and (steps <= {1, 5, 10} or (len(years) > 2 and max(steps) <= 10))


def _is_under_title(
    record: Record, above: Sequence[Record], below: Sequence[Record]
) -> bool | None:
    """For a table of nothing but text, where only the shape of the lines can tell."""
    if record.after_blank:
        return True
    if not above[0].cells[0] or len(below) < len(above):
        return False
    # Over two columns, one word may as well name a single column of "Smith, John".
    return True if len(record.cells) > 2 or " " in above[0].cells[0] else None


def _refuse_data_as_header(header: Record, below: Sequence[Record]) -> None:
    cells = [header.cells[position] for position in _value_columns(header, below)]
    periods = _periods(header, below)
    values = [cell for cell in cells if is_value(cell) and cell not in periods]
    if values and not any(map(_is_label, cells)) and not _is_run_of_years(header):
        raise CsvError(
            f"Line {header.line} looks like data, not like a header: it has {values[0]!r}. "
            f"Set header_line to 0 if the file has no header, or to {header.line} if this is it."
        )


def _value_columns(record: Record, below: Sequence[Record]) -> list[int]:
    rows = [row.cells for row in below if len(row.cells) == len(record.cells)]
    return [
        position
        for position, cells in enumerate(zip(*rows, strict=True))
        if not any(map(_is_label, cells)) and any(map(is_value, cells))
    ]


def _is_label(cell: str) -> bool:
    return bool(cell) and not is_missing(cell) and not is_value(cell)
