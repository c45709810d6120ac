"""The csv-import job. Importing this module loads no CSV library."""

from typing import Any, BinaryIO

from jobkeel.app.context import current
from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.errors import Fail


def csv_import(source: str, options: CsvOptions = CsvOptions()) -> dict[str, Any]:  # noqa: B008
    """Statistics for each column of the file at `source`, a path or an fsspec URL."""
    from fsspec.core import url_to_fs

    from jobkeel.csv_import.statistics import summarize

    def open_file() -> BinaryIO:
        if "://" not in source:
            return open(source, "rb")  # noqa: PTH123
        filesystem, path = url_to_fs(source)
        file: BinaryIO = filesystem.open(path, "rb")
        return file

    try:
        return summarize(open_file, options, current().progress)
    except (CsvError, FileNotFoundError, IsADirectoryError) as error:
        raise Fail(str(error)) from None
