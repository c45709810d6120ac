"""Cuts the text into blocks of whole records whose quotes are all well formed.

Arrow's parser lets an unclosed quote swallow the rows after it, and does not see a quote
that follows a space. Both are dealt with here, before it gets the text. The text stays
in UTF-8, which is what Arrow reads.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.csv_import.records import QUOTED, count_lines, padding

BLOCK_BYTES = 1024 * 1024
_ROOM_FOR_PADDING = 64 * 1024
_QUOTED_FIELD = re.compile(QUOTED.encode())
_LINE_END = re.compile(rb"\r\n?|\n")
_BYTE_ORDER_MARKS = re.compile("\\A(?:\ufeff)+".encode())


@dataclass(frozen=True)
class Block:
    line: int
    data: bytes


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
    def __init__(
        self, chunks: Iterator[bytes], delimiter: str, width: int, options: CsvOptions
    ) -> None:
        self._chunks = chunks
        self._unread = bytearray()
        self._options = options
        self._boundaries = delimiter.encode() + b"\r\n"
        self._padding = padding(delimiter).encode()
        # Twice the limit, since a field may consist of doubled quotes.
        self._longest_line = width * 2 * options.max_field_bytes + _ROOM_FOR_PADDING
        self._width = width
        self._next_line = 1
        boundary, pad = re.escape(delimiter + "\r\n"), padding(delimiter)
        quoted_field = rf"(?<![^{boundary}]){QUOTED}(?=[{pad}]*+(?![^{boundary}]))"
        quote_in_text = rf'(?<=[^{boundary}{pad}])"'
        self._well_formed = re.compile(
            rf'(?:[^"]*+(?:{quoted_field}|{quote_in_text}))*+[^"]*+'.encode()
        )
        self._field_end = re.compile(rf"[{pad}]*+(?![^{boundary}])".encode())

    def blocks(self, first_line: int) -> Iterator[Block]:
        while self._next_line < first_line and self._read(0):
            pass
        while True:
            line = self._next_line
            text = self._read(BLOCK_BYTES)
            if not text:
                return
            yield Block(line, self._check_quotes(text, line) if b'"' in text else text)

    def _read(self, size: int) -> bytes:
        """Read that many bytes and the rest of their line, but not beyond last_line."""
        end = self._buffer_line(size)
        text = bytes(self._unread[:end])
        del self._unread[:end]
        is_too_long = end - size > self._longest_line
        if self._next_line == 1:
            text = _BYTE_ORDER_MARKS.sub(b"", text)
        if self._options.last_line is not None:
            wanted = max(0, self._options.last_line + 1 - self._next_line)
            if count_lines(text) >= wanted:
                text, is_too_long = b"".join(text.splitlines(keepends=True)[:wanted]), False
        if is_too_long:
            line = self._next_line + count_lines(text.rstrip(b"\r\n"))
            raise oversized_field(line, self._options.max_field_bytes)
        self._next_line += count_lines(text)
        return text

    def _buffer_line(self, offset: int) -> int:
        """Buffer the line that holds the offset, unless it is too long, and return its end."""
        start = offset
        while True:
            found = _LINE_END.search(self._unread, start)
            size = len(self._unread)
            end = found.end() if found else size
            # A carriage return at the very end may yet be followed by its line feed.
            if end < size or end - offset > self._longest_line:
                return end
            if (chunk := next(self._chunks, None)) is None:
                return end
            self._unread += chunk
            start = found.start() if found else max(start, size)

    def _check_quotes(self, text: bytes, line: int) -> bytes:
        pieces: list[bytes] = []
        start = position = extensions = 0
        while (match := self._well_formed.match(text, position)) and match.end() < len(text):
            quote = field_start = match.end()
            while field_start and text[field_start - 1] in self._padding:
                field_start -= 1
            if field_start and text[field_start - 1] not in self._boundaries:
                position = quote + 1
                continue
            quoted = _QUOTED_FIELD.match(text, quote)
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
                quoted = _QUOTED_FIELD.match(text, quote)
            if quoted is None or not self._field_end.match(text, quoted.end()):
                raise unclosed_quote(line + count_lines(text[:quote]))
            pieces.append(text[start:field_start])
            start, position = quote, quoted.end()
        return b"".join([*pieces, text[start:]])

    def _rest_of_field(self, opened_on: int) -> bytes:
        lines: list[bytes] = []
        size = 0
        while line := self._read(0):
            lines.append(line)
            if b'"' in line.replace(b'""', b""):
                break
            size += len(line) - line.count(b'""')
            if size > self._options.max_field_bytes:
                raise oversized_field(opened_on, self._options.max_field_bytes)
        return b"".join(lines)
