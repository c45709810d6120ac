"""The backup file: gzipped JSON lines.

A header comes first. Then, for each connection, a section, its cells, the files that they point
to, and its jobs in order of arrival. An end comes last. gzip's checksum and length show damage.
"""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, cast

from msgspec import DecodeError, Raw, Struct, json

from jobkeel.errors import JobkeelError
from jobkeel.model.records import Record, decode_stored, encode_record
from jobkeel.stores.protocol import FORMAT

LONGEST_HEADER = 10_000


class BackupError(JobkeelError):
    """A backup cannot be written, read or restored."""


class Header(Struct, tag="jobkeel backup", tag_field="is"):
    format: int
    id: str
    created: float


class Section(Struct, tag="connection", tag_field="is"):
    name: str


class Value(Struct, tag="cell", tag_field="is"):
    key: str
    value: Raw
    due: float | None


class FilePiece(Struct, tag="file", tag_field="is"):
    key: str  # of the cell that the file belongs to
    data: bytes


class End(Struct, tag="end", tag_field="is"):
    entries: int


Entry = Section | Value | FilePiece | Record
_decode: Callable[[bytes], Entry | End] = partial(decode_stored, kind=cast(Any, Entry | End))


def write(file: IO[bytes], header: Header, entries: Iterable[Entry]) -> None:
    count, encode = 0, json.Encoder().encode
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as lines:
        lines.write(encode(header) + b"\n")
        for entry in entries:
            # In JSON a line end is only ever spacing, which raw arguments may have.
            line = encode_record(entry) if isinstance(entry, Record) else encode(entry)
            lines.write(line.replace(b"\n", b" ") + b"\n")
            count += 1
        lines.write(encode(End(count)) + b"\n")


class Archive:
    """An open backup. Each pass over it starts from the top, and fails unless it is whole."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        try:
            first = gzip.GzipFile(fileobj=file, mode="rb").readline(LONGEST_HEADER)
            self.header = json.decode(first, type=Header)
        except (OSError, EOFError, zlib.error, ValueError):
            raise BackupError(f"{name} is not a jobkeel backup, or is cut short.") from None
        if self.header.format > FORMAT:
            raise BackupError(
                f"{name} has format {self.header.format}, and this jobkeel knows only up to "
                f"{FORMAT}. Upgrade jobkeel."
            )

    def __iter__(self) -> Iterator[tuple[str, Value | FilePiece | Record]]:
        """Each cell, piece of a file and job, with the name of its connection."""
        try:
            self._file.seek(0)
            lines = gzip.GzipFile(fileobj=self._file, mode="rb")
            lines.readline()
            connection = None
            for count, entry in enumerate(map(_decode, lines)):
                if isinstance(entry, End) and entry.entries == count and not lines.read(1):
                    return
                if isinstance(entry, Section):
                    connection = entry.name
                elif isinstance(entry, End) or connection is None:
                    break
                else:
                    yield connection, entry
            cause = "its entries do not add up"
        except (OSError, EOFError, zlib.error, DecodeError, UnicodeError) as error:
            cause = str(error)
        raise BackupError(f"{self._name} is cut short or damaged ({cause}). Use another copy.")
