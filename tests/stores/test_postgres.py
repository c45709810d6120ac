import math

import psycopg
import pytest

from jobkeel.errors import SchemaError, StoreFull
from jobkeel.model.changes import Changes
from jobkeel.stores.sql import postgres
from tests.support import stores
from tests.support.stores import add, claim, finishing, job, together
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("postgres")
store = stores.store


def test_a_full_disk_is_named(backend, store):
    with psycopg.connect(backend.url) as connection:
        connection.execute(
            f"CREATE FUNCTION {backend.prefix}_full() RETURNS boolean LANGUAGE plpgsql "
            "AS $$ BEGIN RAISE disk_full; END $$"
        )
        connection.execute(f"ALTER TABLE {backend.prefix}_live ADD CHECK ({backend.prefix}_full())")
    with pytest.raises(StoreFull, match="Free some disk space"):
        add(store, job())


def test_tables_that_were_dropped_are_missed(backend, store):
    store.now()
    with psycopg.connect(backend.url) as connection:
        connection.execute(f"DROP TABLE {backend.prefix}_cells")
    with pytest.raises(SchemaError, match="jobkeel migrate"):
        store.cells(["a"])


def test_a_busy_table_is_vacuumed_without_waiting_for_the_server(backend, store, monkeypatch):
    monkeypatch.setattr(postgres, "MANY_DELETED", 10)
    monkeypatch.setattr(store.database, "_rests_until", math.inf)
    with psycopg.connect(backend.url, autocommit=True) as connection:
        sql = f"SELECT pg_stat_get_vacuum_count('{backend.prefix}_live'::regclass)"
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
