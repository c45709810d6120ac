"""Every release must open and finish what format 2 stored."""

import sqlite3
from contextlib import closing

import pytest

from tests.backup.format_1.jobs import KEY
from tests.backup.format_2.make import HERE, MODULE
from tests.support.backends import STORES
from tests.support.commands import Commands

RUNS = ["a+bc", "child 2", "large", "single 2", "single 3", "step 2", "tick"]


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", KEY)


def finish(project, app):
    assert app.get("flow").waiting_for == "its child jobs"
    assert [info.override for info in app.limits() if info.key == "other"] == [3]
    app.signal("flow", "late", "sent after")
    project.worker()
    result = app.handle("flow").result(30)
    assert result == [5000, 1, ["CHILD 1", "CHILD 2"], "sent before", "sent after"]
    ran = {mark["label"]: mark for mark in project.wait_for_marks("ran", len(RUNS))}
    assert sorted(ran) == RUNS and ran["single 2"]["time"] < ran["single 3"]["time"]
    assert (ran["large"]["size"], ran["large"]["tenant"], ran["tick"]["tenant"]) == (10_000, 7, 7)
    assert app.handle("item").result(30) == 1


@pytest.mark.backends(*STORES)
def test_a_backup(project):
    jobs = project.load(MODULE)
    Commands(project)("restore", HERE / "backup.jsonl.gz")
    finish(project, jobs.app)


@pytest.mark.backends("sqlite")
def test_sqlite_tables(project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((HERE / "sqlite.sql").read_text())
    project.environment |= {"JOBKEEL_URL": f"sqlite:///{tmp_path}/old.db"}
    project.environment |= {"JOBKEEL_PREFIX": "jobkeel"}
    finish(project, project.load(MODULE).app)
