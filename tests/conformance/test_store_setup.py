"""Migrations, and stores that cannot be reached."""

import socket
import time
import traceback

import pytest

from jobkeel.errors import SchemaError, StoreUnavailable
from jobkeel.model.changes import Changes
from jobkeel.stores.protocol import FORMAT
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.proxy import Proxy
from tests.support.stores import add, another_store, claim, job, together
from tests.support.waiting import wait_until

pytestmark = stores.every_store
store = stores.store
SERVERS = ["postgresql://me:{}@{}/db", "mysql://me:{}@{}/db", "redis://me:{}@{}/0"]


def unmigrated(backend):
    return open_store(backend.url, backend.prefix + "_new")


def test_migrations_that_start_together_run_once(backend):
    steps = together(5, lambda _: unmigrated(backend).migrate())
    assert sum(steps) == (0 if backend.name == "redis" else FORMAT)
    assert len(add(unmigrated(backend), job())) == 1


@pytest.mark.backends("postgres", "mysql", "pgbouncer")
def test_an_unmigrated_server_says_what_to_run(backend):
    store = unmigrated(backend)
    with pytest.raises(SchemaError, match=r"has no \w+ tables. Run: jobkeel migrate"):
        store.now()
    unmigrated(backend).migrate()
    assert store.counts() == {}


@pytest.mark.backends("sqlite", "redis")
def test_some_stores_need_no_migration(backend):
    assert len(add(unmigrated(backend), job())) == 1


def test_a_newer_format_is_refused(backend, store):
    if backend.name == "redis":
        assert store.server.ask("INCR", store.server.base + "format") == FORMAT + 1
    else:
        with store.database.writing() as session:
            session.execute(f"INSERT INTO {backend.prefix}_migrations VALUES ({FORMAT + 1})")
    older = another_store(backend)
    for use in (older.migrate, older.now, older.listen, lambda: add(older, job())):
        with pytest.raises(SchemaError, match=f"format {FORMAT + 1}.*Upgrade jobkeel"):
            use()


@pytest.mark.parametrize("template", SERVERS)
def test_an_absent_server_is_named_without_its_password(template):
    with socket.socket() as bound:  # it holds a port on which nothing listens
        bound.bind(("127.0.0.1", 0))
        address, secret = f"127.0.0.1:{bound.getsockname()[1]}", "s3cret"
        store = open_store(template.format(secret, address), "jobkeel")
        for use in (store.migrate, store.now, store.listen, lambda: list(store.snapshot())):
            with pytest.raises(StoreUnavailable, match=f"{address}.*unreachable") as caught:
                use()
            assert secret not in "".join(traceback.format_exception(caught.value))
    assert secret not in store.description


@pytest.mark.backends("postgres", "mysql", "redis")
def test_a_silent_server_is_given_up_on_and_then_used_again(backend):
    with Proxy(backend.url) as proxy:
        uses = [
            lambda s: s.now(),
            lambda s: s.commit(Changes(added=[job()])),
            lambda s: claim(s, 1),
        ]
        clients = [another_store(backend, proxy.url) for _ in range(2 * len(uses))]
        for connected in clients[: len(uses)]:
            connected.now()
        proxy.silence()
        proxy.swallowing = True

        def use(number):
            began = time.monotonic()
            with pytest.raises(StoreUnavailable):
                uses[number % len(uses)](clients[number])
            return time.monotonic() - began

        assert max(together(len(clients), use)) < 10
        proxy.swallowing = False
        assert [client.counts() for client in clients] == [{}] * len(clients)


@pytest.mark.backends("postgres", "mysql")
def test_a_frozen_client_loses_its_locks(backend, store):
    (stored,) = add(store, job())
    frozen = another_store(backend).database
    with pytest.raises(StoreUnavailable), frozen.writing() as session:
        assert frozen.delete_jobs(session, frozen.live, [stored]) == 1
        assert claim(store, 1) == []
        wait_until(lambda: claim(store, 1), timeout=15)
