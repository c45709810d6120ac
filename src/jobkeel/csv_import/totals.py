"""Notices a row of totals under the data, which would silently double every sum."""

import re
from collections import deque
from decimal import Decimal
from typing import Any

from jobkeel.csv_import.blocks import Block
from jobkeel.csv_import.numbers import DECIMAL_MARKS, parse_number
from jobkeel.csv_import.options import CsvError
from jobkeel.csv_import.records import split_records

_LABEL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal)\b", re.IGNORECASE)


def refuse_totals_row(
    last_row: list[str], columns: list[dict[str, Any]], block: Block, delimiter: str
) -> None:
    label = next(filter(None, last_row))
    if _LABEL.match(label) and any(map(_is_sum_of_the_rest, last_row, columns)):
        [record] = deque(split_records(block.data.decode(), delimiter, block.line), maxlen=1)
        raise CsvError(
            f"Line {record.line} ({label[:40]!r}) holds the totals of the rows above it. Set "
            f"last_line to {record.line - 1} to leave it out, or to {record.next_line - 1} to "
            "count it as data."
        )


def _is_sum_of_the_rest(cell: str, column: dict[str, Any]) -> bool:
    if column["type"] != "number" or column["non_empty"] < 3:
        return False
    half = Decimal(column["sum"]) / 2
    readings = filter(None, (parse_number(cell, mark) for mark in DECIMAL_MARKS))
    # Not equality: a spreadsheet adds up the cells before it rounds them for display.
    return any(abs(number - half) <= abs(half) / 200 for number in readings)
