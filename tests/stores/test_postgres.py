import math

import psycopg
import pytest

from jobkeel.errors import Conflict, SchemaError, StoreFull
from jobkeel.model.changes import Changes
from jobkeel.stores.sql import postgres_commit, postgres_vacuum
from tests.conformance import test_store as conformance
from tests.support import stores
from tests.support.pooling import IS_POOLED
from tests.support.stores import add, another_store, claim, finishing, job, together
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("postgres")
store = stores.store


def test_a_full_disk_is_named(backend, store):
    with psycopg.connect(backend.url) as connection:
        connection.execute(
            f"CREATE FUNCTION {backend.prefix}_full() RETURNS boolean LANGUAGE plpgsql "
            "AS $$ BEGIN RAISE disk_full; END $$"
        )
        connection.execute(
            f"ALTER TABLE {backend.prefix}_live_jobs ADD CHECK ({backend.prefix}_full())"
        )
    with pytest.raises(StoreFull, match="Free some disk space"):
        add(store, job())


def test_tables_that_were_dropped_are_missed(backend, store):
    store.now()
    with psycopg.connect(backend.url) as connection:
        connection.execute(f"DROP TABLE {backend.prefix}_cell_values")
    with pytest.raises(SchemaError, match="jobkeel migrate"):
        store.cells(["a"])


def test_a_busy_table_is_vacuumed_without_waiting_for_the_server(backend, store, monkeypatch):
    monkeypatch.setattr(postgres_vacuum, "MANY_DELETED", 10)
    monkeypatch.setattr(postgres_vacuum, "SOME_DELETED", math.inf)
    with psycopg.connect(backend.url, autocommit=True) as connection:
        sql = f"SELECT pg_stat_get_vacuum_count('{backend.prefix}_live_jobs'::regclass)"
        store.tidy()
        store.commit(Changes(deleted=add(store, *(job() for _ in range(11)))))
        store.tidy()
        wait_until(lambda: connection.execute(sql).fetchone() == (1,))


@pytest.mark.backends("pgbouncer")
def test_nothing_is_left_on_a_poolers_connections(backend, store):
    def work(_):
        for _ in range(10):
            add(store, job())
            store.commit(finishing(claim(store, 1)))

    together(4, work)
    left = (
        "SELECT name FROM pg_settings WHERE source = 'session' "
        "AND name NOT IN ('application_name', 'client_encoding') "
        "UNION SELECT name FROM pg_prepared_statements "
        "UNION SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    )
    with psycopg.connect(backend.url) as one, psycopg.connect(backend.url) as two:
        assert one.execute(left).fetchall() == two.execute(left).fetchall() == []


@pytest.mark.parametrize(
    "check",
    [
        conformance.test_a_conflict_of_any_kind_applies_nothing,
        conformance.test_serials_rise_and_never_come_again,
        lambda store: conformance.test_a_commit_checks_what_was_only_read(store, writes=True),
    ],
)
def test_large_commits_keep_the_rules_that_small_ones_do(store, monkeypatch, check):
    monkeypatch.setattr(postgres_commit, "MOST_ITEMS", 0)
    check(store)


@pytest.mark.skipif(IS_POOLED, reason="a pooler refuses options")
def test_a_stricter_default_isolation_changes_nothing(backend):
    option = "options=-cdefault_transaction_isolation%3Dserializable"
    store = another_store(backend, f"{backend.url}{'&' if '?' in backend.url else '?'}{option}")
    store.commit(finishing(add(store, job("same"))))
    with pytest.raises(Conflict):
        add(store, job("same"))
    assert sum(store.counts().values()) == 1
