"""Claims and commits take one of several ways, by their size and by what the server can run."""

import math

import pytest
from msgspec.structs import replace

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes, Query
from jobkeel.model.records import State
from jobkeel.stores.sql import mysql_lanes
from jobkeel.stores.sql.mysql import MOST_TOKENS
from jobkeel.stores.sql.mysql_claim import FEW
from jobkeel.stores.sql.mysql_session import MysqlSession
from tests.support import stores
from tests.support.stores import LANE, add, another_store, cell, claim, finishing, job, together

pytestmark = pytest.mark.backends("mysql")
store = stores.store
sizes = pytest.mark.parametrize("size", [3, 3 * FEW])
ODD = ["'", "\\", "\\'", "'); DO 1; -- ", "?", "%s", "%", "/*", '"', "é\U0001f600", "\n\x1a", "a "]


@pytest.fixture(autouse=True, params=["as the server is", "without blocks"])
def server(request, monkeypatch):
    """On MariaDB, the second runs the statements that MySQL would get."""
    connect = MysqlSession.__init__

    def without_blocks(session, options):
        connect(session, options)
        session.runs_blocks = False

    if request.param == "without blocks":
        monkeypatch.setattr(MysqlSession, "__init__", without_blocks)


@pytest.mark.parametrize("copies", [1, FEW + 1])
def test_odd_text_stays_text(store, copies):
    for odd in ODD[: len(ODD) if copies == 1 else 7]:
        jobs = [job(f"{odd}{n}", queue=odd, name=odd, tags=(odd,)) for n in range(copies)]
        add(store, *jobs)
        running = store.claim(odd, {jobs[0].lane: copies}, math.inf)
        assert {each.id for each in running} == {each.id for each in jobs}
        assert len(store.search(Query(worker=odd, limit=999))) == copies
        store.commit(finishing(running))
        assert store.counts()[odd, State.SUCCEEDED] == copies


@pytest.mark.parametrize("more", [[], [b"\xff'", b"\xbf\\"]])
def test_any_bytes_are_stored_whole(store, more):
    values = [*(odd.encode() for odd in ODD), b"", b"\0", *more]
    cells = [cell(f"{n:02}", value, due=[None, 0.1][n % 2]) for n, value in enumerate(values)]
    store.commit(Changes(new_cells=cells))
    assert store.scan_cells("", 99) == cells[::-1]


@sizes
def test_a_claim_takes_the_first_jobs_by_rank_and_then_by_serial(store, size):
    ranks = [0.1, -1 / 3, 1e300]
    jobs = add(store, *(job(rank=ranks[n % 3]) for n in range(3 * size + 3)))
    waiting = [each.id for each in sorted(jobs, key=lambda each: (each.rank, each.serial))]
    assert store.claim("late", {LANE: size}, 0.0) == []
    while waiting:
        running = store.claim("worker", {"none": size, LANE: size}, math.inf)
        assert {each.id for each in running} == set(waiting[:size])
        assert sorted(store.jobs(waiting[:size]), key=str) == sorted(running, key=str)
        assert {each.lane for each in running} == {LANE}
        del waiting[:size]
    assert claim(store, size) == []


@sizes
def test_no_job_is_claimed_twice(backend, store, size):
    jobs = add(store, *(job() for _ in range(8 * size)))

    def drain(number):
        own, found = another_store(backend), []
        while running := own.claim(f"worker {number}", {LANE: size}, math.inf):
            found += running
        return found

    claimed = [each.id for found in together(4, drain) for each in found]
    assert sorted(claimed) == sorted(each.id for each in jobs)


@pytest.mark.parametrize("tokens", [2, MOST_TOKENS + 1])
@sizes
def test_one_changed_job_undoes_the_whole_commit(store, size, tokens):
    add(store, *(replace(job(), token=1 + n % tokens) for n in range(size * 4)))
    running = claim(store, size * 4)
    right = finishing(running)
    wrong = finishing([replace(running[0], token=running[1].token), *running[1:]])
    wrong.new_cells = [cell("written first")]
    with pytest.raises(Conflict):
        store.commit(wrong)
    assert store.counts() == {("default", State.RUNNING): size * 4}
    assert store.scan_cells("", 9) == []
    store.commit(right)
    assert store.counts() == {("default", State.SUCCEEDED): size * 4}


@pytest.mark.parametrize("lanes", [0, 1, 2, 40])
def test_every_ready_lane_is_read_at_a_cost_that_follows_their_number(store, lanes, monkeypatch):
    monkeypatch.setattr(mysql_lanes, "LONGEST_ANSWER", 3000)
    queues = [f"{ODD[n % len(ODD)]}{n}".ljust(200, "x") for n in range(lanes)]
    jobs = add(store, *(job(queue=queue, rank=-n / 3) for n, queue in enumerate(queues)))
    heads = sorted(jobs, key=lambda each: each.lane.encode())

    def selects():
        with store.database.reading() as session:
            return int(session.query("SHOW SESSION STATUS LIKE 'Com_select'")[0][1])

    before = selects()
    assert store.ready_heads() == [(each.rank, each.serial, each.lane) for each in heads]
    assert selects() - before <= 4 * lanes + 10
    assert [each.lane for each in store.ready_heads(limit=35)] == [each.lane for each in heads[:35]]
