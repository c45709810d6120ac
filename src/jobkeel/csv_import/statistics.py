"""Per-column statistics of a CSV file, computed block by block in constant memory."""

import io
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, BinaryIO

from jobkeel.csv_import.ahead import map_ahead
from jobkeel.csv_import.blocks import Block, BlockReader
from jobkeel.csv_import.cells import Cells
from jobkeel.csv_import.column import Column
from jobkeel.csv_import.decoding import detect_encoding, explain_undecodable, open_text, utf8_chunks
from jobkeel.csv_import.layout import Layout, find_layout, unique_names
from jobkeel.csv_import.options import CsvOptions
from jobkeel.csv_import.rows import parse_block
from jobkeel.csv_import.totals import refuse_totals_row

_DEFAULT_OPTIONS = CsvOptions()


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
    columns = [Column(name, options) for name in unique_names(layout.names)]
    rows = 0
    last = None
    with closing(_parsed_blocks(open_file, encoding, layout, options)) as blocks:
        for block, position, parsed in blocks:
            for column, cells in zip(columns, parsed, strict=True):
                column.add(cells)
            if parsed[0]:
                rows += len(parsed[0])
                last = block, [cells.array[-1].as_py() for cells in parsed]
            if progress and position < size:
                progress(position / size)

    trust_point = _has_decimal_points(columns, layout.delimiter)
    described = [column.describe(rows, trust_point=trust_point) for column in columns]
    if last and options.last_line is None:
        refuse_totals_row(last[1], described, last[0], layout.delimiter)
    if progress:
        progress(1.0)
    # A column with neither a name nor a value is only a delimiter at the edge of each line.
    kept = zip(described, layout.names, columns, strict=True)
    return {
        "rows": rows,
        "columns": [entry for entry, name, column in kept if name or column.filled],
    }


def _parsed_blocks(
    open_file: Callable[[], BinaryIO], encoding: str, layout: Layout, options: CsvOptions
) -> Generator[tuple[Block, int, list[Cells]], None, None]:
    """Each block, how far the file had been read by its end, and its columns."""

    def parse(read: tuple[Block, int]) -> tuple[Block, int, list[Cells]]:
        return *read, parse_block(read[0], layout, options.max_field_bytes)

    with explain_undecodable(open_file, encoding), open_file() as file:
        chunks = utf8_chunks(file, encoding)
        reader = BlockReader(chunks, layout.delimiter, len(layout.names), options)
        blocks = reader.blocks(layout.first_line)
        # Arrow parses without the GIL, so the next blocks are parsed while this one is added up.
        yield from map_ahead(
            parse, ((block, file.tell() if file.seekable() else 0) for block in blocks)
        )


def _has_decimal_points(columns: list[Column], delimiter: str) -> bool:
    """Commas between fields imply decimal points: decimal commas go with other delimiters."""
    marks = {column.proven_mark for column in columns}
    return "," not in marks and (delimiter == "," or "." in marks)


def _size(open_file: Callable[[], BinaryIO]) -> int:
    with open_file() as file:
        return file.seek(0, io.SEEK_END) if file.seekable() else 0
