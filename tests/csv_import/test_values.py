import pytest

from jobkeel.csv_import.options import CsvError


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        (["0.1", "0.2"], 0.3),
        (["1", "2", "1.5"], 4.5),
        (["9007199254740992", "1"], 9007199254740993),
        (["9223372036854775807", "9223372036854775807"], "18446744073709551614"),
        (["10000000000000000", "0.01"], "10000000000000000.01"),
        (["1e40", "1", "-1e40"], 1),
        (["1e300"], 1e300),
        (["9" * 60, "2"], "1" + "0" * 59 + "1"),
        (["1,5", "2,25"], 3.75),
        (["1,234", "0,5"], 1.734),
        (["1,234", "0.5"], 1234.5),
        (["1.234", "0,5"], 1234.5),
        (["1,234", "1,000,000"], 1001234),
        (["1.234,5", "1\N{NARROW NO-BREAK SPACE}000"], 2234.5),
        (["1'234.5", "12,34,567"], 1235801.5),
        (["1.234", "2.345"], 3.579),
        (["(5)", "5-", "\N{MINUS SIGN}5", "+1", ".5"], -13.5),
        (["12.5%", "5 %"], 0.175),
        (["$1,200.50", "-$3", "($1)"], 1196.5),
        (["1,50 €", "2 €"], 3.5),
        (["\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}"], 1.5),
    ],
)
def test_exact_sum(column, cells, total):
    found = column(*cells)["sum"]
    assert (found, type(found)) == (total, type(total))


@pytest.mark.parametrize(
    "odd",
    [
        *("00501", "-01", "0x10", "1_000", "1,23,4", "1.2.10", "inf", "1e999", "5 kg", "-5-", "."),
        *("2026-01-31", "$1 €"),
    ],
)
def test_one_odd_cell_makes_numbers_text(column, odd):
    assert column("1", "2", odd)["type"] == column(odd, "1", "2")["type"] == "text"


@pytest.mark.parametrize("cells", [("$1", "€2"), ("1,5", "2.5"), ("31/01/2026", "01/31/2026")])
def test_cells_that_contradict_each_other_are_text(column, cells):
    assert column(*cells)["type"] == "text"


@pytest.mark.parametrize("marker", ["NA", "n/a", "NULL", "NaN", "-", "#DIV/0!"])
@pytest.mark.parametrize(
    ("value", "kind", "empty"),
    [("-7", "number", 2), ("2026-01-31", "date", 2), ("Rome", "text", 1), ("NA", "text", 1)],
)
def test_missing_markers_are_empty_except_in_text(column, marker, value, kind, empty):
    found = column(marker, value, "")
    assert (found["type"], found["empty"], found["non_empty"]) == (kind, empty, 3 - empty)


def test_column_without_values(column):
    found = column("", " ")
    assert (found["type"], found["empty"], found["min_length"]) == ("text", 2, None)


def test_lengths_are_code_points_and_cover_cells_that_looked_like_numbers(column):
    found = column("12345", "😀é")
    assert (found["min_length"], found["max_length"]) == (2, 5)


def test_ambiguous_comma(column):
    with pytest.raises(CsvError, match=r"'value' is ambiguous.*'1,234'.*decimal_mark"):
        column("7", "1.000", "1,234")
    assert column("7", "1,234", decimal_mark=".")["sum"] == 1241
    assert column("7", "1,234", decimal_mark=",")["sum"] == 8.234


def test_point_before_three_digits_needs_support_from_the_file(read):
    assert read("a;b\n1.234;0.5\n")["columns"][0]["sum"] == 1.234
    for text in ("a;b\n1.234;5\n", 'a,b\n1.234,"0,5"\n'):
        with pytest.raises(CsvError, match=r"'a' is ambiguous.*decimal_mark"):
            read(text)


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-01-31", "2026/1/31", "31/01/2026", "1/31/2026", "31.01.2026", "31-01-2026"),
        *("31 Jan 2026", "31-JAN-26", "January 31st, 2026", "2026-01-31 00:00:00", "1/31/26"),
    ],
)
def test_date_spellings(column, cell):
    found = column(cell, "2026-03-01")
    assert (found["type"], found["min"], found["max"]) == ("date", "2026-01-31", "2026-03-01")


@pytest.mark.parametrize("odd", ["2026-02-30", "0000-01-01", "2026-01-31 10:30", "3 Foo 2026"])
def test_one_odd_cell_makes_dates_text(column, odd):
    assert column("2026-01-31", odd)["type"] == "text"


def test_ambiguous_dates(column):
    with pytest.raises(CsvError, match=r"'value' .*'01/02/2026'.*date_order to 'dmy' or 'mdy'\."):
        column("01/01/2026", "01/02/2026")
    assert column("01/02/2026", date_order="dmy")["min"] == "2026-02-01"
    assert column("01/02/2026", date_order="mdy")["min"] == "2026-01-02"


def test_two_digit_year_may_come_first(column):
    with pytest.raises(CsvError, match="'dmy' or 'ymd'"):
        column("31/01/26")
    assert column("31/01/26", date_order="ymd")["min"] == "2031-01-26"
    assert column("31/01/99")["min"] == "1999-01-31"


def test_last_row_settles_the_order_for_all(column):
    assert column("01/02/2026", "13/02/2026")["min"] == "2026-02-01"
