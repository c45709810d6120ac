"""Stores that release 0.1 left in the middle of their work. format_1/make_busy.py wrote them."""

import gzip
import itertools
import json
from contextlib import closing, suppress

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.model.changes import Cell
from jobkeel.model.records import UNFINISHED
from jobkeel.policy import upgrade
from jobkeel.stores.sql import schema
from jobkeel.stores.urls import open_store
from tests.backup.format_1.jobs import KEY
from tests.backup.test_backups import dying
from tests.backup.test_format_1 import FOLDER
from tests.support.backends import STORES, chosen, connect_redis, open_backend
from tests.support.commands import Commands
from tests.support.project import Project
from tests.support.stores import together
from tests.support.waiting import wait_until

MODULE, LARGE = "backup/apps/busy_format_1", "x" * 6000
# Each of these starts only after the one before it has ended.
SEQUENCES = [
    *([f"{name} {n}" for n in range(count)] for name, count in [("one", 10), ("a", 3), ("b", 3)]),
    ["s 0", "s 1", "s 2"],
    ["nested a1", "inner then", "nested y", "nested z", "finally"],
    ["nested b0", "nested b1", "inner then"],
    ["nested c", "inner then"],
    *(["resumed 0", f"resumed {n}", "resumed then"] for n in (1, 2)),
    *([f"member {n}", "then"] for n in range(1, 20)),
    [f"long {n}" for n in range(98, 103)],
]
WIDE, PACED = [*(f"wide {n}" for n in range(8)), "a 0"], [f"paced {n}" for n in range(5)]
OTHERS = ["mended 1", "mended 2", "unique", "debounced 1", "catch", "reader 0", "reader 1"]
RUNS = {*itertools.chain(*SEQUENCES), *WIDE, *PACED, *OTHERS, "large", "delayed"}
HELD = {"rare 1", "broken 1", "broken 2", "paused"}


def dump_of(backend):
    return json.loads(gzip.decompress((FOLDER / f"busy-{backend.name}.json.gz").read_bytes()))


def fill(backend):
    data = dump_of(backend)
    if backend.name == "redis":
        with connect_redis() as client:
            for command, key, *values in data:
                client.execute_command(command, f"{{{backend.prefix}}}:{key}", *values)
        return
    with closing(open_store(backend.url, backend.prefix)) as store:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(schema, "FORMAT", 1)
            schema.migrate(store.database)
        with store.database.migrating() as session:
            for table, rows in data.items():
                for row in rows:
                    values = [v["bytes"].encode() if type(v) is dict else v for v in row.values()]
                    names, slots = ", ".join(row), ", ".join("?" * len(row))
                    sql = f"INSERT INTO {backend.prefix}_{table} ({names}) VALUES ({slots})"
                    session.execute(sql, values)
            for table in ("live", "tallies") if backend.name == "postgres" else ():
                sequence = f"pg_get_serial_sequence('{backend.prefix}_{table}', 'serial')"
                session.query(f"SELECT setval({sequence}, 10000)")


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", KEY)


@pytest.fixture
def old(request, tmp_path):
    with open_backend(request.param, tmp_path, migrate=False) as backend:
        fill(backend)
        with closing(Project(tmp_path, backend)) as project:
            yield project


def cells(app):
    return [item.key for item in app.connection().store.snapshot() if isinstance(item, Cell)]


def finish(project, jobs):
    app = jobs.app
    assert jobs.unique.enqueue("unique").duplicate
    jobs.single.enqueue("one 9")
    (failed,) = [job for job in app.jobs(state="failed") if job.name == "work"]
    assert failed.error == f"ValueError: {LARGE}"
    app.retry(failed.id)

    project.worker("--processes", "3", "--quiet")
    wait_until(lambda: {job.id for job in app.jobs(state=UNFINISHED)} == HELD)
    assert sorted(mark["label"] for mark in project.marks("ran")) == sorted(RUNS)
    ran = {mark["label"]: mark for mark in project.marks("ran")}
    for first, second in itertools.chain(*map(itertools.pairwise, SEQUENCES)):
        assert ran[first]["time"] <= ran[second]["began"], (first, second)
    for moment in (ran[label]["began"] for label in WIDE):
        assert sum(ran[label]["began"] <= moment < ran[label]["time"] for label in WIDE) <= 2
    starts = sorted(ran[label]["began"] for label in PACED)
    assert all(third - first > 0.25 for first, third in zip(starts, starts[2:], strict=False))

    given = {"nested a1": "OLD", "nested b0": "OLD", "nested b1": "NESTED B0", "long 98": "OLD"}
    given |= {"long 100": "LONG 99", "resumed 1": "RESUMED 0", "reader 1": LARGE}
    assert {label: ran[label]["previous"] for label in given} == given
    assert (app.get("large").result, app.get("s 2").result) == ("LARGE" + LARGE, "S 2")
    assert all(batch.finished and not batch.pending for batch in app.batches(100))
    assert app.get_batch("outer").succeeded == 20

    for job_id in HELD:
        app.cancel(job_id)
    # Only the spent rate and the open breaker have anything to remember.
    passing = ("gate:", "turn:", "shares:", "recheck:", "counts:", "key:", "steps:", "upgrade")
    wait_until(lambda: [key[:5] for key in cells(app) if key.startswith(passing)] == ["gate:"] * 2)


@pytest.mark.parametrize("old", chosen(STORES), indirect=True)
def test_all_is_finished_after_an_upgrade_that_several_share_and_that_keeps_dying(old, monkeypatch):
    monkeypatch.setattr(upgrade, "PAGE", 3)
    monkeypatch.setattr(upgrade, "CHUNK", 5)
    jobs = old.load(MODULE)
    with monkeypatch.context() as patch:
        for _ in range(12):
            with closing(old.backend.app()) as app, pytest.raises(StoreUnavailable):
                patch.undo()
                patch.setattr(type(app.connection().store), "commit", dying(app, 1))
                patch.setattr("jobkeel.engine.connection.with_second_try", lambda call: call())
                app.migrate()
    assert upgrade.UPGRADE in cells(jobs.app)

    def count(_):
        with closing(old.backend.app()) as app:
            return app.counts()

    first, *others = together(3, count)
    assert others == [first, first] and upgrade.UPGRADE not in cells(jobs.app)
    finish(old, jobs)


@pytest.mark.backends("sqlite")
def test_all_is_finished_after_a_restore(project):
    jobs = project.load(MODULE)
    Commands(project)("restore", FOLDER / "busy-backup.jsonl.gz")
    finish(project, jobs)


@pytest.mark.parametrize("old", chosen(["sqlite", "postgres", "mysql"]), indirect=True)
def test_a_migration_that_dies_after_any_statement_loses_nothing(old, monkeypatch):
    with closing(open_store(old.backend.url, old.backend.prefix)) as store:
        with store.database.migrating() as session:
            kind = type(session)
        execute, left = kind.execute, 0

        def execute_then_die(session, sql, *arguments):
            nonlocal left
            result = execute(session, sql, *arguments)
            if old.backend.prefix in sql and (left := left - 1) == 0:
                raise StoreUnavailable("the connection ended")
            return result

        monkeypatch.setattr(kind, "execute", execute_then_die)
        for deaths in itertools.count():
            left = deaths + 1
            with suppress(StoreUnavailable):
                store.migrate()
                break
        monkeypatch.undo()
    assert deaths >= 3
    jobs = old.load(MODULE)
    assert upgrade.UPGRADE in cells(jobs.app)
    jobs.app.migrate()
    assert upgrade.UPGRADE not in cells(jobs.app)
    rows = dump_of(old.backend)
    assert {job.id for job in jobs.app.jobs(limit=None)} == {
        json.loads(row["body"]["bytes"])["id"] for row in rows["live"] + rows["done"]
    }
