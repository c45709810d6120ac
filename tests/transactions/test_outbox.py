"""A caller's transaction in another database than the store."""

import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from jobkeel import App, ConfigurationError, SchemaError
from jobkeel.engine.extension import AfterCommit
from jobkeel.transactions import joining, outbox
from tests.support.proxy import Proxy
from tests.support.servers import free_port
from tests.support.waiting import wait_until

DIALECTS = pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql"])


@pytest.fixture
def no_relay(monkeypatch):
    """As if each producer died at its commit."""
    monkeypatch.setattr(joining.watcher, "watch", lambda *_: None)


@pytest.fixture
def make_jobs(make_site):
    def make(dialect, store="sqlite", *, migrate=True):
        site, project = make_site(dialect, store)
        project.environment["JOBKEEL_OUTBOX"] = site.url
        jobs = project.load("transactions/apps/billing")
        if migrate:
            assert jobs.app.migrate() >= 1
            assert jobs.app.migrate() == 0
        return site, project, jobs

    return make


@DIALECTS
def test_an_unknown_database_is_refused_with_the_cure(make_site, dialect):
    site, project = make_site(dialect, "sqlite")
    jobs = project.load("transactions/apps/billing")
    with closing(site.connect()) as connection:
        connection.cursor().execute(f"INSERT INTO {site.table} VALUES (1)")
        with pytest.raises(ConfigurationError, match=r"App\(outbox=URL\) or JOBKEEL_OUTBOX"):
            jobs.bill.bind(1).enqueue(tx=connection)
        connection.commit()
    assert site.rows() == [1]
    assert jobs.app.jobs() == []


def test_other_wrong_connections_are_refused(make_jobs, tmp_path):
    _, _, jobs = make_jobs("sqlite")
    for file, cure in (("jobs.db", "own file"), ("other.db", "outbox=URL")):
        connection = sqlite3.connect(tmp_path / file)
        with closing(connection), pytest.raises(ConfigurationError, match=cure):
            jobs.bill.bind(1).enqueue(tx=connection)
    with pytest.raises(ConfigurationError, match=r"tx= takes .* got builtins\.str"):
        jobs.bill.bind(1).enqueue(tx="default")
    with pytest.raises(ConfigurationError, match=r"SQL database, got 'redis://:\*\*\*@"):
        App(outbox="redis://:secret@localhost")


@pytest.mark.parametrize("dialect", ["postgres", "mysql"])
def test_a_missing_table_is_named_and_aborts_nothing(make_jobs, dialect):
    site, _, jobs = make_jobs(dialect, migrate=False)
    with closing(site.connect()) as connection:
        with pytest.raises(SchemaError, match="jobkeel migrate"):
            jobs.bill.bind(1).enqueue(tx=connection)
        connection.cursor().execute(f"INSERT INTO {site.table} VALUES (1)")
        connection.commit()
    assert site.rows() == [1]


def test_sqlite_needs_no_migrate(make_jobs):
    site, _, jobs = make_jobs("sqlite", migrate=False)
    assert outbox.lag(jobs.app) == 0
    with closing(site.connect()) as connection, connection:
        jobs.bill.bind(1).enqueue(tx=connection)
    wait_until(jobs.app.jobs)


@DIALECTS
def test_racing_and_repeated_relays_store_each_job_once_and_in_order(make_jobs, dialect, no_relay):
    site, _, jobs = make_jobs(dialect)
    app, table = jobs.app, f"{site.store.prefix}_outbox"
    with closing(site.connect()) as connection:
        handles = [jobs.bill.bind(n).enqueue(tx=connection) for n in range(outbox.PAGE + 10)]
        connection.commit()
    site.sql(f"CREATE TABLE {table}_copy AS SELECT * FROM {table}")
    assert outbox.lag(app) > 0
    (box,) = app.outboxes()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(box.sweep, [app.connection()] * 3))
    assert [job.id for job in app.jobs(limit=1000)] == [h.id for h in reversed(handles)]
    assert outbox.lag(app) == 0
    # A relay that died before it deleted its rows must not bring back a job that is gone.
    app.forget(handles[0].id)
    site.sql(f"INSERT INTO {table} SELECT * FROM {table}_copy")
    box.sweep(app.connection())
    assert app.counts()["ready"] == len(handles) - 1
    assert site.outbox_size() == 0


@pytest.mark.parametrize("dialect", ["postgres", "mysql"])
def test_a_commit_in_the_middle_of_a_sweep_keeps_its_order(
    make_jobs, dialect, no_relay, monkeypatch
):
    monkeypatch.setattr(outbox, "PAGE", 2)
    site, _, jobs = make_jobs(dialect)
    connection = jobs.app.connection()
    with closing(site.connect()) as slow, closing(site.connect()) as quick:
        first = jobs.once.bind(1).enqueue(tx=slow)
        for n in range(outbox.PAGE):
            jobs.bill.bind(n).enqueue(tx=quick)
        quick.commit()
        second = jobs.once.bind(1).enqueue(tx=slow)
        connection.extensions.append(AfterCommit(lambda unit: slow.commit()))
        for _ in range(2):
            jobs.app.outboxes()[0].sweep(connection)
    assert [first.info().state, second.info().state] == ["ready", "skipped"]


def test_a_commit_in_the_middle_of_a_relay_keeps_its_order(make_jobs, monkeypatch):
    monkeypatch.setattr(outbox, "PAGE", 1)
    ids = []
    monkeypatch.setattr(joining.watcher, "watch", lambda *watched: ids.append(watched[-1]))
    site, _, jobs = make_jobs("sqlite")
    (box,) = jobs.app.outboxes()
    with closing(site.connect()) as connection:
        handles = [jobs.once.bind(1).enqueue(tx=connection) for _ in range(2)]

        def read_then_commit(*arguments, read=box._read):
            rows = read(*arguments)
            connection.commit()
            return rows

        monkeypatch.setattr(box, "_read", read_then_commit)
        for _ in range(2):
            box.forward(jobs.app.connection(), ids)
    assert [handle.info().state for handle in handles] == ["ready", "skipped"]


def test_a_sweep_gets_past_whole_pages_of_rows_that_stay(make_jobs, no_relay, monkeypatch):
    monkeypatch.setattr(outbox, "PAGE", 2)
    site, _, jobs = make_jobs("sqlite")
    for n in range(1, 4):
        site.sql(f"INSERT INTO {site.store.prefix}_outbox VALUES ({n}, {n}, 'default', 0, '{{')")
    with closing(site.connect()) as connection, connection:
        for n in range(4):
            jobs.bill.bind(n).enqueue(tx=connection)
    jobs.app.outboxes()[0].sweep(jobs.app.connection())
    assert (jobs.app.counts()["ready"], site.outbox_size()) == (4, 3)


def test_a_transaction_that_locks_out_readers_is_relayed_whole_and_in_order(make_jobs, caplog):
    site, _, jobs = make_jobs("sqlite")
    with closing(site.connect()) as connection, connection:
        connection.execute("BEGIN EXCLUSIVE")  # as any that outgrows SQLite's cache becomes
        first = jobs.once.bind(1).enqueue(tx=connection)
        wait_until(lambda: "Committed jobs are safe" in caplog.text)
        second = jobs.once.bind(1).enqueue(tx=connection)
    # A look that was already waiting for the commit knows only the first row.
    wait_until(lambda: len(jobs.app.jobs()) == 2)
    stored = [(job.id, job.state) for job in jobs.app.jobs()]
    assert stored == [(second.id, "skipped"), (first.id, "ready")]


def test_a_running_worker_sweeps_past_a_row_that_it_cannot_read(make_jobs, no_relay):
    site, project, jobs = make_jobs("sqlite")
    site.sql(f"INSERT INTO {site.store.prefix}_outbox VALUES (1, 'bad', 'default', 0, '{{')")
    worker = project.worker()
    assert jobs.bill.enqueue(0).result(30) == 0
    with closing(site.connect()) as connection, connection:
        first, second = (jobs.once.bind(1).enqueue(tx=connection) for _ in range(2))
    assert first.result(30) == 1
    assert second.info().state == "skipped"
    assert "Row bad" in worker.output


def test_an_enqueue_does_without_the_store(make_site, caplog):
    site, project = make_site("postgres", "redis")
    down = f"redis://nobody:secret@127.0.0.1:{free_port()}{urlsplit(site.store.url).path}"
    project.environment["JOBKEEL_OUTBOX"] = site.url
    working = project.load("transactions/apps/billing").app
    working.migrate()
    project.environment["JOBKEEL_URL"] = down
    with site.connect() as connection:
        handle = project.load("transactions/apps/billing").bill.bind(1).enqueue(tx=connection)
    wait_until(lambda: "Committed jobs are safe" in caplog.text)
    assert "secret" not in caplog.text
    working.outboxes()[0].sweep(working.connection())
    assert working.get(handle.id).state == "ready"


@pytest.mark.parametrize("dialect", ["postgres", "mysql"])
def test_an_enqueue_outlives_the_outboxs_idle_connection(make_site, dialect, no_relay):
    site, _ = make_site(dialect, "sqlite")
    with Proxy(site.url) as proxy, closing(site.store.app(outbox=proxy.url)) as app:
        app.migrate()
        proxy.cut()
        with closing(site.connect()) as connection:
            app.registry["noop"].bind().enqueue(tx=connection)
            connection.commit()
    assert site.outbox_size() == 1


def test_a_relay_holds_one_page_of_a_large_transaction(make_site, monkeypatch):
    monkeypatch.setattr(outbox, "PAGE", 2)
    ids, count, size = [], 60, 200_000
    monkeypatch.setattr(joining.watcher, "watch", lambda *watched: ids.append(watched[-1]))
    site, _ = make_site("sqlite", "sqlite")
    with closing(site.store.app(outbox=site.url)) as app:
        call = app.job(lambda text: None, name="large").bind("x" * size)
        with closing(site.connect()) as connection, connection:
            handles = [call.enqueue(tx=connection) for _ in range(count)]
        tracemalloc.start()
        try:
            assert all(app.outboxes()[0].forward(app.connection(), ids))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < count * size / 2
        assert [job.id for job in app.jobs()] == [handle.id for handle in reversed(handles)]
