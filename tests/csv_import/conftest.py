import io

import pytest

from jobkeel.csv_import import blocks
from jobkeel.csv_import.options import CsvOptions
from jobkeel.csv_import.statistics import summarize


@pytest.fixture(params=[blocks.BLOCK_BYTES, 1], ids=["one-block", "block-per-row"])
def read(request, monkeypatch):
    """Summarizes text or bytes. Where the blocks are cut must never change the outcome.

    `read_as` differs between files with the same statistics, so it is set aside as `read.how`.
    """
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)

    def read(content, **options):
        data = content.encode() if isinstance(content, str) else content
        result = summarize(lambda: io.BytesIO(data), CsvOptions(**options))
        read.how = result.pop("read_as")
        return result

    return read


@pytest.fixture
def column(read):
    """The statistics of one column with these cells."""

    def column(*cells, **options):
        text = "id,value\n" + "".join(f'x,"{cell}"\n' for cell in cells)
        return read(text, header_line=1, first_line=2, **options)["columns"][1]

    return column
