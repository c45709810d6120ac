import pytest

from jobkeel.csv_import import decoding
from jobkeel.csv_import.options import CsvError

CLEAN = "price,day,city\n1.5,2026-01-31,Málaga\n2,2026-02-01,\n"
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5")

SAVED_AS = {
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=^\r\n" + CLEAN.replace(",", "^"),
    "sep line after a byte-order mark": ("sep=;\n" + SEMICOLONS).encode("utf-8-sig"),
    "utf-8 with a byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "no final line end": CLEAN.rstrip(),
    "title": "Sales\n" + CLEAN,
    "title and empty row": "Sales report\n\n" + CLEAN,
    "title padded by a spreadsheet": "Sales report,,\n,,\n" + CLEAN,
    "title with the delimiter": "Sales, 2026\n" + CLEAN,
    "title with another delimiter": "Sales, north, 2026\n" + SEMICOLONS,
    "title with quotes": '"Best" sales\n' + CLEAN,
    "export details": "".join(f"Key {n},value\n" for n in "abcde") + "\n" + CLEAN,
    "empty rows": f"\n{HEADER}\n\n  \n,,\n{BODY}, ,\n,\n\n",
    "empty row after every row": CLEAN.replace("\n", "\r\r\n"),
    "spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE} "),
    "spaces around quotes": CLEAN.replace("Málaga", ' "Málaga" ').replace("day", ' "day"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2026-01-31", "31/01/2026").replace("2026-02-01", "1/2/2026"),
}


def test_clean_file(read):
    price = {"min": 1.5, "max": 2, "sum": 3.5, "mean": 1.75}
    day = {"min": "2026-01-31", "max": "2026-02-01"}
    city = {"min_length": 6, "max_length": 6}
    assert read(CLEAN) == {
        "rows": 2,
        "columns": [
            {"name": "price", "type": "number", "non_empty": 2, "empty": 0, **price},
            {"name": "day", "type": "date", "non_empty": 2, "empty": 0, **day},
            {"name": "city", "type": "text", "non_empty": 1, "empty": 1, **city},
        ],
    }


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_same_result_as_the_clean_file(read, content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a,,a,a_2,a\n1,2,3,4,5\n", ["a", "column_2", "a_3", "a_2", "a_4"], 1),
        (",a\n0,x\n1,y\n", ["column_1", "a"], 2),
        (",a\nu,x\nv,y\n", ["column_1", "a"], 2),
        ("a,,c\nx,y,z\nu,v,w\n", ["a", "column_2", "c"], 2),
        ("Title\n\n,a,b\n0,1,2\n", ["column_1", "a", "b"], 1),
        ("Our people\nname,city\nAnn,Rome\nBob,Oslo\n", ["name", "city"], 2),
        ("Output\ncountry,2024,2025\nPeru,1,2\n", ["country", "2024", "2025"], 1),
        ("Price, net;Count\n1,5;2\n2,5;3\n", ["Price, net", "Count"], 2),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", ["id", "tags"], 2),
        ("note\nplain\nsimple\nthis; that\n", ["note"], 3),
        ("price\n1,5\n2,25\n", ["price"], 2),
        ('a, b\n1, "x, y"\n', ["a", "b"], 1),
        ('size,n\n5" pipe,1\n2 " nail,2\n', ["size", "n"], 2),
        ('"first\nname",n\nAnn,1\n', ["first\nname", "n"], 1),
        ("company,n\nShell,1\nBP,2\nTotal,7\n", ["company", "n"], 3),
        ("a,b\n", ["a", "b"], 0),
        ("a,b\nNA,NA\n", ["a", "b"], 1),
    ],
)
def test_finds_the_table(read, text, names, rows):
    result = read(text)
    assert ([column["name"] for column in result["columns"]], result["rows"]) == (names, rows)


@pytest.mark.parametrize(
    ("text", "message", "cure", "rows"),
    [
        ("a,b;c\nx,y;z\n", "',' or by ';'. Set delimiter", {"delimiter": ";"}, 1),
        ("Ann,30\nBob,25\n", "Line 1 looks like data.*header_line to 0", {"header_line": 0}, 2),
        ("name,1,2\nAnn,3,4\n", "Line 1 looks like data", {"header_line": 1}, 1),
        ("Who,Size,\nname,w,h\nAnn,1,2\n", "line 1, or line 2.*header_line", {"header_line": 2}, 1),
        ("name,,\nAnn,1,2\nBob,3,4\n", "line 1, or line 2", {"header_line": 1}, 2),
        ("tags\na;b\nc;d\n", "line 1, or line 2", {"header_line": 1}, 2),
        ("Title\n\nprice\n1\n2\n", "line 1, or line 3", {"header_line": 3}, 2),
        ("a,b\n1,2\n\nx,y,z\n1,2,3\n4,5,6\n", "line 1, or line 4", {"last_line": 2}, 1),
        ("w,h\nkg,-\n1,2\n3,4\n5,6\n", "Line 2 looks like units.*to 3", {"first_line": 3}, 3),
        ("n,w\n,kg\na,2\nb,4\nc,6\n", "Line 2 looks like units", {"first_line": 2}, 4),
        ("n,w\na,1\nb,2\nTotal,3\n\n", "Line 4 .* totals.*last_line to 3", {"last_line": 3}, 2),
        ("n,w\na,1\nb,2\nTotal,3\n", "or to 4 to count it", {"last_line": 4}, 3),
        ('n,w\na,1\nb,2\n"Source: us\n', "Line 4 opens a quote", {"last_line": 3}, 2),
    ],
)
def test_doubt_names_the_option_that_settles_it(read, text, message, cure, rows):
    with pytest.raises(CsvError, match=message):
        read(text)
    assert read(text, **cure)["rows"] == rows


def test_named_encoding(read):
    assert read("жизнь\n".encode("cp1251"), encoding="cp1251") == read("жизнь\n")


def test_named_encoding_with_a_byte_order_mark(read):
    assert read(CLEAN.encode("utf-8-sig"), encoding="utf-8") == read(CLEAN)


def test_byte_order_mark_inside_the_file_is_text(read):
    assert read("a\n\ufeffzz\n")["columns"][0]["max_length"] == 3


def test_accent_far_into_the_file(read):
    text = "name\n" + ("x" * 999 + "\n") * 500 + "né\n"
    for encoding in ("utf-8", "cp1252"):
        assert read(text.encode(encoding))["columns"][0]["min_length"] == 2


def test_accent_beyond_the_sample_is_refused(read, monkeypatch):
    monkeypatch.setattr(decoding, "SAMPLE_BYTES", 8)
    with pytest.raises(CsvError, match=r"Line 4 is not valid ascii\. Set encoding"):
        read("a,b\n1,2\n3,4\n5,é\n")


def test_lines_inside_a_long_field_are_not_taken_for_the_header(read):
    field = "intro\n\nx,y,z\n" + ("1,2," + "3" * 900 + "\n") * 400
    result = read(f'id,text\n1,"{field}"\n2,b\n')
    assert (result["rows"], result["columns"][1]["max_length"]) == (2, len(field) - 1)
