"""Cuts the text into blocks of whole records whose quotes are all in order.

Arrow's parser lets an unclosed quote swallow the rows after it, and does not see a quote
that follows a space. Both are dealt with here, before it gets the text.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.csv_import.records import QUOTED, QUOTED_FIELD, count_lines, padding

BLOCK_CHARACTERS = 1024 * 1024
_ROOM_FOR_PADDING = 64 * 1024


@dataclass(frozen=True)
class Block:
    line: int
    text: str


def unclosed_quote(line: int) -> CsvError:
    return CsvError(
        f"Line {line} opens a quote that is not closed at the end of its field. "
        'Close it, and write a quote inside a quoted field as "".'
    )


def oversized_field(line: int, limit: int) -> CsvError:
    return CsvError(
        f"Line {line} has a field of more than {limit:,} bytes. "
        "Look for an unclosed quote, or raise max_field_bytes."
    )


class BlockReader:
    def __init__(self, file: TextIO, delimiter: str, width: int, options: CsvOptions) -> None:
        self._file = file
        self._options = options
        self._boundaries = delimiter + "\r\n"
        self._padding = padding(delimiter)
        # Twice the limit, since a field may consist of doubled quotes.
        self._longest_line = width * 2 * options.max_field_bytes + _ROOM_FOR_PADDING
        self._width = width
        self._next_line = 1
        boundary, pad = re.escape(self._boundaries), self._padding
        quoted_field = rf"(?<![^{boundary}]){QUOTED}(?=[{pad}]*+(?![^{boundary}]))"
        quote_in_text = rf'(?<=[^{boundary}{pad}])"'
        self._regular = re.compile(rf'(?:[^"]*+(?:{quoted_field}|{quote_in_text}))*+[^"]*+')
        self._field_end = re.compile(rf"[{pad}]*+(?![^{boundary}])")

    def blocks(self, first_line: int) -> Iterator[Block]:
        while self._next_line < first_line and self._read(0):
            pass
        while True:
            line = self._next_line
            text = self._read(BLOCK_CHARACTERS)
            if not text:
                return
            yield Block(line, self._settle_quotes(text, line) if '"' in text else text)

    def _read(self, characters: int) -> str:
        """Read that many characters and the rest of their line, but not beyond last_line."""
        text = self._file.read(characters)
        rest = self._file.readline(self._longest_line + 1)
        text += rest
        if self._next_line == 1:
            text = text.removeprefix("\ufeff")
        if self._options.last_line is not None:
            wanted = max(0, self._options.last_line + 1 - self._next_line)
            if count_lines(text) >= wanted:
                text, rest = "".join(islice(io.StringIO(text, newline=""), wanted)), ""
        if len(rest) > self._longest_line:
            line = self._next_line + count_lines(text.rstrip("\r\n"))
            raise oversized_field(line, self._options.max_field_bytes)
        self._next_line += count_lines(text)
        return text

    def _settle_quotes(self, text: str, line: int) -> str:
        pieces: list[str] = []
        start = position = extensions = 0
        while (match := self._regular.match(text, position)) and match.end() < len(text):
            quote = field_start = match.end()
            while field_start and text[field_start - 1] in self._padding:
                field_start -= 1
            if field_start and text[field_start - 1] not in self._boundaries:
                position = quote + 1
                continue
            quoted = QUOTED_FIELD.match(text, quote)
            if quoted is None:
                opened_on = line + count_lines(text[:quote])
                extensions += 1
                # Only the last record is ever extended, and each time by one field.
                if extensions > self._width:
                    raise CsvError(
                        f"The row that reaches line {opened_on} has more than {self._width} "
                        "fields. Look for an unclosed quote above that line."
                    )
                text += self._rest_of_field(opened_on)
                quoted = QUOTED_FIELD.match(text, quote)
            if quoted is None or not self._field_end.match(text, quoted.end()):
                raise unclosed_quote(line + count_lines(text[:quote]))
            pieces.append(text[start:field_start])
            start, position = quote, quoted.end()
        return "".join([*pieces, text[start:]])

    def _rest_of_field(self, opened_on: int) -> str:
        lines: list[str] = []
        size = 0
        while line := self._read(0):
            lines.append(line)
            if '"' in line.replace('""', ""):
                break
            size += len(line) - line.count('""')
            if size > self._options.max_field_bytes:
                raise oversized_field(opened_on, self._options.max_field_bytes)
        return "".join(lines)
