"""The limits and places of one API and dashboard. `serve --help` reads them with no extra."""

from dataclasses import dataclass
from typing import TypedDict

from jobkeel.csv_import.options import CsvOptions
from jobkeel.model import checks


class WebOptions(TypedDict, total=False):
    token: str | None
    read_token: str | None
    uploads: str | None
    max_pending: int
    rate_limit: int
    max_upload: int
    max_columns: int
    max_field_bytes: int


@dataclass(frozen=True, kw_only=True, repr=False)
class WebSettings:
    token: str | None = None
    read_token: str | None = None
    uploads: str | None = None
    max_pending: int = 1000
    rate_limit: int = 60
    max_upload: int = 10 * 2**20
    max_columns: int = CsvOptions().max_columns
    max_field_bytes: int = CsvOptions().max_field_bytes

    def __post_init__(self) -> None:
        for name in ("max_pending", "rate_limit", "max_upload", "max_columns", "max_field_bytes"):
            checks.whole_number(getattr(self, name), name, 1, 2**40)
