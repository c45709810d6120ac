import csv
import io
import subprocess
import sys
import threading
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import pyarrow
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobkeel.csv_import import blocks, decoding
from jobkeel.csv_import.cells import Cells
from jobkeel.csv_import.numbers import parse_number, read_numbers
from jobkeel.csv_import.options import CsvError, CsvOptions
from jobkeel.csv_import.statistics import summarize

untimed = settings(deadline=None, database=None)


def summarize_in_blocks(text, block_bytes, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        patch.setattr(decoding, "CHUNK_BYTES", block_bytes)
        return summarize(lambda: io.BytesIO(text.encode()), CsvOptions(encoding="utf-8", **options))


@untimed
@given(
    rows=st.lists(st.tuples(*[st.text('xé ,;"\r\n', max_size=6)] * 2), max_size=8),
    delimiter=st.sampled_from(",;\t"),
    block_bytes=st.integers(1, 60),
)
def test_reads_what_the_standard_library_writes(rows, delimiter, block_bytes):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b"), *rows])
    result = summarize_in_blocks(text.getvalue(), block_bytes, delimiter=delimiter, header_line=1)
    assert result["rows"] == sum(any(cell.strip() for cell in row) for row in rows)
    for position, column in enumerate(result["columns"]):
        lengths = [len(row[position].strip()) for row in rows if row[position].strip()]
        assert column["non_empty"] == len(lengths)
        assert column["min_length"] == min(lengths, default=None)
        assert column["max_length"] == max(lengths, default=None)


@untimed
@given(st.text('a1-./ ,;\t"\r\n\ufeff', max_size=40))
@example('1\r;\r" "')
@example('1\r;\r"\n"')
def test_any_text_gives_one_result_or_a_csv_error_wherever_blocks_end(text):
    def outcome(block_bytes):
        try:
            return summarize_in_blocks(text, block_bytes)
        except CsvError:
            return None

    assert outcome(1) == outcome(1000)


@untimed
@given(st.lists(st.from_regex(r"-?[0-9]{0,20}[.-]?[0-9]{0,20}", fullmatch=True), min_size=1))
def test_arrow_and_python_agree_on_numbers(texts):
    expected = [parse_number(text, ".") for text in texts]
    found = read_numbers(Cells(pyarrow.array(texts)), ".")
    if None in expected:
        assert found is None
    else:
        minus_first = ("-" + text[:-1] if text.endswith("-") else text for text in texts)
        assert Fraction(found.total) == sum(Fraction(Decimal(text)) for text in minus_first)
        assert (found.least, found.greatest) == (min(expected), max(expected))


def test_progress_rises_to_one():
    data = b"a,b\n" + b"1,xyz\n" * 700_000
    seen = []
    assert summarize(lambda: io.BytesIO(data), progress=seen.append)["rows"] == 700_000
    assert seen == sorted(set(seen))
    assert 0 < seen[0] < 0.5
    assert seen[-1] == 1


def test_files_are_closed_after_a_fault():
    opened = []

    def open_file():
        opened.append(io.BytesIO(b"a,b\n1,2\n3\n"))
        return opened[-1]

    with pytest.raises(CsvError):
        summarize(open_file)
    assert {file.closed for file in opened} == {True}


def test_interruption_closes_the_file_and_ends_the_parsing_thread():
    opened = []

    def open_file():
        opened.append(io.BytesIO(b"a,b\n" + b"1,xyz\n" * 2_000_000))
        return opened[-1]

    def interrupt(_):
        started.extend(set(threading.enumerate()) - before)
        raise KeyboardInterrupt

    before, started = set(threading.enumerate()), []
    with pytest.raises(KeyboardInterrupt):
        summarize(open_file, progress=interrupt)
    assert {file.closed for file in opened} == {True}
    [thread] = started
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_chunks_may_end_inside_a_character_or_a_line_end(read, monkeypatch, encoding):
    text = 'a,b\r\n1,東京\r\n2,"大\r\n阪"\r\n'
    expected = read(text)
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 1)
    assert read(text.encode(encoding), encoding=encoding) == expected
    with pytest.raises(CsvError, match="Line 5 has 1 field"):
        read(f"{text}3\r\n".encode(encoding), encoding=encoding)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "SAMPLE_BYTES", 2**16)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**16)

    def peak(rows):
        path = tmp_path / "rows.csv"
        path.write_text("a,b\n" + '1.5,"some, text"\n' * rows)
        held_by_arrow = []
        tracemalloc.start()
        try:
            summarize(
                lambda: path.open("rb"),
                progress=lambda _: held_by_arrow.append(pyarrow.total_allocated_bytes()),
            )
            return tracemalloc.get_traced_memory()[1] + max(held_by_arrow)
        finally:
            tracemalloc.stop()

    peak(100)
    assert peak(500_000) < 1.5 * peak(50_000)


def test_options_do_not_import_the_engine():
    script = (
        "import sys, jobkeel.csv_import.options; print({'pyarrow', 'chardet'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
