"""Checks against csv-spectrum, the W3C CSVW tests and vega-datasets. See CONTRIBUTING.md."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("JOBKEEL_TEST_CSV", ""))

pytestmark = pytest.mark.skipif(
    not os.environ.get("JOBKEEL_TEST_CSV"),
    reason="JOBKEEL_TEST_CSV does not name the folder of public CSV files",
)


def load(path):
    return json.loads((FOLDER / path).read_text(encoding="utf-8"))


def assert_describes(result, rows):
    assert result["rows"] == len(rows)
    assert {column["name"] for column in result["columns"]} == {key for row in rows for key in row}
    for column in result["columns"]:
        cells = [str(row[column["name"]]) for row in rows if row.get(column["name"], "") != ""]
        assert (column["non_empty"], column["empty"]) == (len(cells), len(rows) - len(cells))
        if column["name"] == "Inventory Date":
            assert (column["min"], column["max"]) == ("2010-06-02", "2010-10-18")
        elif all(cell.replace(".", "").isdigit() and cell[0] != "0" for cell in cells):
            numbers = list(map(float, cells))
            assert (column["min"], column["max"]) == (min(numbers), max(numbers))
            assert column["sum"] == pytest.approx(sum(numbers), rel=1e-14)
        else:
            lengths = list(map(len, cells))
            assert (column["min_length"], column["max_length"]) == (min(lengths), max(lengths))


@pytest.mark.parametrize(
    "name",
    [
        *("comma_in_quotes", "empty", "empty_crlf", "escaped_quotes", "json", "newlines"),
        *("newlines_crlf", "quotes_and_newlines", "simple", "simple_crlf", "utf8"),
    ],
)
def test_csv_spectrum(read, name):
    result = read((FOLDER / f"csv-spectrum/{name}.csv").read_bytes())
    assert_describes(result, load(f"csv-spectrum/{name}.json"))


@pytest.mark.parametrize("number", [1, 5, 6, 7, 8, 9, 10, 168, 170])
def test_w3c(read, number):
    stem = f"w3c-csvw/test{number:03}"
    rows = [row["describes"][0] for row in load(f"{stem}.json")["tables"][0]["row"]]
    rows = [{key.replace("%20", " "): value for key, value in row.items()} for row in rows]
    assert_describes(read((FOLDER / f"{stem}.csv").read_bytes()), rows)


def test_w3c_countries(read):
    result = read((FOLDER / "w3c-csvw/countries.csv").read_bytes())
    assert_describes(result, load("w3c-csvw/test029.json"))


@pytest.mark.parametrize("name", ["airports", "global-temp", "iowa-electricity", "seattle-weather"])
def test_vega(read, name):
    expected = load("vega-datasets/expected-stats.json")[f"{name}.csv"]
    result = read((FOLDER / f"vega-datasets/{name}.csv").read_bytes())
    assert result["rows"] == expected["rows"]
    assert [column["name"] for column in result["columns"]] == list(expected["columns"])
    for column, wanted in zip(result["columns"], expected["columns"].values(), strict=True):
        assert column["empty"] == wanted["empty"]
        assert (column["type"] == "number") == wanted["numeric"]
        if wanted["numeric"]:
            for key in ("min", "max", "sum"):
                assert column[key] == wanted[key]
            assert column["mean"] == pytest.approx(wanted["mean"], rel=1e-14)
