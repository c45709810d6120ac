"""Works out from the first lines where the table starts and what separates its fields."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from jobkeel.csv_import.blocks import oversized_field, unclosed_quote
from jobkeel.csv_import.header import (
    could_name_columns,
    find_header,
    is_value,
    refuse_second_header,
)
from jobkeel.csv_import.options import CsvError, CsvOptions, is_delimiter
from jobkeel.csv_import.records import Record, split_records

DELIMITERS = ",;\t|"
SAMPLE_RECORDS = 80
SAMPLE_CHARACTERS = 256 * 1024

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t| ]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
_MISPLACED = re.compile(f'[{DELIMITERS}]|^"|"$')


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    """As the header spells them: some may be blank or repeated."""
    line: int
    """The line that sets the table's width: the header, or the first row if there is none."""
    first_line: int


def find_layout(file: TextIO, options: CsvOptions) -> Layout:
    sample, line, delimiter = _read_sample(file, options)
    delimiter = delimiter or _choose_delimiter(sample, line, options)
    records = _first_records(sample, delimiter, line, options)
    if not records or (options.header_line and records[0].line != options.header_line):
        raise CsvError(
            f"Line {options.header_line} is empty or beyond the end. Correct header_line."
            if options.header_line
            else "The file is empty: it has no header and no rows."
        )
    _refuse_wide(records[0], options)
    if options.header_line is None:
        records = records[find_header(records, _usual_width(records)) :]
    header, *below = records
    _refuse_wide(header, options)
    if header.has_open_quote:
        raise unclosed_quote(header.line)
    if options.header_line == 0:
        return Layout(delimiter, [""] * len(header.cells), header.line, header.line)
    if options.first_line is None and below and len(below[0].cells) == len(header.cells):
        refuse_second_header(below[0], below[1:])
    if options.first_line is not None and options.first_line < header.next_line:
        raise CsvError(f"first_line must come after the header, which is on line {header.line}.")
    return Layout(delimiter, header.cells, header.line, options.first_line or header.next_line)


def unique_names(names: list[str]) -> list[str]:
    """Name a blank header by its position, and number the repeats of a name."""
    reserved = set(names)
    given: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        candidate = stem = name or f"column_{position}"
        repeat = 1
        while candidate in given or (candidate != name and candidate in reserved):
            repeat += 1
            candidate = f"{stem}_{repeat}"
        given[candidate] = None
    return list(given)


def _read_sample(file: TextIO, options: CsvOptions) -> tuple[str, int, str | None]:
    """The text where the table may start, its line, and the delimiter if one is declared."""
    start = (options.first_line if options.header_line == 0 else options.header_line) or 1
    longest = SAMPLE_CHARACTERS + options.max_field_bytes
    text, line, delimiter = file.readline(longest).removeprefix("\ufeff"), 1, options.delimiter
    if (declared := _SEPARATOR_LINE.fullmatch(text)) and is_delimiter(declared[1]):
        delimiter, start = delimiter or declared[1], max(start, 2)
    while line < start and text:
        line += text.endswith(("\n", "\r"))
        text = file.readline(longest)
    text += file.read(SAMPLE_CHARACTERS)
    rest = file.readline(longest)
    if len(rest) == longest and "\n" not in text and "\r" not in text:
        raise oversized_field(line, options.max_field_bytes)
    return text + rest, line, delimiter


def _first_records(sample: str, delimiter: str, line: int, options: CsvOptions) -> list[Record]:
    records = islice(split_records(sample, delimiter, line), SAMPLE_RECORDS)
    return [record for record in records if record.line <= (options.last_line or record.line)]


def _refuse_wide(record: Record, options: CsvOptions) -> None:
    if len(record.cells) > options.max_columns:
        raise CsvError(
            f"Line {record.line} has {len(record.cells):,} columns, and the limit is "
            f"{options.max_columns:,}. Remove some, or raise max_columns."
        )
    if any(len(cell.encode()) > options.max_field_bytes for cell in record.cells):
        raise oversized_field(record.line, options.max_field_bytes)


def _usual_width(records: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    if not widths:
        return 1
    # Export details above a short table may outnumber its rows, but an empty row ends them.
    last_part = max((at for at, record in enumerate(records) if record.after_blank), default=0)
    last_widths = {len(record.cells) for record in records[last_part:]}
    if len(last_widths) == 1 and len(records) - last_part > 1 and last_widths != {1}:
        return last_widths.pop()
    return widths.most_common(1)[0][0]


def _choose_delimiter(sample: str, line: int, options: CsvOptions) -> str:
    splits = {
        delimiter: _first_records(sample, delimiter, line, options)
        for delimiter in DELIMITERS
        if delimiter in sample
    }
    ranks = {
        delimiter: rank
        for delimiter, records in splits.items()
        if (rank := _rank(records)) and not (options.header_line and len(records[0].cells) == 1)
    }
    best = [delimiter for delimiter, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise CsvError(
            f"The fields may be separated by {' or by '.join(map(repr, best))}. Set delimiter."
        )
    if best in ([], [","]) and splits.get(",") and _is_one_column_of_numbers(splits[","]):
        # Any delimiter that the lines do not hold would do.
        return ";"
    return best[0] if best else ","


def _rank(records: list[Record]) -> tuple[int, ...] | None:
    """A sort key for how well a delimiter splits the records; None if it makes no table."""
    width = _usual_width(records)
    if width == 1:
        return None
    start = next(at for at, record in enumerate(records) if len(record.cells) == width)
    table = records[start:]
    fitting = sum(len(record.cells) == width for record in table)
    mostly_fits = 2 * fitting > len(table)
    is_table = mostly_fits and (fitting > 1 or start == 1 or table[0].after_blank)
    if not is_table and len(records[0].cells) == 1:
        return None
    has_names = could_name_columns(table[0])
    body = table[1:] or table
    is_clean = 2 * sum(map(_has_misplaced_marks, body)) < len(body)
    return mostly_fits, has_names, fitting > 1, is_clean, -start, fitting, width


def _has_misplaced_marks(record: Record) -> bool:
    return any(_MISPLACED.search(cell) and not is_value(cell) for cell in record.cells)


def _is_one_column_of_numbers(records: list[Record]) -> bool:
    """One name above 1,5 and 2,25: a spreadsheet writes no delimiter for a single column."""
    header, *rows = records
    with_comma = [",".join(row.cells) for row in rows if len(row.cells) > 1]
    return (
        len(header.cells) == 1
        and 2 * len(with_comma) > len(rows)
        and all(map(is_value, with_comma))
    )
