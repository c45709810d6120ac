"""Turns the file's bytes into text."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import chardet

from jobkeel.csv_import.options import CsvError

SAMPLE_BYTES = 10 * 1024 * 1024
# With "ascii" among them, a first accent beyond the sample is refused instead of misread.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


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


@contextmanager
def open_text(
    open_file: Callable[[], BinaryIO], encoding: str
) -> Iterator["io.TextIOWrapper[BinaryIO]"]:
    """Line ends are left as they are: inside quotes they are part of the value."""
    try:
        with io.TextIOWrapper(open_file(), encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        raise CsvError(
            f"{_undecodable_place(open_file, encoding)} is not valid {encoding}. "
            "Set encoding to the file's encoding, or save the file as UTF-8."
        ) from error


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
