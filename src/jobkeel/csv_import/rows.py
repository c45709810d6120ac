"""Parses a block into one Arrow array of trimmed text per column."""

import codecs
import re
from functools import reduce
from typing import Any

import pyarrow
from pyarrow import compute, csv

from jobkeel.csv_import.blocks import Block, oversized_field
from jobkeel.csv_import.cells import Cells
from jobkeel.csv_import.layout import Layout
from jobkeel.csv_import.options import CsvError
from jobkeel.csv_import.records import count_lines, split_records


def parse_block(block: Block, layout: Layout, max_field_bytes: int) -> list[Cells]:
    """Rows without any value are left out; every other row is returned or refused."""
    try:
        table = _read_table(block.data, layout)
    except pyarrow.ArrowInvalid as error:
        raise _locate_fault(block, layout, max_field_bytes) from error
    columns = [Cells.trimmed(_as_array(column)) for column in table.columns]
    if any(column.longest_bytes > max_field_bytes for column in columns):
        raise _locate_fault(block, layout, max_field_bytes)
    if all(column.shortest_bytes == 0 for column in columns):
        has_value = reduce(compute.or_, (column.filled_mask() for column in columns))
        return [Cells(column.array.filter(has_value)) for column in columns]
    return columns


def row_lines(block: Block, delimiter: str, rows: int) -> list[range]:
    """The physical lines of each of the block's rows."""
    if last_row_line(block, delimiter) == block.line + rows - 1:
        return [range(line, line + 1) for line in range(block.line, block.line + rows)]
    records = split_records(block.data.decode(), delimiter, block.line)
    return [range(record.line, record.next_line) for record in records]


def last_row_line(block: Block, delimiter: str) -> int:
    """The line on which the block's last row ends."""
    # Read backward, blank rows are spaces, delimiters and quotes around nothing.
    backward = block.data.decode()[::-1]
    blank = re.match(rf'(?:[\s{re.escape(delimiter)}]|"\s*")*+', backward)
    end = len(block.data) - len(blank[0].encode() if blank else b"")
    return block.line + count_lines(block.data[:end])


def _as_array(column: Any) -> Any:
    # combine_chunks copies even a single chunk.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _read_table(data: bytes, layout: Layout) -> Any:
    def skip_if_blank(row: Any) -> str:
        is_blank = row.text.isspace() or not any(split_records(row.text, layout.delimiter, 1))
        return "skip" if is_blank else "error"

    names = [str(position) for position in range(len(layout.names))]
    return csv.read_csv(
        # Arrow would strip a byte-order mark from a cell that happens to start a block.
        pyarrow.BufferReader(b"\n" + data if data.startswith(codecs.BOM_UTF8) else data),
        # Arrow's pool would take every core from the worker's other jobs.
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
        csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()), check_utf8=False),
    )


def _locate_fault(block: Block, layout: Layout, max_field_bytes: int) -> CsvError:
    """Arrow counts records, not lines, so the block is read again to name the line."""
    width = len(layout.names)
    for record in split_records(block.data.decode(), layout.delimiter, block.line):
        if len(record.cells) != width:
            return CsvError(
                f"Line {record.line} has {_fields(len(record.cells))}, but line {layout.line} "
                f"has {width} (split at {layout.delimiter!r}). Correct the line, or set "
                "delimiter, header_line or last_line if the table is not where it was sought."
            )
        if any(len(cell.encode()) > max_field_bytes for cell in record.cells):
            return oversized_field(record.line, max_field_bytes)
    return CsvError(f"The text from line {block.line} on cannot be read as CSV.")


def _fields(count: int) -> str:
    return "1 field" if count == 1 else f"{count} fields"
