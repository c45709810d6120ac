import sqlite3
import stat
import time
from pathlib import Path

import pytest

from jobkeel.errors import StoreError, StoreFull, StoreUnavailable
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Changes, Query
from jobkeel.model.records import State
from jobkeel.policy.workers import WORKER, WorkerRecord
from jobkeel.stores.sql import sqlite_lock
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.stores import add, claim, finishing, job
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
store = stores.store


def test_the_file_is_private_and_synced(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/new/folder/jobs.db", "jobkeel")
    add(store, job())
    files = list((tmp_path / "new" / "folder").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    with store.database.writing() as session:
        assert session.query("PRAGMA journal_mode") == [("wal",)]
        assert session.query("PRAGMA synchronous") == [(2,)]


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/jobs.db", "folder"])
def test_a_path_that_is_no_database_is_named_and_left_alone(tmp_path, path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(StoreError, match=f"{path} cannot be used"):
        open_store(f"sqlite:///{tmp_path}/{path}", "jobkeel").now()
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 100


def test_a_full_file_refuses_a_whole_commit(store):
    add(store, job())
    with store.database.writing() as session:
        session.query("PRAGMA max_page_count = 50")
    with pytest.raises(StoreFull, match="Free some disk space"):
        add(store, job(), job(args=b"1" * 500_000))
    assert store.counts() == {("default", State.READY): 1}
    store.commit(finishing(claim(store, 1)))


def test_statements_keep_to_the_stock_limit_on_parameters(store):
    for opened in (store.database.reading(), store.database.writing()):
        with opened as session:
            session.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)
    store.commit(finishing(add(store, *(job() for _ in range(17_000)))))
    store.commit(Changes(deleted=store.search(Query(limit=20_000))))
    assert store.counts() == {}


def test_a_lock_that_stays_taken_is_named_and_ends_with_its_holder(project, store, monkeypatch):
    monkeypatch.setattr(sqlite_lock, "DEADLINE", 0.2)
    project.load("stores/apps/one_file")
    holder = project.call("lock")
    project.wait_for_marks("locked")
    assert store.counts() == {}
    with pytest.raises(StoreUnavailable, match="Another writer has held"):
        add(store, job())
    holder.crash()
    add(store, job())


def test_many_processes_start_on_a_new_file_and_outlast_a_long_lock(backend, project):
    for file in project.folder.glob(Path(backend.url).name + "*"):
        file.unlink()
    jobs = project.load("stores/apps/one_file")
    producers = [project.call("produce") for _ in range(4)]
    workers = [project.worker() for _ in range(3)]
    wait_until(lambda: jobs.app.counts()["succeeded"] == 160, timeout=90)
    assert [producer.wait() for producer in producers] == [0] * 4

    handles = [jobs.held.enqueue("jobs") for _ in workers]
    project.wait_for_marks("start", 3)
    project.call("lock")
    project.wait_for_marks("locked")
    time.sleep(2 * jobs.app.lease)  # the fault itself
    project.release("lock")
    released = time.time()
    wait_until(lambda: sum(w.renewed > released + jobs.app.lease for w in records(jobs.app)) == 3)
    project.release("jobs")
    assert [handle.result(30) for handle in handles] == [None] * 3
    assert [len(handle.info().attempts) for handle in handles] == [1] * 3
    assert [worker.poll() for worker in workers] == [None] * 3


def records(app):
    cells = app.connection().store.scan_cells(WORKER, 10)
    return [cell_value(cell, WorkerRecord) for cell in cells]


def test_a_listener_hears_a_hint_from_its_own_process_but_not_its_commits(store):
    listener = store.listen()
    add(store, job())
    assert not listener.wait(0.05)
    store.notify()
    assert listener.wait(30)


def test_a_listener_does_not_wait_for_a_write_and_hears_afterwards(backend, store):
    listener = store.listen()
    add(stores.another_store(backend), job())
    with store.database.writing():
        assert not listener.wait(0.05)
    assert listener.wait(30)
