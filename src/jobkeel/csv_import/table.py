"""The rows of a file: read in blocks, as often as needed, and traced back to their lines."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import BinaryIO, NamedTuple

import pyarrow

from jobkeel.csv_import.ahead import map_ahead
from jobkeel.csv_import.blocks import Block, BlockReader
from jobkeel.csv_import.cells import Cells
from jobkeel.csv_import.decoding import explain_undecodable, utf8_chunks
from jobkeel.csv_import.layout import Layout
from jobkeel.csv_import.options import CsvOptions
from jobkeel.csv_import.rows import parse_block, row_lines

HELD_BYTES = 512 * 1024
FOOTER_ROWS = 5


class Part(NamedTuple):
    block: Block
    columns: list[Cells]
    start: int
    """The position of its first row among the table's rows."""
    offset: int
    """How far the file had been read by its end."""

    @property
    def end(self) -> int:
        return self.start + len(self.columns[0])

    def row(self, position: int) -> list[str]:
        return [cells.array[position - self.start].as_py() for cells in self.columns]

    def among(self, positions: Sequence[int]) -> Sequence[int]:
        """Those of the sorted positions that are in this part."""
        return positions[bisect_left(positions, self.start) : bisect_left(positions, self.end)]

    def without(self, positions: Sequence[int]) -> list[Cells]:
        if not (dropped := set(self.among(positions))):
            return self.columns
        kept = pyarrow.array([at not in dropped for at in range(self.start, self.end)])
        return [Cells(cells.array.filter(kept)) for cells in self.columns]


class Table:
    """It holds on to its first parts and its last rows, which is all that most questions need."""

    def __init__(
        self, open_file: Callable[[], BinaryIO], encoding: str, layout: Layout, options: CsvOptions
    ) -> None:
        self._open_file = open_file
        self._encoding = encoding
        self._layout = layout
        self._options = options
        self._held: list[Part] = []
        self._held_bytes = 0
        self.rows = 0
        self.last_block: Block | None = None
        self.last_rows: deque[tuple[int, list[str]]] = deque(maxlen=FOOTER_ROWS + 1)
        self.first_rows: list[tuple[int, list[str]]] = []

    @property
    def is_held(self) -> bool:
        return not self._held or self._held[-1].end == self.rows

    def parts(self) -> Generator[Part, None, None]:
        """Those that have rows. Close it to close the file."""
        layout, options, start = self._layout, self._options, 0

        def parse(read: tuple[Block, int]) -> tuple[Block, int, list[Cells]]:
            return *read, parse_block(read[0], layout, options.max_field_bytes)

        with explain_undecodable(self._open_file, self._encoding), self._open_file() as file:
            chunks = utf8_chunks(file, self._encoding)
            reader = BlockReader(chunks, layout.delimiter, len(layout.names), options)
            blocks = reader.blocks(layout.first_line)
            read = ((block, file.tell() if file.seekable() else 0) for block in blocks)
            # Arrow parses without the GIL, so the next blocks are parsed while this one is used.
            with closing(map_ahead(parse, read)) as parsed:
                for block, offset, columns in parsed:
                    part = Part(block, columns, start, offset)
                    if part.end > self.rows:
                        self._remember(part)
                    if part.end > start:
                        yield part
                    start = part.end

    def _remember(self, part: Part) -> None:
        self.rows, self.last_block = part.end, part.block
        positions = range(part.start, part.end)
        self.first_rows += [(at, part.row(at)) for at in positions[:2] if at < 2]
        self.last_rows += [(at, part.row(at)) for at in positions[-FOOTER_ROWS - 1 :]]
        if self._held_bytes < HELD_BYTES:
            self._held.append(part)
            self._held_bytes += len(part.block.data)

    def held_row(self, position: int) -> list[str]:
        index = bisect_right(self._held, position, key=lambda part: part.start) - 1
        return self._held[index].row(position)

    def _parts_again(self) -> Iterator[Part]:
        yield from self._held
        if not self.is_held:
            with closing(self.parts()) as parts:
                yield from (part for part in parts if part.start >= self._held[-1].end)

    def each_row(self) -> Iterator[tuple[int, list[str]]]:
        for part in self._parts_again():
            yield from ((at, part.row(at)) for at in range(part.start, part.end))

    def lines(self, positions: Sequence[int]) -> dict[int, range]:
        """The physical lines of the rows at these sorted positions."""
        found: dict[int, range] = {}
        for part in self._parts_again():
            if wanted := part.among(positions):
                lines = row_lines(part.block, self._layout.delimiter, part.end - part.start)
                found |= {at: lines[at - part.start] for at in wanted}
            if part.end > positions[-1]:
                break
        return found
