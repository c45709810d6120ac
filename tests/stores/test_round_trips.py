"""What a call costs in messages to the server, in rows read and in bytes."""

import math

import pytest

from jobkeel.model.changes import Cell, Changes, KeyRange, Query
from jobkeel.model.records import State
from jobkeel.stores.sql.mysql_session import MysqlSession
from jobkeel.stores.sql.postgres_psycopg import PsycopgSession
from jobkeel.stores.sql.sqlite import SqliteSession
from tests.stores.test_plans import Meter
from tests.support import stores
from tests.support.stores import add, another_store, cell, claim, finishing, job, moved

pytestmark = pytest.mark.backends("postgres", "mysql")
every_database = pytest.mark.backends("sqlite", "postgres", "mysql")
store = stores.store


@pytest.fixture
def answers(monkeypatch):
    """Runs an action, and gives the answer to each message that it sent."""
    seen = []

    def record(method):
        def recorded(*arguments):
            seen.append(method(*arguments))
            return seen[-1]

        return recorded

    for session, names in {
        PsycopgSession: ("query", "execute", "copy"),
        SqliteSession: ("query", "execute"),
        MysqlSession: ("send",),
    }.items():
        for name in names:
            monkeypatch.setattr(session, name, record(getattr(session, name)))

    def run(action):
        seen.clear()
        action()
        return list(seen)

    return run


@pytest.mark.backends("postgres", "pgbouncer", "mysql")
def test_a_small_commit_or_a_claim_takes_one_round_trip_or_on_mysql_two_at_most(
    backend, store, answers
):
    add(store, job(), job(), job())
    running = claim(store, 2)
    old, read = add(store, job(state=State.FAILED, tags=("t",)), job(queue="other"))
    changed, kept = cell("changed"), cell("kept")
    store.commit(Changes(new_cells=[changed, kept, Cell("constant", 0, b"1")]))
    reads = {
        "read_jobs": {read.id: 1, "no": None},
        "read_cells": {"kept": kept.version, "no": None},
    }
    everything = Changes(
        added=[job(tags=("t",)), job(state=State.SKIPPED, tags=("t",))],
        replaced=[
            (running[0], moved(running[0], State.SUCCEEDED)),
            (running[1], moved(running[1], State.SCHEDULED)),
        ],
        deleted=[old],
        old_cells=[changed, Cell("constant", 0, b"")],
        new_cells=[cell("changed", due=1.0), cell("large", b"x" * 2**20)],
        **reads,
    )
    checked = 2 if backend.name == "mysql" else 1
    for changes, trips in (
        (Changes(added=[job()], fresh=True), 1),
        (Changes(added=[job()], new_cells=[cell("new")], fresh=True), 1),
        (Changes(**reads), 1),
        (everything, checked),
    ):
        assert len(answers(lambda changes=changes: store.commit(changes))) == trips
    with store.database.reading() as session:
        unchecked = 1 if getattr(session, "runs_blocks", True) else 2
    assert len(answers(lambda: running.extend(claim(store, 3)))) == unchecked
    assert len(answers(lambda: store.commit(finishing(running[2:])))) == unchecked
    assert len(store.search(Query(label="tag:t"))) == 2
    keys = [each.key for each in store.scan_cells("", 9)]
    assert keys == ["new", "large", "kept", "changed"]


@every_database
def test_many_lanes_cost_few_round_trips_and_only_the_rows_that_are_wanted(backend, store, answers):
    count, depth = 300, 30
    jobs = [job(queue=f"q{number:03}") for number in range(count) for _ in range(depth)]
    cells = [cell(f"{number}:{part}") for number in range(count) for part in range(depth)]
    store.commit(Changes(added=jobs, new_cells=cells, fresh=True))
    lanes, meter = [each.lane for each in jobs[::depth]], Meter(store)
    ranges = [KeyRange(f"{number}:") for number in range(count)]
    for call, trips_on_mysql in (
        (store.ready_heads, 1),
        (lambda: store.heads(1, lanes), 1),
        (lambda: store.fronts(1, lanes), 1),
        (lambda: store.rank_heads(lanes, 5), 2),
        (lambda: store.scan_ranges(ranges, 1), 1),
        (lambda: store.claim("worker", dict.fromkeys(lanes, 1), math.inf), 2),
    ):
        if backend.name != "sqlite":
            assert len(answers(call)) == (trips_on_mysql if backend.name == "mysql" else 1)
        # SQLite's meter counts instructions, of which each statement needs some.
        assert meter.rows_read(call) < count * (25 if backend.name == "sqlite" else 6)
    assert meter.rows_read(lambda: store.ready_heads(after=lanes[100], limit=5)) < 100


@every_database
def test_many_kinds_cost_few_queries(store, answers):
    jobs = [job(state=State.FAILED, queue=f"q{n % 600}", name=f"n{n % 200}") for n in range(1200)]
    stored = add(store, *jobs, *(job(state=State.FAILED) for _ in range(70)))
    assert store.search(Query()) == stored[::-1][:100]
    assert list(store.snapshot()) == stored
    for call in (store.counts, lambda: store.search(Query()), lambda: list(store.snapshot())):
        assert len(answers(call)) <= 12


@every_database
def test_a_snapshot_reads_a_few_megabytes_at_a_time(store, answers):
    large = b"1" * 2**20
    jobs = [job(state=state, args=large) for state in (State.READY, State.FAILED) for _ in range(6)]
    store.commit(Changes(added=jobs, new_cells=[cell(f"c{number}", large) for number in range(6)]))

    def size(answer):
        if isinstance(answer, list | tuple):
            return sum(map(size, answer))
        return len(answer) if isinstance(answer, bytes) else 0

    sizes = [size(answer) for answer in answers(lambda: list(store.snapshot()))]
    assert max(sizes) < 5 * len(large) < 18 * len(large) < sum(sizes)


def test_one_worker_folds_the_tallies_and_the_others_do_not_wait(backend, store, answers):
    for each in add(store, *(job() for _ in range(60))):
        store.commit(finishing([each]))
    database, other = store.database, another_store(backend)

    def tallies():
        with database.reading() as session:
            return [row[0] for row in session.query(f"SELECT serial FROM {database.tallies}")]

    first = min(tallies())
    other.now()
    with database.writing() as folding:
        folding.query(f"SELECT 1 FROM {database.tallies} WHERE serial = ? FOR UPDATE", [first])
        assert len(answers(other.tidy)) == 4  # the look, BEGIN, the lock that is skipped, COMMIT
    assert len(tallies()) == 60
    store.tidy()
    assert len(tallies()) == len(answers(other.tidy)) == 1
    assert store.counts() == {("default", State.SUCCEEDED): 60}


@pytest.mark.backends("postgres")
def test_one_workers_vacuum_serves_the_others(backend, store):
    workers = [store, another_store(backend)]
    for worker in workers:
        worker.commit(Changes(deleted=add(worker, *(job() for _ in range(2100)))))
        worker.database._vacuums[worker.database.live]._took = 60
    for worker in workers:
        worker.tidy()
    with store.database.reading() as session:
        sql = "SELECT pg_stat_get_vacuum_count(?::regclass)"
        assert session.query(sql, [store.database.live]) == [(1,)]


@pytest.mark.backends("mysql")
def test_listeners_look_less_often_as_more_of_them_come(store):
    listeners = [store.listen() for _ in range(8)]
    try:
        listeners[0].wait(0)
        assert listeners[0]._poller.pauses == (0.04, 0.2)
    finally:
        for listener in listeners:
            listener.close()
