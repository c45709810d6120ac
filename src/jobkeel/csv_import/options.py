"""What a caller can say about a CSV file, and the errors for a file that cannot be read."""

from typing import Literal

import msgspec

from jobkeel.errors import JobkeelError

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
TotalsRule = Literal["skip", "count"]


class CsvError(JobkeelError):
    """The file cannot be read as it is, so another try would fail the same way."""


# A ValueError too, so that msgspec reports it as a validation error while decoding.
class CsvOptionError(CsvError, ValueError):
    """An option has a value that no file could be read with."""


# Without its defaults, a job's arguments also suit a worker that does not know a newer option.
class CsvOptions(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """None means: work it out from the file. Lines are physical lines, counted from 1."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    header_line: int | None = None
    first_line: int | None = None
    last_line: int | None = None
    totals: TotalsRule | None = None
    max_columns: int = 1000
    max_field_bytes: int = 1024 * 1024

    def __post_init__(self) -> None:
        if self.delimiter is not None and not is_delimiter(self.delimiter):
            raise self._invalid("delimiter", "a tab, a space or one ASCII punctuation mark")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise self._invalid("encoding", "the name of a text encoding, such as 'cp1252'")
        if self.decimal_mark not in (None, ".", ","):
            raise self._invalid("decimal_mark", "'.' or ','")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise self._invalid("date_order", "'dmy', 'mdy' or 'ymd'")
        if self.totals not in (None, "skip", "count"):
            raise self._invalid("totals", "'skip' or 'count'")
        header_line = self.header_line or 0
        for name, least in (
            ("header_line", 0),
            ("first_line", header_line + 1),
            ("last_line", self.first_line or header_line or 1),
            ("max_columns", 1),
            ("max_field_bytes", 1),
        ):
            value = getattr(self, name)
            if value is not None and value < least:
                raise self._invalid(name, f"at least {least}")

    def _invalid(self, name: str, expected: str) -> CsvOptionError:
        return CsvOptionError(f"{name} must be {expected}, got {getattr(self, name)!r}")


def is_delimiter(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in '"\r\n\0'


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
