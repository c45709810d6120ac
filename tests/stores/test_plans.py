"""The busy statements read only the rows that they need, whatever the statistics say.

The databases' own counters measure that, and so also see inside PostgreSQL's functions.
"""

import pytest

from jobkeel.doctor import servers
from jobkeel.model.changes import Changes, Query
from jobkeel.model.lanes import SCHEDULED
from jobkeel.model.records import State
from jobkeel.stores.sql import postgres_vacuum
from tests.support import stores
from tests.support.piles import pile_under_dashboard
from tests.support.stores import LANE, add, another_store, cell, claim, finishing, job
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite", "postgres", "mysql")
store = stores.store
SIZE = 3000
FEW = SIZE // 6


class Meter:
    """Counts rows read. One thread always gets the same connections, so they can be asked."""

    def __init__(self, store):
        self.database, self.steps = store.database, 0
        if self.database.dialect == "sqlite":
            for opened in (self.database.reading(), self.database.writing()):
                with opened as session:
                    session.connection.set_progress_handler(self._step, 5)

    def _step(self):
        self.steps += 1  # a scan takes about five instructions a row

    def _total(self):
        database, total = self.database, self.steps
        if database.dialect == "mysql":
            with database.reading() as session:
                rows = session.query("SHOW SESSION STATUS LIKE 'Handler_read%'")
                total += sum(int(value) for _, value in rows)
        if database.dialect == "postgres":
            with database.reading() as session:
                session.query("SELECT pg_stat_force_next_flush()::text")
                sql = "SELECT SUM(pg_stat_get_tuples_returned(oid))::int8 FROM pg_class"
                total = session.query(f"{sql} WHERE relname LIKE ?", [f"{database.prefix}%"])[0][0]
        return total

    def rows_read(self, action):
        before = self._total()
        action()
        return self._total() - before


def on_every_table(database, statement):
    with database.writing(single=True) as session:
        for table in ("live_jobs", "done_jobs", "labels", "cell_values", "tallies"):
            session.execute(statement.format(f"{database.prefix}_{table}"))


def analyse(database):
    on_every_table(database, "ANALYZE TABLE {}" if database.dialect == "mysql" else "ANALYZE {}")


def stop_gathering_statistics(database):
    if database.dialect == "postgres":
        on_every_table(database, "ALTER TABLE {} SET (autovacuum_enabled = false)")
    if database.dialect == "mysql":
        on_every_table(database, "ALTER TABLE {} STATS_AUTO_RECALC = 0")


def fill(store):
    rare = job("rare", State.SUCCEEDED, name="rare", queue="rare", tags=("rare",), expires=5.0)
    jobs = [rare, job(state=State.FAILED), job(state=State.SCHEDULED, rank=5.0)]
    for _ in range(SIZE):
        jobs += job(tags=("common",)), job(state=State.SUCCEEDED, tags=("common",), expires=1e9)
    cells = [cell(f"key:{number}", due=1e9) for number in range(SIZE)]
    store.commit(Changes(added=jobs, new_cells=[*cells, cell("worker:a", due=5.0)]))


def busy_work(store):
    def change_cells():
        old = store.cells(["key:1", "key:2"])
        store.commit(Changes(old_cells=old, new_cells=[cell(each.key) for each in old]))

    def prune():
        store.commit(Changes(deleted=store.search(Query(states=(State.SUCCEEDED,), limit=3))))

    finished = (State.SUCCEEDED, State.FAILED)
    return {
        "enqueue": lambda: add(store, job(tags=("common",))),
        "first heads": lambda: store.ready_heads(),
        "deep heads": lambda: store.heads(5, [LANE]),
        "rank heads": lambda: store.rank_heads([LANE], 5),
        "lane": lambda: store.lane(LANE, 5),
        "due jobs": lambda: store.lane(SCHEDULED, 1000, 10.0),
        "claim and finish one": lambda: store.commit(finishing(claim(store, 1))),
        "claim and finish": lambda: store.commit(finishing(claim(store, 5))),
        "change cells": change_cells,
        "scan cells": lambda: store.scan_cells("worker:", 2**31 - 1),
        "due cells": lambda: store.due_cells(10.0, 200, [""]),
        "expired": lambda: store.expired(10.0, 1000),
        "prune": prune,
        "failed": lambda: store.search(Query(states=(State.FAILED,), limit=5)),
        "rare name": lambda: store.search(Query(states=finished, name="rare", limit=5)),
        "rare queue": lambda: store.search(Query(states=finished, queue="rare", limit=5)),
        "later page": lambda: store.search(Query(states=finished, before=100, limit=5)),
        "rare tag": lambda: store.search(Query(label="tag:rare", limit=5)),
        "common tag": lambda: store.search(Query(label="tag:common", limit=5)),
        "short id": lambda: store.search(Query(id_prefix="rar", limit=2)),
    }


@pytest.mark.parametrize("statistics", ["absent", "stale"])
def test_busy_statements_read_few_rows(store, statistics):
    stop_gathering_statistics(store.database)
    if statistics == "stale":
        store.commit(Changes(added=[job(), job(state=State.SKIPPED)], new_cells=[cell("a")]))
        analyse(store.database)
    fill(store)
    for _ in ("as they are", "fresh"):
        store.tidy()
        meter = Meter(store)
        read = {name: meter.rows_read(action) for name, action in busy_work(store).items()}
        assert {name: rows for name, rows in read.items() if rows > FEW} == {}
        assert meter.rows_read(lambda: list(store.lane(LANE, SIZE))) > FEW  # the meter works
        analyse(store.database)


def test_pages_and_claims_read_no_more_as_finished_jobs_pile_up(app):
    store = app.connection().store
    stop_gathering_statistics(store.database)
    with pile_under_dashboard(app) as (grow, visits):
        meter = Meter(store)
        read = []
        for size in (400, 2 * SIZE):
            grow(size)
            read.append({name: meter.rows_read(visit) for name, visit in visits.items()})
    few, many = read
    assert {name: (few[name], rows) for name, rows in many.items() if rows > few[name] + FEW} == {}
    assert many["/jobs"] >= 50  # the meter sees what the server reads


def blocks_read_by_a_claim(store):
    """Index entries that are known to be dead count as no rows, but their blocks are still read."""

    def total():
        with store.database.reading() as session:
            session.query("SELECT pg_stat_force_next_flush()::text")
            sql = "SELECT pg_stat_get_blocks_fetched(?::regclass)"
            return session.query(sql, [f"{store.database.prefix}_live_lane"])[0][0]

    before = total()
    claim(store, 1)
    return total() - before


@pytest.mark.backends("postgres")
def test_claims_recover_unaided_after_a_long_transaction(backend, store, monkeypatch):
    for threshold in ("MANY_DELETED", "SOME_DELETED"):  # a few jobs stand for a busy queue
        monkeypatch.setattr(postgres_vacuum, threshold, 0)
    stop_gathering_statistics(store.database)  # and with that, the server's own vacuum
    meter = Meter(store)
    with another_store(backend).database.frozen() as session:
        ((holder,),) = session.query("SELECT pg_backend_pid()")
        for passed in (SIZE // 2, SIZE):
            add(store, *(job() for _ in range(SIZE // 2)))
            store.commit(finishing(claim(store, SIZE)))
            store.tidy()
            # At worst, a look steps once over each job that has passed since the transaction began.
            for look in (store.ready_heads, lambda: claim(store, 1)):
                assert FEW < meter.rows_read(look) < passed * 1.1
        assert any(f"session {holder} " in each.message for each in servers.examine(store, 0))
        bloated = blocks_read_by_a_claim(store)

    def has_recovered():
        add(store, job())  # a worker goes on as ever: it runs jobs, and tidies up
        store.commit(finishing(claim(store, 1)))
        store.tidy()
        rows = meter.rows_read(lambda: claim(store, 1))
        return rows < 10 and blocks_read_by_a_claim(store) < bloated / 3

    wait_until(has_recovered, timeout=120)


@pytest.mark.backends("postgres")
def test_a_burst_after_a_vacuum_of_the_empty_table_finishes_by_key(store):
    """With statistics of no rows in many pages, a join would pair each job with every other."""
    stop_gathering_statistics(store.database)
    add(store, *(job() for _ in range(SIZE)))
    store.commit(finishing(claim(store, SIZE)))
    on_every_table(store.database, "VACUUM ANALYZE {}")
    add(store, *(job() for _ in range(SIZE)))
    meter, changes = Meter(store), finishing(claim(store, FEW))
    assert meter.rows_read(lambda: store.commit(changes)) <= 2 * FEW


@pytest.mark.backends("postgres")
def test_a_burst_is_vacuumed_away_and_a_trickle_is_left(store):
    def vacuums():
        store.tidy()
        with store.database.reading() as session:
            sql = "SELECT pg_stat_get_vacuum_count(?::regclass)"
            return session.query(sql, [store.database.live])[0][0]

    for count, expected in ((5, 0), (SIZE, 1), (5, 1)):
        add(store, *(job() for _ in range(count)))
        store.commit(finishing(claim(store, count)))
        assert vacuums() == expected
