import io
import zipfile

import msgspec
import pytest

from jobkeel.csv_import.options import CsvError, CsvOptions


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3\n", "Line 3 has 1 field, but line 1 has 2"),
        ("a,b\n1,2\n3,4,5", "Line 3 has 3 fields"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "Line 2 has 3 fields"),
        ("a,b\nx,y,z\nu,v,w\n", "Line 2 has 3 fields"),
        ("a,b,c\n1,2\n3,4\n5,6\n", "Line 2 has 2 fields"),
        ("a;b\n1;2\n3;4;5\n", "Line 3 has 3 fields"),
        ("a,b\n1,x;y\n2,x;y,9\n3,x;y\n", "Line 3 has 3 fields"),
        ("name\nAnn\nBob\nDoe, Jo\n", "Line 4 has 2 fields"),
        ('sep=,\nOur title\n\na,b\n1,"x\n\ny"\n\n2\n', "Line 9 has 1 field, but line 4 has 2"),
        ('a,b\n1,x\n2,"open\n3,y\n', "Line 3 opens a quote"),
        ('a,b\n1,"open\n2,"y"\n3,z\n', "Line 2 opens a quote"),
        ('a,b\n1, "open\n2,y\n', "Line 2 opens a quote"),
        ('a,b\n1,"x"y\n', "Line 2 opens a quote"),
        ('a,"b\n1,2\n', "Line 1 opens a quote"),
        ("", "The file is empty"),
        ("\n , \n", "The file is empty"),
    ],
)
def test_fault_names_the_physical_line(read, text, message, line_end):
    with pytest.raises(CsvError, match=message):
        read(text.replace("\n", line_end))


def test_fault_in_an_earlier_block_is_told_first(read):
    with pytest.raises(CsvError, match="Line 3 has 1 field"):
        read("a,b\n1,2\n3\n" + ("4," + "x" * 999 + "\n") * 1100 + '5,"open\n')


@pytest.mark.parametrize("ending", [b"\xe9x\n", b"\xe6\x9d"])
def test_wrong_encoding_far_into_the_file(read, ending):
    with pytest.raises(CsvError, match="Line 502 is not valid utf-8"):
        read(b"a\n" + (b"x" * 999 + b"\n") * 500 + ending, encoding="utf-8")


def test_row_of_endless_quoted_line_breaks(read):
    with pytest.raises(CsvError, match="more than 2 fields"):
        read("a,b\n" + '"\n",' * 1_000_000)


def test_column_limit(read):
    names = [f"c{number}" for number in range(1001)]
    assert len(read(",".join(names[:1000]))["columns"]) == 1000
    with pytest.raises(CsvError, match=r"1,001 columns.*max_columns"):
        read(",".join(names))


def test_field_limit_counts_bytes(read):
    field = "é" * 2**19
    assert read(f"a,b\n1,x\n2,{field}\n")["columns"][1]["max_length"] == 2**19
    with pytest.raises(CsvError, match=r"Line 3 .* 1,048,576 bytes.*max_field_bytes"):
        read(f"a,b\n1,x\n2,{field}x\n")


@pytest.mark.parametrize("field", ["x" * 5_000_000, '"' + ("x" * 999 + "\n") * 5000], ids="ab")
def test_endless_field(read, field):
    with pytest.raises(CsvError, match=r"Line 3 .*max_field_bytes"):
        read(f"a,b\n1,x\n2,{field}", max_field_bytes=10_000)


def test_spreadsheet_workbook(read):
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(CsvError, match=r"not text.*Save it as CSV"):
        read(workbook.getvalue())


def test_wrong_encoding(read):
    with pytest.raises(CsvError, match="Line 3 is not valid utf-8"):
        read(b"a\nx\n\xe9x\n", encoding="utf-8")


@pytest.mark.parametrize("line", [2, 9])
def test_header_line_without_a_header(read, line):
    with pytest.raises(CsvError, match=f"Line {line} is empty or beyond the end"):
        read("a\n\nb\n", header_line=line)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"delimiter": '"'},
        {"encoding": "no-such"},
        {"encoding": "zlib"},
        {"decimal_mark": ";"},
        {"date_order": "ydm"},
        {"header_line": -1},
        {"first_line": 2, "header_line": 2},
        {"last_line": 1, "header_line": 2},
        {"max_columns": 0},
    ],
)
def test_bad_option(options):
    name = next(iter(options))
    with pytest.raises(CsvError, match=f"{name} must be"):
        CsvOptions(**options)
    with pytest.raises(msgspec.ValidationError, match=name):
        msgspec.convert(options, CsvOptions)
