import itertools
import math
import threading
from contextlib import closing

import pytest

from jobkeel.errors import Conflict, StoreError, StoreFull, StoreUnavailable
from jobkeel.model.changes import Changes
from jobkeel.model.records import State
from jobkeel.stores.protocol import FORMAT
from jobkeel.stores.sql import mysql_listener
from jobkeel.stores.sql.rows import NEW_LIVE
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.backends import connect_mysql
from tests.support.proxy import Proxy
from tests.support.servers import PrivateMariaDB, self_signed
from tests.support.stores import LANE, add, claim, finishing, job, together
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("mysql")
store = stores.store


def test_a_migration_that_died_halfway_can_be_run_again(backend):
    prefix = backend.prefix + "_new"
    with Proxy(backend.url) as proxy:
        proxy.drop_reply_to(f"EXISTS {prefix}_labels".encode())
        with pytest.raises(StoreUnavailable):
            open_store(proxy.url, prefix).migrate()
    store = open_store(backend.url, prefix)
    with pytest.raises(StoreError, match="jobkeel migrate"):
        store.now()
    assert store.migrate() == FORMAT
    assert len(add(store, job(state=State.FAILED, tags=("t",)))) == 1


def test_a_deadlock_is_a_conflict(store):
    jobs, database, barrier = add(store, job(), job()), store.database, threading.Barrier(2)

    def cross(number):
        try:
            with database.writing() as session:
                database.delete_jobs(session, database.live, [jobs[number]])
                barrier.wait()
                database.delete_jobs(session, database.live, [jobs[1 - number]])
        except Conflict as conflict:
            return str(conflict)
        return ""

    winner, loser = sorted(together(2, cross))
    assert (winner, loser[:8]) == ("", "Deadlock")


def test_an_open_transaction_blocks_no_neighbour(backend, store):
    add(store, job("a"), job("c"))
    with connect_mysql() as caller, caller.cursor() as cursor:
        row = ("b", "task", "default", "ready", LANE, -1, 1, None, b"{}")
        cursor.execute(f"INSERT INTO {backend.prefix}_live_jobs ({NEW_LIVE}) VALUES %s", (row,))
        assert store.ready_heads() == store.heads(1, [LANE, "none"]) != []
        store.commit(finishing(claim(store, 5), State.READY))
        add(store, job("aa"), job("bb"))
        store.commit(finishing(claim(store, 5)))
    assert store.counts() == {("default", State.SUCCEEDED): 4}


def test_no_deadlock_reaches_a_producer_or_fails_a_job(project):
    jobs = project.load("stores/apps/keyed")
    workers = [project.worker() for _ in range(3)]
    wait_until(lambda: len(jobs.app.workers()) == 3)

    def produce(number):
        calls = [jobs.keyed.bind((number + n) % 9, n % 2) for n in range(20)]
        return [call.enqueue(delay=n % 3 * 0.02).id for n, call in enumerate(calls)]

    accepted = set(itertools.chain(*together(16, produce)))
    wait_until(lambda: jobs.app.counts()["succeeded"] == len(accepted), timeout=90)
    assert sum(jobs.app.counts().values()) == len(accepted)
    assert not any("Deadlock" in worker.output for worker in workers)


def test_tls_verifies_the_server(backend):
    server = PrivateMariaDB()
    certificate, key = self_signed(server.folder)
    server.options = (f"--ssl-cert={certificate}", f"--ssl-key={key}")
    with server:
        url = f"mysql://root@127.0.0.1:{server.port}/test?ssl_ca={certificate}"
        assert open_store(url, "jobkeel").migrate() == FORMAT
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            open_store(url.replace("127.0.0.1", "localhost"), "jobkeel").now()


def test_a_small_server_with_odd_defaults(backend):
    small = ("--innodb-file-per-table=0", "--innodb-data-file-path=ibdata1:12M")
    odd = ("--sql-mode=ANSI,NO_BACKSLASH_ESCAPES", "--default-time-zone=+09:00", "--autocommit=0")
    with PrivateMariaDB(options=(*small, *odd, "--max-allowed-packet=1M")) as server:
        store = open_store(server.url, "jobkeel")
        store.migrate()
        assert store.now() == pytest.approx(stores.another_store(backend).now(), abs=60)
        assert add(store, job("a\\'b"))[0].id == "a\\'b"
        with pytest.raises(StoreError, match="Raise its max_allowed_packet") as caught:
            add(store, job(args=b"1" * 2**20))
        assert not isinstance(caught.value, StoreUnavailable)
        stored = 1
        with pytest.raises(StoreFull, match="is full"):
            while stored < 200:
                store.commit(Changes(added=[job(), job(args=b"1" * 300_000)]))
                stored += 2
        assert store.counts() == {("default", State.READY): stored}


def test_endings_gather_into_one_hint_but_new_work_is_told_at_once(store, monkeypatch):
    monkeypatch.setattr(mysql_listener, "GONE_PAUSES", math.inf)
    monkeypatch.setattr(mysql_listener, "LONGEST_GONE", math.inf)
    with closing(store.listen()) as listener:
        add(store, job(), job(), job())
        assert listener.wait(30)
        ending, retried, _ = sorted(claim(store, 3), key=lambda each: each.serial)
        store.commit(finishing([retried], State.READY))
        assert listener.wait(30)
        store.commit(finishing([ending]))
        assert not listener.wait(0.05)
        monkeypatch.setattr(mysql_listener, "LONGEST_GONE", 0)
        assert listener.wait(30)
