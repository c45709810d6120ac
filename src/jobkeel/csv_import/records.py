"""Splits text into records that know their physical line.

Too slow for a whole file: it serves to study the first lines and to locate a fault.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_QUOTED_FIELD = re.compile(QUOTED)
_LONE_RETURN = re.compile(rb"\r(?!\n)")


@dataclass(frozen=True)
class Record:
    line: int
    next_line: int
    cells: list[str]
    after_blank: bool
    has_open_quote: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def padding(delimiter: str) -> str:
    """The characters that may stand between a delimiter and a quote."""
    return " \t".replace(delimiter, "")


def count_lines(data: bytes) -> int:
    line_feeds = data.count(b"\n")
    return line_feeds + len(_LONE_RETURN.findall(data)) if b"\r" in data else line_feeds


def split_records(text: str, delimiter: str, line: int) -> Iterator[Record]:
    """Yield the records that hold a value, with their cells trimmed.

    A quote that never closes ends the records: what follows it may be the inside of a field.
    """
    separator, pad = re.escape(delimiter), f"[{padding(delimiter)}]*+"
    field = re.compile(rf"(?:{pad}({QUOTED}){pad}|([^{separator}\r\n]*+))({separator}|\r\n?|\n|\Z)")
    cells: list[str] = []
    start = 0
    after_blank = has_open_quote = False
    for match in field.finditer(text):
        quoted, bare, end = match.groups("")
        cells.append((quoted[1:-1].replace('""', '"') or bare).strip())
        if bare.lstrip(" \t").startswith('"'):
            has_open_quote = True
            if not _QUOTED_FIELD.match(text, match.start(2) + bare.index('"')):
                yield Record(line, line + 1, cells, after_blank, has_open_quote)
                return
        if end == delimiter:
            continue
        next_line = line + count_lines(text[start : match.start(3)].encode()) + 1
        if any(cells):
            yield Record(line, next_line, cells, after_blank, has_open_quote)
        after_blank = not any(cells)
        cells, start, line, has_open_quote = [], match.end(), next_line, False
