"""Turns the file's bytes into text."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

import chardet

from jobkeel.csv_import.options import CsvError

CHUNK_BYTES = 128 * 1024
SAMPLE_BYTES = 10 * 1024 * 1024
# Unicode, and the code pages that Excel saves in. Each further one makes chardet misread more.
# With "ascii" among them, a first accent beyond the sample is refused instead of misread.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "gb18030", "cp932", "cp949", "big5"),
)


def detect_encoding(open_file: Callable[[], BinaryIO]) -> str:
    with open_file() as file:
        found = chardet.detect(
            file.read(SAMPLE_BYTES),
            max_bytes=SAMPLE_BYTES,
            include_encodings=ENCODINGS,
            compat_names=False,
            prefer_superset=False,
        )
    if found["encoding"] is None:
        raise CsvError(
            f"The file is not text (it looks like {found['mime_type']}). "
            "Save it as CSV, or set encoding if it is text after all."
        )
    return found["encoding"]


def open_text(file: BinaryIO, encoding: str) -> TextIO:
    """Line ends are left as they are: inside quotes they are part of the value."""
    return io.TextIOWrapper(file, encoding, newline="")


@contextmanager
def explain_undecodable(open_file: Callable[[], BinaryIO], encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise CsvError(
            f"{_undecodable_place(open_file, encoding)} is not valid {encoding}. "
            "Set encoding to the file's encoding, or save the file as UTF-8."
        ) from error


def utf8_chunks(file: BinaryIO, encoding: str) -> Iterator[bytes]:
    """The text as valid UTF-8, cut at any byte."""
    decoder = codecs.getincrementaldecoder(encoding)()
    is_utf8 = codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig")
    while chunk := file.read(CHUNK_BYTES):
        text = decoder.decode(chunk)
        yield chunk if is_utf8 else text.encode()
    yield decoder.decode(b"", final=True).encode()


def _undecodable_place(open_file: Callable[[], BinaryIO], encoding: str) -> str:
    try:
        with io.TextIOWrapper(open_file(), encoding, errors="replace") as text:
            for number, line in enumerate(text, start=1):
                if "\N{REPLACEMENT CHARACTER}" in line:
                    return f"Line {number}"
    except UnicodeError:
        # UTF-16 without its byte-order mark fails whatever the error handler.
        pass
    return "The file"
