"""Per-column statistics of a CSV file, computed block by block in constant memory."""

import io
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, BinaryIO

from jobkeel.csv_import.column import Column
from jobkeel.csv_import.decoding import detect_encoding, explain_undecodable, open_text
from jobkeel.csv_import.layout import Layout, find_layout, unique_names
from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.csv_import.rows import last_row_line
from jobkeel.csv_import.table import FOOTER_ROWS, Table
from jobkeel.csv_import.totals import Totals, find_totals

_DEFAULT_OPTIONS = CsvOptions()
MOST_LINES_LISTED = 1000


def summarize(
    open_file: Callable[[], BinaryIO],
    options: CsvOptions = _DEFAULT_OPTIONS,
    progress: Callable[[float], None] | None = None,
) -> dict[str, Any]:
    """Return the row count and each column's statistics as plain JSON, or raise CsvError.

    `open_file` is called several times and must give the file from its start each time; what
    it returns is closed here. `progress` gets the share that has been read, from 0 to 1.
    """
    encoding = options.encoding or detect_encoding(open_file)
    size = _size(open_file) if progress else 0
    with explain_undecodable(open_file, encoding), open_text(open_file(), encoding) as text:
        layout = find_layout(text, options)
    table = Table(open_file, encoding, layout, options)
    furthest = 0

    def read(left_out: Sequence[int]) -> list[Column]:
        nonlocal furthest
        columns = [Column(name, options) for name in unique_names(layout.names)]
        with closing(table.parts()) as parts:
            for part in parts:
                for column, cells in zip(columns, part.without(left_out), strict=True):
                    column.add(cells)
                if progress and furthest < part.offset < size:
                    furthest = part.offset
                    progress(furthest / size)
        return columns

    columns = read(())
    totals = find_totals(table, columns) if options.totals != "count" else None
    left_out, lines = _settle(totals, table, options) if totals else ([], {})
    if left_out:
        columns = read(left_out)
    rows = table.rows - len(left_out)
    trust_point = _has_decimal_points(columns, layout.delimiter)
    # A column with neither a name nor a value is only a delimiter at the edge of each line.
    kept = [each for name, each in zip(layout.names, columns, strict=True) if name or each.filled]
    described = [column.describe(rows, trust_point=trust_point) for column in kept]
    if progress:
        progress(1.0)
    read_as = {"encoding": encoding, "delimiter": layout.delimiter}
    return {
        "rows": rows,
        "columns": described,
        "read_as": read_as | _lines_used(table, layout, options, left_out, lines),
    }


def _settle(
    totals: Totals, table: Table, options: CsvOptions
) -> tuple[list[int], dict[int, range]]:
    """The rows to leave out, and the lines of those and of the last row of data."""
    positions = sorted(totals.positions)
    last_data = _last_data(positions[-1] + 1, positions)
    lines = table.lines(sorted({*positions, last_data, _last_data(table.rows, positions)} - {-1}))
    if totals.are_certain or (options.totals == "skip" and not totals.lacks_subtotals):
        return positions, lines
    first = lines[positions[0]]
    if totals.lacks_subtotals:
        raise CsvError(
            f"Line {first[0]} looks like a grand total, with subtotals in rows that cannot be told "
            "from the data. Remove them, or set totals to 'count' to count every row as data."
        )
    if len(positions) == 1 and first[-1] == options.last_line:
        return [], {}
    ends_data = len(positions) == 1 and last_data >= 0 and totals.rows_after < FOOTER_ROWS
    if ends_data and not totals.rows_after:
        cure = f"last_line to {first[0] - 1} to leave it out, or to {first[-1]} to count it as data"
    elif ends_data:
        cure = f"last_line to {first[0] - 1} if the data ends there, or totals to 'skip' or 'count'"
    else:
        cure = "totals to 'skip' to leave such rows out, or to 'count' to count them as data"
    others = ", ".join(f"line {lines[at][0]}" for at in positions[1:6])
    also = f", as do{'es' * (len(positions) == 2)} {others}" if others else ""
    more = f" and {len(positions) - 6:,} more" if len(positions) > 6 else ""
    raise CsvError(f"Line {first[0]} seems to hold totals of other rows{also}{more}. Set {cure}.")


def _last_data(end: int, left_out: Sequence[int]) -> int:
    """The position of the last row before `end` that is not left out, or -1."""
    totals = set(left_out)
    return next(at for at in range(end - 1, -2, -1) if at not in totals)


def _lines_used(
    table: Table,
    layout: Layout,
    options: CsvOptions,
    left_out: Sequence[int],
    lines: dict[int, range],
) -> dict[str, Any]:
    used: dict[str, Any] = {
        "header_line": 0 if options.header_line == 0 else layout.line,
        "first_line": layout.first_line,
        "last_line": None,
    }
    if left_out:
        used["last_line"] = lines[_last_data(table.rows, left_out)][-1]
        used["total_lines"] = [lines[at][0] for at in left_out[:MOST_LINES_LISTED]]
    elif table.last_block:
        used["last_line"] = last_row_line(table.last_block, layout.delimiter)
    return used


def _has_decimal_points(columns: list[Column], delimiter: str) -> bool:
    """Commas between fields imply decimal points: decimal commas go with other delimiters."""
    marks = {column.proven_mark for column in columns}
    return "," not in marks and (delimiter == "," or "." in marks)


def _size(open_file: Callable[[], BinaryIO]) -> int:
    with open_file() as file:
        return file.seek(0, io.SEEK_END) if file.seekable() else 0
