"""The csv-import job. Every App declares it, so the rest is loaded only when it runs."""

from functools import partial
from typing import Any

from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.errors import Fail
from jobkeel.runtime.context import current

UNREACHABLE = (
    "This worker cannot find the uploaded file. Set JOBKEEL_UPLOADS for the web server to a "
    "folder or a URL that every worker reaches."
)


def csv_import(
    source: str,
    options: CsvOptions = CsvOptions(),  # noqa: B008
    uploaded: bool = False,
) -> dict[str, Any]:
    """Statistics for each column of the file at `source`, a path or an fsspec URL.

    For an uploaded file, `source` is only the name to show: the store knows where the file is.
    """
    from jobkeel.csv_import import uploads
    from jobkeel.csv_import.statistics import summarize

    job = current()
    url = uploads.location(job.app.connection(job.connection), job.id) if uploaded else source
    if url is None:
        raise Fail(UNREACHABLE)
    try:
        return summarize(partial(uploads.open_file, url), options, job.progress)
    except CsvError as error:
        raise Fail(str(error)) from None
    except (FileNotFoundError, IsADirectoryError) as error:
        raise Fail(UNREACHABLE if uploaded else str(error)) from None
