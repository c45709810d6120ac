"""The migration from the tables of release 0.1."""

import pytest

from jobkeel.errors import StoreError, StoreUnavailable
from jobkeel.model.records import State, encode_record
from jobkeel.policy.upgrade import UPGRADE
from jobkeel.stores.sql import schema
from jobkeel.stores.sql.rows import NEW_LIVE
from jobkeel.stores.urls import open_store
from tests.support.proxy import Proxy
from tests.support.stores import LANE, add, claim, ids, job


def old_store(backend, monkeypatch, name, has_job=True):
    store = open_store(backend.url, f"{backend.prefix}_{name}")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT", 1)
        store.migrate()
    database = store.database
    if has_job:
        row = ("old", "task", "default", "ready", LANE, 0, 1, None, encode_record(job("old")))
        with database.writing() as session:
            database.insert(session, f"{database.prefix}_live", NEW_LIVE, [row])
    return store


@pytest.mark.backends("sqlite", "postgres", "mysql")
def test_the_data_stays_and_the_old_names_are_gone(backend, monkeypatch):
    store, empty = old_store(backend, monkeypatch, "a"), old_store(backend, monkeypatch, "b", False)
    assert store.migrate() == empty.migrate() == 1
    assert (len(store.cells([UPGRADE])), empty.cells([UPGRADE])) == (1, [])
    assert add(store, job())[0].serial > store.jobs(["old"])[0].serial
    prefix = store.database.prefix
    for old in ("live", "done", "cells", "claim('worker', '{}', '{}', 1)"):
        with pytest.raises(StoreError), store.database.reading() as session:
            session.query(f"SELECT * FROM {prefix}_{old}")
    assert ids(claim(store, 1)) == ["old"]


@pytest.mark.backends("mysql")
def test_a_migration_that_died_at_any_statement_can_be_run_again(backend, monkeypatch):
    markers = ("SET @rename", "PREPARE renaming FROM", "EXECUTE", "DEALLOCATE", "INSERT IGNORE")
    for number, marker in enumerate(markers):
        store = old_store(backend, monkeypatch, number)
        with Proxy(backend.url) as proxy:
            proxy.drop_reply_to(marker.encode())
            with pytest.raises(StoreUnavailable):
                open_store(proxy.url, store.database.prefix).migrate()
        assert store.migrate() == 1
        assert store.counts() == {("default", State.READY): 1}
        assert len(store.cells([UPGRADE])) == 1
