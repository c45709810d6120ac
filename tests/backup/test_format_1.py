"""Every release must open and finish what format 1 stored."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobkeel.model.records import UNFINISHED
from tests.backup.format_1.jobs import KEY, MODULE
from tests.support.commands import Commands
from tests.support.waiting import wait_until

FOLDER = Path(__file__).with_name("format_1")
STORED = {"waiting": 1, "scheduled": 2, "succeeded": 4, "failed": 2, "cancelled": 1, "skipped": 2}
RUNS = {
    *("retrying", "scheduled", "ready", "urgent", "unique", "classified", "tick", "failed"),
    *("step 2", "step 3", "broken step", "later step", "member 3", "member 4", "then"),
    *("running", "parked 1", "parked 2"),
}


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", KEY)


def finish(project, jobs):
    app = jobs.app
    assert app.get("succeeded").result == "SUCCEEDED"
    assert app.get("succeeded").created.isoformat() == "2019-01-01T00:00:00+00:00"
    assert [job.id for job in app.jobs(tag="old")] == ["succeeded"]
    assert app.get("failed").attempts[0].error == "ValueError: boom"
    assert app.get_batch("batch").progress == 0.5
    again = jobs.monthly.enqueue(6)
    assert (again.duplicate, again.id) == (True, "unique")
    assert app.retry_all() == 2

    project.worker()
    project.wait_for_marks("ran", len(RUNS))
    wait_until(lambda: not app.jobs(state=UNFINISHED))
    ran = {mark["label"]: mark for mark in project.marks("ran")}
    order = [mark["label"] for mark in project.marks("ran")]
    assert sorted(order) == sorted(RUNS)
    assert order.index("urgent") < order.index("member 3") < order.index("ready")
    assert order.index("running") < order.index("parked 1") < order.index("parked 2")
    assert (ran["step 2"]["previous"], ran["step 3"]["previous"]) == ("STEP 1", "STEP 2")
    assert app.get_batch("batch").succeeded == 4
    assert app.get("encrypted").result == "classified"
    assert app.counts()["failed"] == 0
    assert not jobs.monthly.enqueue(6).duplicate


def test_a_backup(project):
    jobs = project.load(MODULE)
    Commands(project)("restore", FOLDER / "backup.jsonl.gz")
    assert jobs.app.counts() == {**STORED, "ready": 10, "running": 0}
    assert jobs.app.get("running").attempts == []
    finish(project, jobs)


@pytest.mark.backends("sqlite")
def test_sqlite_tables(project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((FOLDER / "sqlite.sql").read_text())
    project.environment |= {"JOBKEEL_URL": f"sqlite:///{tmp_path}/old.db"}
    project.environment |= {"JOBKEEL_PREFIX": "jobkeel"}
    jobs = project.load(MODULE)
    assert jobs.app.counts() == {**STORED, "ready": 9, "running": 1}
    finish(project, jobs)
