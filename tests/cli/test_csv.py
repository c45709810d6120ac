import json
import os
import signal
import sys
from pathlib import Path

import click
import pytest

from jobkeel.cli import main
from jobkeel.csv_import.options import CsvOptions
from tests.support.commands import invoke
from tests.support.project import is_alive
from tests.support.waiting import wait_until

SALES = "price,day,city\n1.5,2026-01-31,Zürich\n2,2026-02-01,\n"
EXPECTED = json.loads("""{"rows": 2, "columns": [
  {"name": "price", "type": "number", "non_empty": 2, "empty": 0,
   "min": 1.5, "max": 2, "sum": 3.5, "mean": 1.75},
  {"name": "day", "type": "date", "non_empty": 2, "empty": 0,
   "min": "2026-01-31", "max": "2026-02-01"},
  {"name": "city", "type": "text", "non_empty": 1, "empty": 1,
   "min_length": 6, "max_length": 6}],
  "read_as": {"encoding": "utf-8", "delimiter": ",",
   "header_line": 1, "first_line": 2, "last_line": 3}}""")


@pytest.fixture(autouse=True)
def _in_a_folder_with_sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES, encoding="utf-8")


def results(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_results_come_in_the_order_of_the_files_and_failures_spare_the_rest():
    Path("long.csv").write_text("n,m\n" + "1,2\n" * 200_000)
    Path("ragged.csv").write_text("a,b\n1,2\n3,4\n5,6,7\n8,9\n")
    Path("json.py").write_text("raise SystemExit('imported from beside the data')")
    files = ["long.csv", "ragged.csv", "sales.csv", "missing.csv", "-"]
    result = invoke("csv", *files, "--json", "--processes", "2", input="x,y\n1,2\n", code=1)
    long, sales, piped = results(result)
    assert (long["rows"], sales, piped["rows"]) == (200_000, EXPECTED, 1)
    ragged, missing = result.stderr.splitlines()
    assert "ragged.csv: " in ragged and "line 4" in ragged.lower()
    assert "missing.csv: " in missing and "No such file" in missing
    assert not Path(".jobkeel").exists()


def test_the_table_shows_exact_figures_and_takes_flags():
    Path("a.csv").write_text("Title\n[red]n\tblank\n10000000000000000,01\t\n1\t\nfooter\n")
    flags = ["--delimiter", "tab", "--decimal-mark", ",", "--header-line", "2", "--last-line", "4"]
    title, _, number, blank, how = invoke("csv", "a.csv", *flags).stdout.splitlines()
    assert title == "a.csv: 2 rows"
    exact = ["1", "10000000000000000.01", "10000000000000001.01"]
    assert number.split()[:6] == ["[red]n", "number", "0", *exact]
    assert blank.split() == ["blank", "text", "2"]
    assert how.endswith("tab, with the header on line 2 and data on lines 3 to 4.")


def test_each_option_is_a_flag_and_a_bad_one_is_wrong_usage():
    flags = {each.name for each in main.get_command(click.Context(main), "csv").params}
    assert set(CsvOptions.__struct_fields__) <= flags
    assert "--first-line must" in invoke("csv", "sales.csv", "--first-line", "0", code=2).stderr


@pytest.mark.backends("sqlite", "postgres")
def test_a_shared_store_keeps_its_own_jobs(app, backend):
    others = [app.registry["noop"].bind(), app.registry["csv-import"].bind("sales.csv")]
    before = [handle.info().record for handle in app.enqueue_many(others, queue="jobkeel-csv")]
    result = invoke("csv", "sales.csv", "missing.csv", "--json", env=backend.environment, code=1)
    assert results(result) == [EXPECTED]
    assert [app.get(job.id).record for job in before] == before
    assert {state: n for state, n in app.counts().items() if n} == {"ready": 2, "succeeded": 1}
    app.pause()
    assert "paused" in invoke("csv", "sales.csv", env=backend.environment, code=1).stderr


@pytest.mark.backends("sqlite")
def test_a_signal_leaves_no_process_and_no_job(project, app):
    Path("slow.csv").write_text("n,m\n" + '"1,234.5",2e3\n' * 300_000)
    command = project.start(sys.executable, "-m", "jobkeel", "csv", *["slow.csv"] * 50)
    wait_until(lambda: app.counts()["running"])
    family = command.children()
    command.send_signal(signal.SIGTERM)
    assert command.wait(60) == 1
    wait_until(lambda: not any(is_alive(each.pid) for each in family))
    assert {job.state for job in app.jobs()} <= {"succeeded"}


@pytest.mark.skipif(
    not os.environ.get("JOBKEEL_TEST_CSV"),
    reason="JOBKEEL_TEST_CSV does not name the folder of public CSV files",
)
@pytest.mark.backends("sqlite", "postgres")
def test_vega_datasets(backend, app, request):
    folder = request.config.invocation_params.dir / os.environ["JOBKEEL_TEST_CSV"] / "vega-datasets"
    expected = json.loads((folder / "expected-stats.json").read_text())
    files = sorted(folder.glob("*.csv"))
    found = results(invoke("csv", *files, "--json", env=backend.environment))
    assert app.counts()["succeeded"] == len(files) > 0
    for file, result in zip(files, found, strict=True):
        assert result["rows"] == expected[file.name]["rows"]
        columns = {column["name"]: column for column in result["columns"]}
        assert list(columns) == list(expected[file.name]["columns"])
        for name, wanted in expected[file.name]["columns"].items():
            assert (columns[name]["type"] == "number") == wanted["numeric"]
            for key in wanted.keys() & {"empty", "min", "max", "sum", "mean"}:
                assert columns[name][key] == pytest.approx(wanted[key], rel=1e-14)
