"""What the Redis store's reads cost, in commands and bytes, and its snapshots."""

import math
from contextlib import closing

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.model.changes import Cell, Changes, KeyRange, Query
from jobkeel.model.lanes import line_of
from jobkeel.model.records import UNFINISHED, State
from jobkeel.stores.redis import search, snapshot
from jobkeel.stores.redis import store as redis_store
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.servers import PrivateRedis
from tests.support.stores import LANE, add, another_store, cell, claim, finishing, ids, job
from tests.support.waiting import wait_until

store = stores.store
on_redis = pytest.mark.backends("redis")


@pytest.fixture(scope="module")
def wide():
    """A store with 3,000 queues, and a way to count the scripts and commands of a use."""
    with PrivateRedis(options=("--appendonly", "no")) as server:
        store, client = open_store(server.url + "?durable=false", "jobkeel"), server.client()
        jobs = [job(queue=f"q{n}", name=f"n{n % 500}", tags=("all", f"t{n}")) for n in range(3000)]
        cells = [cell(f"schedule:{n}", due=1.0) for n in range(3000)]
        store.commit(Changes(added=jobs, new_cells=[*cells, cell("gate:a", due=2.0)]))

        def cost(use):
            assert use()  # this also loads its script
            client.config_resetstat()
            use()
            scripts = client.info("commandstats")["cmdstat_evalsha"]["calls"]
            return scripts, client.info()["total_commands_processed"]

        with closing(store):
            yield store, [each.lane for each in jobs], cost


def test_a_workers_ordinary_uses_do_not_walk_the_queues(wide):
    store, lanes, cost = wide
    store.claim("holder", {lanes[2999]: 1}, math.inf)

    def run_one():
        add(store, job())
        store.commit(finishing(claim(store, 1)))
        return True

    for use in (
        run_one,
        lambda: store.ready_heads(limit=5),
        lambda: store.ready_heads(lanes[7]),
        lambda: store.due_cells(9, 100, ["gate:", "once:"]),
        lambda: store.search(Query(states=(State.RUNNING,), worker="holder")),
        lambda: store.search(Query(states=(State.RUNNING,), label="tag:all")),
        lambda: store.search(Query(states=UNFINISHED, label="tag:all", limit=1)),
        lambda: store.search(Query(label="tag:t7")),
        lambda: store.search(Query(queue="q7")),
        lambda: store.search(Query(name="n7")),
    ):
        assert cost(use)[1] < 70


def test_two_thousand_lanes_or_ranges_take_one_script(wide):
    store, lanes, cost = wide
    lanes, ranges = lanes[:2000], [KeyRange(f"schedule:{n}") for n in range(2000)]
    for use in (
        lambda: store.ready_heads(limit=2000),
        lambda: store.heads(3, lanes),
        lambda: store.fronts(3, lanes),
        lambda: store.rank_heads(lanes, 3),
        lambda: store.scan_ranges(ranges, 1),
        lambda: store.counts(),
        lambda: store.search(Query()),
    ):
        scripts, commands = cost(use)
        assert scripts == 1
        assert commands < 4100


@on_redis
def test_groups_that_take_several_scripts_give_the_same_answers(store, monkeypatch):
    states = State.READY, State.FAILED, State.SCHEDULED
    jobs = add(store, *(job(state=states[n % 3], queue=f"q{n * n % 11}") for n in range(90)))
    counts = store.counts()
    for most in (1, 3, 7, 1000):
        monkeypatch.setattr(search, "MOST_GROUPS", most)
        monkeypatch.setattr(redis_store, "MOST_GROUPS", most)
        assert store.counts() == counts
        for query in (
            *(Query(limit=limit) for limit in (1, 5, 40, 200)),
            Query(states=states[1:], before=jobs[50].serial, limit=20),
            Query(name="task", finished_before=200.0, limit=7),
        ):
            assert store.search(query) == list(filter(query.matches, jobs[::-1]))[: query.limit]


@on_redis
def test_a_job_that_is_claimed_from_a_line_leaves_nothing_behind(store):
    waiting = job(state=State.WAITING, tags=("t",))
    waiting.lane = line_of("gate:a", LANE)
    add(store, waiting)
    store.commit(finishing(claim(store, 1, lane=waiting.lane)))
    store.commit(Changes(deleted=store.search(Query(label="tag:t"))))
    assert len(store.server.ask("KEYS", store.server.base + "*")) == 2  # format and serial


@on_redis
def test_a_cell_that_is_deleted_unread_is_no_longer_due(store):
    store.commit(Changes(new_cells=[Cell("large:a", 0, b"1", 1.0)]))
    store.commit(Changes(old_cells=[Cell("large:a", 0, b"")], new_cells=[cell("large:a")]))
    assert store.due_cells(9, 9, ["large:"]) == []


@on_redis
def test_a_snapshot_comes_in_bounded_replies_and_ignores_later_changes(backend, store, monkeypatch):
    cells = [cell(f"large:{n}", b"%d" % n * 900_000) for n in range(10)]
    store.commit(Changes(new_cells=cells))
    jobs = add(store, *(job() for _ in range(5)))
    other, ask, sizes = another_store(backend), store.server.ask, []

    def change_and_ask(*command):
        if command[0] == "HSCAN" and other.cells(["large:0"]):
            other.commit(Changes(old_cells=cells[:2], new_cells=[cell("large:1"), cell("new")]))
            other.commit(finishing(claim(other, 2)[:1]))
            other.commit(Changes(deleted=jobs[2:4], added=[job()]))
            add(other, job(jobs[2].id))
        if isinstance(reply := ask(*command), list):
            sizes.append(sum(map(len, reply)))
        return reply

    monkeypatch.setattr(store.server, "ask", change_and_ask)
    items = list(store.snapshot())
    assert (sorted(items[:10], key=lambda each: each.key), items[10:]) == (cells, jobs)
    assert max(sizes) < snapshot.MOST_BYTES + 1_000_000
    assert ask("KEYS", store.server.base + "snapshot*") == []


@on_redis
def test_a_writer_ends_a_snapshot_that_is_no_longer_read(store):
    store.commit(Changes(added=[job()], new_cells=[cell("a")]))
    server, items = store.server, store.snapshot()
    next(items)
    add(store, job())
    (name,) = server.ask("ZRANGE", server.base + "snapshots", 0, -1)
    server.ask("ZADD", server.base + "snapshots", 0, name)  # its deadline has passed
    add(store, job())
    assert server.ask("KEYS", server.base + "snapshot*") == []
    with pytest.raises(StoreUnavailable, match="ended a snapshot"):
        list(items)


def test_a_replica_gives_a_snapshot():
    with (
        PrivateRedis(options=("--repl-diskless-sync-delay", 0)) as server,
        PrivateRedis(options=("--replicaof", "127.0.0.1", server.port)) as replica,
    ):
        store = open_store(server.url, "jobkeel")
        store.commit(Changes(added=[job("b"), job("a")], new_cells=[only := cell("a")]))
        wait_until(lambda: replica.client().exists("{jobkeel}:cell-values"))
        first, *jobs = open_store(replica.url, "jobkeel").snapshot()
        assert (first, ids(jobs)) == (only, ["b", "a"])
