"""From format 1. redis.jsonl rebuilds the keys that release 0.1 wrote for `make.fill`."""

import json
from itertools import count

import pytest
from redis import ResponseError

from jobkeel.errors import StoreUnavailable
from jobkeel.model.changes import Cell, Query
from jobkeel.model.records import State
from jobkeel.stores.redis.server import Client
from jobkeel.stores.urls import open_store
from tests.backup.format_1.jobs import KEY, MODULE
from tests.backup.test_format_1 import FOLDER, STORED, finish
from tests.support.stores import another_store, ids, together

pytestmark = pytest.mark.backends("redis")


@pytest.fixture
def old(backend):
    """Runs a command on one of the store's keys, with no check of its format."""
    server = open_store(backend.url, backend.prefix + "_other").server

    def run(command, key, *values):
        with server._pool.lend() as client:
            return client.ask(command, f"{{{backend.prefix}}}:{key}", *values)

    run("SET", "format", 1)
    yield run
    server.close()


def fill(old):
    for line in (FOLDER / "redis.jsonl").read_text().splitlines():
        old(*json.loads(line))


def test_what_format_1_stored_is_finished(project, old, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", KEY)
    fill(old)
    jobs = project.load(MODULE)
    assert jobs.app.counts() == {**STORED, "ready": 9, "running": 1}
    finish(project, jobs)


def test_a_migration_that_dies_after_each_piece_loses_nothing(backend, old, monkeypatch):
    fill(old)
    value = bytes(range(256)) * 2000
    for key in "abcd":
        old("HSET", "cells", f"x:{key}", "1.5 " + value.decode("latin-1"))
        old("HSET", "cell-versions", f"x:{key}", 0)
        old("ZADD", "cell-keys", 0, f"x:{key}")
        old("ZADD", "cell-dues", "1.5", f"x:{key}")
    ask = Client.ask

    def ask_and_die(client, *command):
        if (reply := ask(client, *command)) == b"more":
            raise OSError("the connection ended")
        return reply

    monkeypatch.setattr(Client, "ask", ask_and_die)
    store = another_store(backend)
    for deaths in count():
        try:
            assert store.migrate() == 1
            break
        except StoreUnavailable:
            assert deaths < 20
    assert deaths > 4
    assert store.migrate() == 0
    assert store.due_cells(2, 9, ["x:"]) == [Cell(f"x:{key}", 0, value, 1.5) for key in "abcd"]
    assert store.cells(["upgrade"])
    assert sum(store.counts().values()) == 22
    (running,) = store.search(Query(states=(State.RUNNING,)))
    assert ids(store.search(Query(worker=running.worker))) == ["running"]
    assert "running" in ids(store.search(Query(name=running.name)))


def test_an_empty_store_is_migrated_once_and_needs_no_upgrade(backend, old):
    assert sum(together(4, lambda _: another_store(backend).migrate())) == 1
    assert list(another_store(backend).snapshot()) == []


def test_the_commands_with_which_0_1_begins_a_write_fail(backend, old):
    fill(old)
    another_store(backend).migrate()
    for command in (("HMGET", "stamps"), ("HDEL", "stamps"), ("HMGET", "cell-versions")):
        with pytest.raises(ResponseError, match="WRONGTYPE"):
            old(*command, "ready")
