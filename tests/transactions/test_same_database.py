"""A caller's transaction in the store's own database: keys, snapshots, locks and wake-ups."""

import asyncio
import gc
import select
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psutil
import psycopg
import pytest

from jobkeel import ConfigurationError, SchemaError, StoreError
from jobkeel.transactions import same_database, watcher
from tests.support.backends import Backend, chosen
from tests.support.project import Project
from tests.support.servers import PrivatePostgres
from tests.support.waiting import wait_until

on_postgres = pytest.mark.parametrize("shop", ["postgres"], indirect=True)


class Shop:
    def __init__(self, site, project):
        self.site, self.project = site, project
        self.jobs = project.load("transactions/apps/same_database")
        self.app = self.jobs.app
        self.app.migrate()
        self.opened = []

    def connect(self):
        self.opened.append(self.site.connect())
        return self.opened[-1]

    def snapshot(self):
        connection = self.connect()
        if self.site.dialect == "mysql":  # the default since MariaDB 11.6
            connection.cursor().execute("/*M!101108 SET innodb_snapshot_isolation = ON */")
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        connection.cursor().execute(f"SELECT * FROM {self.site.table}")
        return connection

    def write(self, connection, n):
        connection.cursor().execute(f"INSERT INTO {self.site.table} VALUES ({n})")


@pytest.fixture(params=["postgres", "mysql"])
def shop(request, make_site):
    made = Shop(*make_site(request.param, request.param))
    yield made
    for connection in made.opened:
        connection.close()


@pytest.mark.parametrize("ending", ["rollback", "commit"])
def test_rivals_for_a_key_that_an_open_transaction_holds(shop, ending):
    first = shop.connect()
    shop.jobs.once.bind(1).enqueue(tx=first)
    started = threading.Barrier(5)

    def rival(n, connection):
        if connection:
            shop.write(connection, n)
        started.wait()
        handle = shop.jobs.once.bind(1).enqueue(tx=connection)
        if connection:
            connection.commit()
        return handle

    with ThreadPoolExecutor(4) as pool:
        rivals = [pool.submit(rival, n, shop.connect() if n else None) for n in range(4)]
        started.wait()
        with pytest.raises(TimeoutError):
            rivals[0].result(0.3)
        getattr(first, ending)()
        handles = [each.result() for each in rivals]
    assert shop.site.rows() == [1, 2, 3]
    assert [handle.duplicate for handle in handles].count(False) == (ending == "rollback")
    assert shop.app.counts()["ready"] == 1
    assert shop.project.worker("--stop-when-empty").wait(60) == 0
    assert shop.project.marks("once")


def test_a_key_that_stays_locked_is_left_to_a_worker(shop, monkeypatch):
    monkeypatch.setattr(same_database, "PATIENCE", 0.2)
    first, second = shop.connect(), shop.connect()
    shop.jobs.once.bind(1).enqueue(tx=first)
    is_postgres = shop.site.dialect == "postgres"
    setting = "SHOW lock_timeout" if is_postgres else "SELECT @@innodb_lock_wait_timeout"

    def patience():
        cursor = second.cursor()
        cursor.execute(setting)
        return cursor.fetchall()

    before = patience()
    handle = shop.jobs.once.bind(1).enqueue(tx=second)
    shop.jobs.once.bind(2).enqueue(tx=second)
    assert handle.duplicate is None
    assert patience() == before
    shop.write(second, 1)
    second.commit()
    first.rollback()
    shop.project.worker()
    assert handle.result(30) == 1
    assert shop.site.rows() == [1]


def test_transactions_that_want_each_others_keys_both_commit(shop, monkeypatch):
    monkeypatch.setattr(same_database, "PATIENCE", 0.2)
    connections = [shop.connect(), shop.connect()]
    for n, connection in enumerate(connections):
        if shop.site.dialect == "mysql":
            connection.cursor().execute("SET sql_mode = TRADITIONAL")
        shop.write(connection, n)
        shop.jobs.once.bind(n).enqueue(tx=connection)
    with ThreadPoolExecutor(2) as pool:
        calls = [shop.jobs.once.bind(1), shop.jobs.once.bind(0)]
        handles = list(pool.map(lambda call, tx: call.enqueue(tx=tx), calls, connections))
    for connection in connections:
        connection.commit()
    assert [handle.duplicate for handle in handles] == [None, None]
    assert shop.site.rows() == [0, 1]


def test_a_snapshot_neither_loses_nor_doubles_a_job(shop):
    once, plain = shop.jobs.once, shop.jobs.plain
    earlier = once.enqueue(1)
    connection = shop.snapshot()
    earlier.cancel()  # the snapshot still shows its key as held
    later = once.enqueue(2)  # and shows neither of these
    plain.bind(3).enqueue(id="given").cancel()
    handles = [once.bind(n).enqueue(tx=connection) for n in (1, 2, 4, 4)]
    handles.append(plain.bind(3).enqueue(id="given", tx=connection))
    connection.commit()
    assert [handle.duplicate for handle in handles] == [False, True, False, True, True]
    assert handles[1].id == later.id
    assert sorted(job.args["n"] for job in shop.app.jobs(state="ready")) == [1, 2, 4]


def test_an_open_transaction_holds_up_no_worker_and_no_producer(shop):
    jobs = shop.jobs
    shop.project.worker()
    running = jobs.briefly_once.enqueue("a")
    shop.project.wait_for_marks("start")
    connection = shop.connect()
    calls = [jobs.limited.bind(1), jobs.debounced.bind(1), jobs.briefly_once.bind("a")]
    held = [call.enqueue(tx=connection) for call in calls]
    shop.project.release("a")
    running.result(30)
    assert jobs.limited.enqueue(2).result(30) == 2
    assert jobs.debounced.enqueue(2).result(30) == 2
    connection.commit()
    assert [handle.result(30) for handle in held] == [1, 1, None]


def test_autocommit_with_no_transaction_stores_at_once(shop):
    connection = shop.connect()
    if shop.site.dialect == "postgres":
        connection.autocommit = True
    else:
        connection.autocommit(True)
    shop.app.chain(shop.jobs.once.bind(1), shop.jobs.plain.bind(2)).enqueue(tx=connection)
    connection.cursor().execute("BEGIN")
    shop.jobs.plain.bind(3).enqueue(tx=connection)
    connection.cursor().execute("ROLLBACK")
    assert sorted(job.args["n"] for job in shop.app.jobs()) == [1, 2]


def test_a_large_batch_of_odd_text_arrives_whole(shop):
    connection = shop.connect()
    members = [shop.jobs.briefly_once.bind(f"{n} 100% ?\0\U0001f600") for n in range(2100)]
    batch = shop.app.batch(members).enqueue(tx=connection, queue="é")
    connection.commit()
    assert batch.info().pending == 2100
    assert shop.app.jobs(queue="é", limit=1)[0].args == {"name": "2099 100% ?\0\U0001f600"}


@on_postgres
def test_no_notify_is_part_of_the_callers_commit(shop):
    """Such commits would run one at a time. The hint follows from jobkeel's own connection."""
    listener = shop.connect()
    listener.autocommit = True
    listener.execute(f'LISTEN "{shop.app.prefix}"')

    def write(connection):
        for n in range(5):
            shop.jobs.plain.bind(n).enqueue(tx=connection)
            connection.commit()
        return connection.info.backend_pid

    with ThreadPoolExecutor(8) as pool:
        writers = set(pool.map(write, [shop.connect() for _ in range(8)]))
    assert select.select([listener], [], [], 30)[0]
    senders = {notice.pid for notice in listener.notifies(timeout=0.1)}
    assert senders and not senders & writers
    assert shop.app.counts()["ready"] == 40


@contextmanager
def notify_lock_of(server):
    """Hold the one lock that every commit with a NOTIFY takes, by waiting for an absent standby."""
    with (
        psycopg.connect(server.url, autocommit=True) as admin,
        psycopg.connect(server.url, options="-c synchronous_commit=on") as holder,
        ThreadPoolExecutor(1) as thread,
    ):
        pid = holder.info.backend_pid
        holder.execute("CREATE TABLE replicated (); NOTIFY anyone")
        thread.submit(holder.commit)
        try:
            sql = f"SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = {pid}"
            wait_until(lambda: admin.execute(sql).fetchone()[0])
            admin.execute("SET lock_timeout = 1")
            with pytest.raises(psycopg.errors.LockNotAvailable):
                admin.execute("NOTIFY anyone")
            yield
        finally:
            admin.execute("RESET lock_timeout")
            admin.execute(f"SELECT pg_cancel_backend({pid})")


@pytest.mark.parametrize("store", chosen(["postgres"]))
def test_writers_commit_and_their_jobs_run_while_notify_is_stuck(store, tmp_path):
    no_standby = ("-c", "synchronous_standby_names=absent", "-c", "synchronous_commit=local")
    with ExitStack() as stack:
        server = stack.enter_context(PrivatePostgres(options=no_standby))
        project = stack.enter_context(closing(Project(tmp_path, Backend(store, server.url))))
        jobs = project.load("transactions/apps/same_database")
        jobs.app.migrate()
        project.worker("--quiet", JOBKEEL_LEASE="600")
        # A writer that had to wait for any lock would fail.
        connect = partial(psycopg.connect, server.url, options="-c lock_timeout=5s")
        writers = [stack.enter_context(closing(connect())) for _ in range(64)]
        assert jobs.plain.enqueue(0).result(60) == 0

        def write_and_run():
            handles = [jobs.plain.bind(n).enqueue(tx=each) for n, each in enumerate(writers)]
            for writer in reversed(writers):
                writer.commit()
            assert [handle.result(60) for handle in handles] == list(range(64))

        write_and_run()
        with notify_lock_of(server):  # hints are sent as before, but none arrives
            write_and_run()


@on_postgres
def test_a_failed_transaction_and_a_missing_schema_are_named(shop, make_site):
    connection = shop.connect()
    with pytest.raises(psycopg.Error):
        connection.execute("SELECT 1/0")
    with pytest.raises(StoreError, match="transaction is aborted"):
        shop.jobs.plain.bind(1).enqueue(tx=connection)
    connection.rollback()
    unmigrated = make_site("postgres", "postgres")[1].load("transactions/apps/same_database")
    with pytest.raises(SchemaError, match="jobkeel migrate"):
        unmigrated.plain.bind(1).enqueue(tx=connection)
    shop.write(connection, 1)


@on_postgres
async def test_an_async_enqueue_leaves_the_loop_free_and_can_be_cancelled(shop):
    holder = shop.connect()
    shop.jobs.once.bind(1).enqueue(tx=holder)
    async with await psycopg.AsyncConnection.connect(shop.site.url) as connection:
        with pytest.raises(ConfigurationError, match="aenqueue"):
            shop.jobs.plain.bind(1).enqueue(tx=connection)
        chain = shop.app.chain(shop.jobs.plain.bind(2), shop.jobs.once.bind(1))
        task = asyncio.create_task(chain.aenqueue(tx=connection))
        blocked = f"SELECT cardinality(pg_blocking_pids({connection.info.backend_pid}))"
        await asyncio.to_thread(wait_until, lambda: shop.site.sql(blocked)[0][0])
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        holder.rollback()
        await shop.jobs.plain.bind(3).aenqueue(tx=connection)
    assert [job.args["n"] for job in shop.app.jobs()] == [3]


@on_postgres
def test_spawn_mode_starts_a_worker_after_a_scripts_commit(shop):
    assert shop.project.call("enqueue_and_commit", shop.site.url, JOBKEEL_SPAWN="1").wait(60) == 0
    child = shop.project.wait_for_marks("start")[0]["pid"]
    psutil.Process(child).parent().kill()


def test_a_connection_that_its_owner_drops_is_let_go(shop, monkeypatch):
    monkeypatch.setattr(watcher, "LONGEST_HOLD", 0.1)
    connection = shop.site.connect()
    shop.jobs.once.bind(1).enqueue(tx=connection)
    connection = weakref.ref(connection)
    wait_until(lambda: gc.collect() >= 0 and connection() is None)
    assert shop.jobs.once.enqueue(1).duplicate is False


@on_postgres
def test_a_serialization_failure_is_the_drivers_own_error(shop):
    first, second = shop.connect(), shop.connect()
    for connection in (first, second):
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        connection.execute(f"SELECT * FROM {shop.site.table}")
    shop.write(first, 1)
    shop.write(second, 2)
    first.commit()
    with pytest.raises(psycopg.errors.SerializationFailure):
        shop.jobs.once.bind(1).enqueue(tx=second)


@pytest.mark.backends("rabbitmq", "pgbouncer")
def test_through_a_broker_or_a_pooler(project):
    jobs = project.load("transactions/apps/same_database")
    app, plain = jobs.app, jobs.plain
    project.worker()
    assert plain.enqueue(0).result(30) == 0
    with psycopg.connect(project.backend.url) as connection:
        plain.bind(1).enqueue(tx=connection)
        connection.rollback()
        calls = [plain.bind(2), jobs.once.bind(3), jobs.limited.bind(4)]
        handles = [call.enqueue(tx=connection) for call in calls]
        with connection.transaction(force_rollback=True):
            jobs.once.bind(5).enqueue(tx=connection)
        chain = app.chain(jobs.once.bind(5), plain.bind(6)).enqueue(tx=connection)
        members = [jobs.limited.bind(n) for n in range(7, 13)]  # enough for a bulk insert
        batch = app.batch(members, then=jobs.once.bind(13)).enqueue(tx=connection)
        handles += [plain.bind(n).enqueue(tx=connection) for n in range(14, 22)]
        # psycopg prepares what it has sent five times, and a pooler hands that to other clients.
        assert connection.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
    assert [(each.duplicate, each.result(30)) for each in handles] == [
        (False, n) for n in (2, 3, 4, *range(14, 22))
    ]
    wait_until(lambda: app.counts()["succeeded"] >= 21)
    assert sorted(job.result for job in app.jobs(limit=None)) == [0, *range(2, 22)]
    assert ([step.result for step in chain.jobs()], batch.info().pending) == ([5, 6], 0)
