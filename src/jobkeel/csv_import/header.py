"""Tells the header from titles above it and from data below it, or says that it cannot."""

import re
from collections.abc import Sequence
from functools import lru_cache

from jobkeel.csv_import.cells import MISSING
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
    return any(parse_number(cell, mark) is not None for mark in DECIMAL_MARKS) or any(
        parse_date(cell, order) for order in DATE_ORDERS
    )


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


def refuse_second_header(record: Record, below: Sequence[Record]) -> None:
    """A row of units under the header would silently turn every number column into text."""
    cells = [record.cells[position] for position in _value_columns(record, below)]
    labels = list(filter(_is_label, cells))
    if len(below) < 3 or any(map(is_value, record.cells)):
        return
    stands_alone = len(record.filled) == 1 < len(record.cells)
    if labels and (len(cells) > 1 or stands_alone or _UNIT.fullmatch(labels[0])):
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
    if not (is_fuller or record.after_blank):
        return False
    only_titles = all(len(row.filled) == 1 for row in above)
    if values := list(filter(is_value, record.cells)):
        if not (is_fuller and only_titles):
            return False
        if len(values) > 1 and all(map(_YEAR.fullmatch, values)):
            return True
        return None if record.after_blank and len(record.cells) > 2 else False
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
    values = [cell for cell in cells if is_value(cell) and not _YEAR.fullmatch(cell)]
    if values and not any(map(_is_label, cells)):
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
    return bool(cell) and cell.lower() not in MISSING and not is_value(cell)
