"""Reports as spreadsheets save them: titles, totals, accounting formats and code pages."""

import io
import random

import pytest

from jobkeel.csv_import import table
from jobkeel.csv_import.options import CsvError
from jobkeel.csv_import.statistics import summarize

HEADER = "region,item,count,amount"
NORTH = ["North,a,3,10.25", "North,b,14,20.5", "North,c,2,-4.1"]
SOUTH = ["South,a,5,105.3", "South,b,21,7.45"]
SUBTOTALS = [*NORTH, "Kopā,,19,26.65", *SOUTH, "Kopā,,26,112.75"]
GRAND = "Viss,,45,139.4"


def text(*rows, header=HEADER):
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([*NORTH, *SOUTH, ",,45,139.40"], [7]),
        ([*NORTH, *SOUTH, "", "合計,all,45,139.4", ",,,"], [8]),
        ([*NORTH, *SOUTH, "Total,,9,139.41"], [7]),
        ([GRAND, *NORTH, *SOUTH], [2]),
        (SUBTOTALS, [5, 8]),
        ([*SUBTOTALS, GRAND], [5, 8, 9]),
        ([GRAND, *SUBTOTALS], [2, 6, 9]),
        (["North,,19,26.65", *NORTH, "South,,26,112.75", *SOUTH, GRAND], [2, 6, 9]),
    ],
)
def test_totals_are_left_out_and_named(read, rows, lines):
    clean = read(text(*NORTH, *SOUTH))
    assert read(text(*rows)) == clean
    assert read.how["total_lines"] == lines
    assert read(text(*rows), totals="count")["rows"] == 5 + len(lines)


def test_a_totals_label_does_not_turn_dates_into_text(read):
    rows = ["2026-01-01,12.5", "2026-01-02,7.25", "2026-01-03,1"]
    assert read(text(*rows, "Kopā,20.75", header="day,n")) == read(text(*rows, header="day,n"))


def test_groups_of_one_row_and_of_zeros(read):
    rows = ["a,12.5", "a Total,12.5", "b,0", "b Total,0", "c,1", "c,2", "c,3", "c Total,6"]
    result = read(text(*rows, "Total,18.5", header="k,n"))
    assert (result["rows"], result["columns"][1]["sum"]) == (5, 18.5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*NORTH, *SOUTH, "Viss,x,45,139.4"], "Line 7 seems to hold totals.*last_line to 6"),
        ([row.replace(",,", ",x,") for row in SUBTOTALS], "Line 5 .* does line 8.*totals to"),
    ],
)
def test_a_sum_that_looks_like_any_other_row_is_asked_about(read, rows, message):
    with pytest.raises(CsvError, match=message):
        read(text(*rows))
    assert read(text(*rows), totals="skip") == read(text(*NORTH, *SOUTH))


def test_rows_under_a_total_are_asked_about(read):
    with pytest.raises(CsvError, match=r"Line 7 .*last_line to 6"):
        read(text(*NORTH, *SOUTH, GRAND, "Mean,,9,27.88"))


@pytest.mark.parametrize(
    "values",
    [[1, 2, 3], [125, 250, 375], [50, 30, 15, 5], [7] * 9, [2**power for power in range(14)]],
)
def test_series_are_data(read, values):
    assert read(text(*(f"x,{value}" for value in values), header="k,n"))["rows"] == len(values)


@pytest.mark.parametrize("lowest", [0, -900])
@pytest.mark.parametrize("has_subtotals", [False, True])
def test_totals_beyond_the_rows_held_in_memory(monkeypatch, lowest, has_subtotals):
    monkeypatch.setattr("jobkeel.csv_import.blocks.BLOCK_BYTES", 1000)
    monkeypatch.setattr(table, "HELD_BYTES", 1000)
    generator = random.Random(1)
    groups = [[generator.randrange(lowest, 1000) * 101 for _ in range(300)] for _ in range(3)]
    rows, total = [], sum(map(sum, groups))
    for group in groups:
        rows += [f"x,{value}" for value in group] + [f",{sum(group)}"] * has_subtotals
    data = text(*rows, f",{total}", header="k,n").encode()
    result = summarize(lambda: io.BytesIO(data))
    assert (result["rows"], result["columns"][1]["sum"]) == (900, total)
    assert result["read_as"]["total_lines"] == ([302, 603, 904, 905] if has_subtotals else [902])


@pytest.mark.parametrize("title", ["Budget;;", "Budget", ";Budget;", "Budget;;\nin EUR;;\n;;"])
@pytest.mark.parametrize(
    "header", ["Item;Plan;2026", "Item;2025;2026", ";2020;2025", "Item;31.01.2026;28.02.2026"]
)
def test_a_title_above_years_or_dates(read, title, header):
    clean = f"{header}\nA;1,5;2,5\nB;4,5;5,5\n"
    assert read(f"{title}\n{clean}") == read(clean, header_line=1) == read(clean)


@pytest.mark.parametrize(
    "start",
    [
        "Sizes,,,\nItem,36,38,40",
        "Sizes\nItem,0.5,1.5,10%",
        "Report,by Ann,,\nItem,2024,2025,2026",
        "Item,Sales,Sales,Cost\n,2025,2026,2026",
    ],
)
def test_a_header_that_could_be_data_is_asked_about(read, start):
    content = f"{start}\nA,1,2,3\nB,7,5,6\n"
    with pytest.raises(CsvError, match=r"(?i)line 2.*header_line"):
        read(content)
    assert read(content, header_line=2)["rows"] == 2


def test_a_year_above_years_is_data(read):
    with pytest.raises(CsvError, match="Line 1 looks like data"):
        read("Ann,1984\nBob,1990\nEve,2001\n")


@pytest.mark.parametrize(
    "cells",
    [
        (" 1.234,50 € ", " -   € ", "-     34,50 € "),
        (" $   1,234.50 ", " $ -   ", " $   (34.50)"),
        ("€ 1.234,50", "€ -", "€ -34,50"),
        ("1 234,50 zł", "-   zł", "-34,50 zł"),
        ("CHF 1'234.50", "CHF -", "CHF -34.50"),
        ("1.200,-", "0,-", "0,00"),
    ],
)
def test_accounting_formats(column, cells):
    found = column(*cells)
    assert (found["sum"], found["non_empty"]) == (1200, 3)


@pytest.mark.parametrize(
    "error", ["#WERT!", "#NV", "#¡DIV/0!", "#¿NOMBRE?", "#ЗНАЧ!", "#N/D", "#SPILL!", "Err:502"]
)
def test_an_error_in_any_language_is_empty(column, error):
    found = column("5", error, "9")
    assert (found["sum"], found["empty"]) == (14, 1)


@pytest.mark.parametrize("cell", ["#12", "#news", "EUR100"])
def test_what_only_resembles_an_error_or_an_amount_is_text(column, cell):
    assert column("5", cell)["type"] == "text"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Město Plzeň Třebíč Děčín Kroměříž Břeclav"),
        ("cp1251", "Город Москва Казань Челябинск Пермь"),
        ("cp1253", "Πόλη Αθήνα Θεσσαλονίκη Πάτρα Ηράκλειο"),
        ("cp1254", "Şehir İstanbul Diyarbakır Muğla Şanlıurfa Balıkesir satış sipariş"),  # noqa: RUF001
        ("gb18030", "城市 北京市 上海市 深圳市 哈尔滨市"),
        ("cp932", "都市 東京都 大阪府 さいたま市 札幌市"),
        ("cp949", "도시 서울특별시 부산광역시 대전광역시"),
        ("cp950", "城市 臺北市 高雄市 新竹縣 花蓮縣"),
    ],
)
def test_the_code_pages_that_excel_saves_in(read, encoding, words):
    content = "".join(f"{word};x\r\n" for word in words.split())
    assert read(content.encode(encoding)) == read(content)


def test_the_result_says_how_the_file_was_read(read):
    content = 'Title\r\n\r\na;b\r\n1;x\r\n2;"y\r\nz"\r\n;\r\n\r\n'.encode("utf-16")
    result, how = read(content), read.how
    lines = {"header_line": 3, "first_line": 4, "last_line": 6}
    assert how == {"encoding": "utf-16", "delimiter": ";", **lines}
    assert read(content, **how) == result
