"""Every method of the Store protocol, on every store."""

import math
import time
from contextlib import suppress

import pytest
from msgspec import json
from msgspec.structs import replace

from jobkeel.errors import Conflict
from jobkeel.model.changes import Cell, Changes, KeyRange, Query
from jobkeel.model.lanes import SCHEDULED, line_of
from jobkeel.model.records import Place, Record, State
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.stores import LANE, add, another_store, cell, claim, finishing, ids, job, moved
from tests.support.waiting import wait_until

pytestmark = stores.every_store
store = stores.store
LOOKALIKES = ["key", "Key", "key ", "kéy", "ke\u0301y", "k%y", "k_y", "k'\\\"?y", "k*{y}", "k😀y"]


def test_an_empty_store_answers_everything(store):
    assert store.migrate() == 0
    assert store.now() == pytest.approx(time.time(), abs=30)
    store.commit(Changes())
    store.notify()
    store.tidy()
    store.close()
    assert store.counts() == {}
    for found in (
        store.jobs([]),
        store.jobs(["none"]),
        store.cells([]),
        store.cells(["none"]),
        store.ready_heads(),
        store.rank_heads([LANE], 5),
        store.heads(5, []),
        store.fronts(5, []),
        store.fronts(5, [LANE]),
        store.scan_ranges([], 5),
        store.heads(5, [LANE]),
        store.lane(LANE, 5, math.inf),
        claim(store, 5),
        store.claim("worker", {}, math.inf),
        store.search(Query()),
        store.search(Query(states=())),
        store.search(Query(states=(), label="none")),
        store.expired(1e12, 5),
        store.scan_cells("", 5),
        store.due_cells(math.inf, 5, [""]),
        list(store.snapshot()),
    ):
        assert found == []


def test_jobs_and_cells_come_back_exactly(store):
    args = r"""{"text":"\u0000 é 😀 ' %s ? \\","n":1e22,"large":"L"}""".replace("L", "x" * 2**20)
    written = job(args=args.encode(), rank=1798732800.1234567, tags=("a",))
    cells = [Cell("bytes", 2**62 - 1, bytes(range(256)), 1798732800.1234567), Cell("empty", 0, b"")]
    store.commit(Changes(added=[written], new_cells=cells))
    (read,) = store.jobs([written.id])
    assert read.serial > 0
    assert read == replace(written, serial=read.serial)
    assert store.ready_heads() == [(written.rank, read.serial, written.lane)]
    assert sorted(store.cells(["empty", "bytes"]), key=lambda each: each.key) == cells


def test_names_that_look_alike_stay_apart(store):
    jobs = [job(text, name=text, queue=text, tags=(text,)) for text in LOOKALIKES]
    store.commit(Changes(added=jobs, new_cells=[cell(text, due=1.0) for text in LOOKALIKES]))
    assert len(store.ready_heads()) == len(LOOKALIKES)
    for text, each in zip(LOOKALIKES, jobs, strict=True):
        assert [found.key for found in store.cells([text])] == ids(store.jobs([text])) == [text]
        claimed = claim(store, 5, worker=text, lane=each.lane)
        assert ids(claimed) == ids(store.search(Query(worker=text))) == [text]
        store.commit(finishing(claimed))
    assert store.counts() == {(text, State.SUCCEEDED): 1 for text in LOOKALIKES}
    for text in LOOKALIKES:
        for query in (Query(name=text), Query(queue=text), Query(label=f"tag:{text}")):
            assert ids(store.search(query)) == [text]
        starting = sorted(other for other in LOOKALIKES if other.startswith(text))
        assert sorted(ids(store.search(Query(id_prefix=text)))) == starting
        assert [found.key for found in store.scan_cells(text, 20)] == starting[::-1]
        assert sorted(found.key for found in store.due_cells(2, 20, [text])) == starting


def test_the_longest_names_fit(store):
    parameters = ",".join(f"parameter_{number}" for number in range(100))
    longest = job("i" * 128, name="n" * 200, queue="q" * 100, parameters=parameters)
    add(store, replace(longest, tags=("t" * 200,)))
    store.commit(finishing(claim(store, 1, "w" * 300, longest.lane)))
    assert store.counts() == {("q" * 100, State.SUCCEEDED): 1}


def test_a_conflict_of_any_kind_applies_nothing(store):
    live, done, other, gone = add(store, job(), job(state=State.FAILED), job(), job())
    taken, spare = cell("taken"), cell("spare")
    store.commit(Changes(deleted=[gone], new_cells=[taken, spare]))
    before = list(store.snapshot()), store.counts(), store.heads(9, [LANE]), store.ready_heads()
    for bad in (
        Changes(added=[job(live.id)]),
        Changes(added=[job(done.id)]),
        Changes(added=[job(live.id, State.SKIPPED)]),
        finishing([replace(live, token=live.token - 1)]),
        finishing([replace(done, token=done.token + 1)], State.READY),
        finishing([gone]),
        Changes(deleted=[replace(live, token=live.token + 1)]),
        Changes(deleted=[gone]),
        Changes(old_cells=[replace(taken, version=taken.version ^ 1)]),
        Changes(old_cells=[cell("absent")]),
        Changes(new_cells=[cell("taken")]),
    ):
        bad.added.insert(0, job(tags=("new",)))
        bad.replaced.append((other, moved(other, State.CANCELLED)))
        bad.old_cells.append(spare)
        bad.new_cells.append(cell("new", due=1.0))
        with pytest.raises(Conflict):
            store.commit(bad)
        lanes = store.heads(9, [LANE]), store.ready_heads()
        assert (list(store.snapshot()), store.counts(), *lanes) == before


def test_a_commit_that_is_sent_again_has_no_effect(store):
    first = cell("a")
    for changes in (
        Changes(added=[job("one")], fresh=True),
        Changes(new_cells=[first]),
        Changes(old_cells=[first], new_cells=[cell("a")]),
        finishing(add(store, job("two"))),
    ):
        store.commit(changes)
        with pytest.raises(Conflict):
            store.commit(changes)
    assert store.counts() == {("default", State.READY): 1, ("default", State.SUCCEEDED): 1}


def test_serials_rise_and_never_come_again(store):
    first = add(store, job("z"), job("m", State.SKIPPED, tags=("t",)), job("a", tags=("t",)))
    store.commit(Changes(deleted=first))
    store.close()
    serials = [each.serial for each in first + add(store, job("z"))]
    assert serials == sorted(set(serials))
    assert store.search(Query(label="tag:t")) == []


def test_a_claim_takes_the_front_of_each_lane(store):
    late, later, urgent, mail, _ = add(
        store, job("b"), job("a"), job(rank=-5), job(queue="mail"), job(queue="mail")
    )
    claimed = store.claim("one", {LANE: 2, mail.lane: 1}, store.now() + 60)
    running = {"state": State.RUNNING, "worker": "one", "token": 2, "claim": 2}
    expected = {each.id: replace(each, **running) for each in (urgent, late, mail)}
    assert {each.id: each for each in claimed} == expected
    assert {each.id: each for each in store.jobs(list(expected))} == expected
    assert store.lane(LANE, 5) == [later]
    with pytest.raises(Conflict):
        store.commit(finishing([late], State.CANCELLED))


def test_a_claim_after_the_lease_takes_nothing(store):
    waiting = add(store, job())
    assert store.claim("late", {LANE: 1}, store.now() - 0.001) == []
    assert store.lane(LANE, 1) == waiting


def test_a_running_job_can_change_and_stay_claimed(store):
    add(store, job())
    (running,) = claim(store, 1)
    noted = replace(running, token=running.token + 1, progress=0.5)
    store.commit(Changes(replaced=[(running, noted)]))
    assert store.search(Query(worker="worker")) == [noted]
    assert claim(store, 1, "other") == store.ready_heads() == []
    store.commit(finishing([noted], State.READY))
    assert [each.token for each in claim(store, 1, "other")] == [noted.token + 2]


def test_a_large_finish_touches_only_its_own_jobs_and_checks_each(store):
    add(store, *(job(rank=-1 if number % 7 == 0 else 0) for number in range(900)))
    claimed = claim(store, 800)
    ending = [each for each in claimed if each.serial % 5]
    noted = replace(ending[300], token=ending[300].token + 1, progress=0.5)
    store.commit(Changes(replaced=[(ending[300], noted)]))
    with pytest.raises(Conflict):
        store.commit(finishing(ending))
    assert store.counts() == {("default", State.RUNNING): 800, ("default", State.READY): 100}
    store.commit(finishing([*ending[:300], noted, *ending[301:]][::-1]))
    running = store.search(Query(states=(State.RUNNING,), limit=900))
    assert set(ids(running)) == set(ids(claimed)) - set(ids(ending))
    assert store.counts()["default", State.SUCCEEDED] == len(ending)
    assert store.counts()["default", State.READY] == 100


def test_times_include_their_bound(store):
    add(store, *(job(f"due{n}", State.SCHEDULED, rank=n + 0.5) for n in (3, 1, 2)))
    add(store, *(job(f"old{n}", State.SUCCEEDED, expires=n + 0.5) for n in (3, 1, 2)))
    add(store, job("kept", State.FAILED))
    store.commit(Changes(new_cells=[cell(f"c{n}", due=n + 0.5) for n in (3, 1, 2)] + [cell("d")]))
    assert store.ready_heads() == []
    assert ids(store.lane(SCHEDULED, 9, until=2.5)) == ["due1", "due2"]
    assert ids(store.expired(2.5, 9)) == ["old1", "old2"]
    assert ids(store.expired(1e12, 1)) == ["old1"]
    assert [each.key for each in store.due_cells(2.5, 9, [""])] == ["c1", "c2"]
    assert [each.key for each in store.due_cells(9, 1, ["x", "c3"])] == ["c3"]
    assert [each.key for each in store.scan_cells("c", 9, before="c3")] == ["c2", "c1"]


def test_thousands_at_once(store):
    """More than fit in one statement, one page or one call of a script."""
    size, places = 8200, (Place("batch:b"),)
    jobs = [
        job(places=places, name=f"task{n % 60}" if n % 100 == 1 else "task") for n in range(size)
    ]
    cells = [cell(f"c{number:05}", due=float(number)) for number in range(size)]
    store.commit(Changes(added=jobs, new_cells=cells))
    claimed = store.claim("worker", {each.lane: size for each in jobs}, math.inf)
    store.commit(finishing(claimed, expires=1.0))
    newest_first = ids(jobs)[::-1]
    assert ids(store.search(Query(label="batch:b", limit=2**31 - 1))) == newest_first
    assert ids(store.search(Query(limit=2500))) == newest_first[:2500]
    assert store.due_cells(size, 3, ["c0819"]) == cells[8190:8193]
    assert len(store.cells([each.key for each in cells])) == size
    store.commit(Changes(deleted=store.jobs(ids(jobs)), old_cells=cells))
    assert (list(store.snapshot()), store.counts()) == ([], {})


@pytest.mark.parametrize("count", [2, 5, 115, 1000])
def test_a_bulk_insert_that_fails_at_its_last_row_stores_nothing(store, count):
    add(store, job("taken"))
    with pytest.raises(Conflict):
        store.commit(Changes(added=[*(job() for _ in range(count - 1)), job("taken")], fresh=True))
    assert store.counts() == {("default", State.READY): 1}


def test_jobs_of_any_size_and_kind_come_whole_through_one_claim_and_one_finish(store):
    sizes = [0, 5000, 1, 900_000, 3500, *[800_000] * 5, 2]
    texts = [json.encode({"text": "é\x1e-\n" + "x" * size}) for size in sizes]
    add(store, *(job(args=text) for text in texts), job(name="other"))
    quotas = {head.lane: 20 for head in store.ready_heads()}
    claimed = sorted(store.claim("worker", quotas, math.inf), key=lambda each: each.serial)
    assert [bytes(each.args) for each in claimed] == [*texts, b"{}"]
    ended = [moved(each, State.SUCCEEDED, expires=9.0) for each in claimed]
    ended[2] = moved(claimed[2], State.FAILED)
    store.commit(Changes(replaced=list(zip(claimed, ended, strict=True))))
    assert store.search(Query()) == ended[::-1]
    assert store.counts() == {("default", State.SUCCEEDED): 11, ("default", State.FAILED): 1}
    assert len(store.expired(9.0, 20)) == 11


def test_a_large_label_gives_its_newest_matches_however_rare(store):
    states = [State.FAILED] * 3 + [State.READY] * 3 + [State.SUCCEEDED] * 600
    tagged = [job(state=state, tags=("large",)) for state in states]
    stored = add(store, *tagged, job(state=State.FAILED), job(state=State.FAILED, tags=("other",)))
    for wanted in (tuple(State), (State.FAILED,), (State.READY,), (State.READY, State.FAILED)):
        for before in (None, stored[2].serial, stored[400].serial):
            query = Query(label="tag:large", states=wanted, before=before, limit=5)
            expected = [each.id for each in reversed(stored) if query.matches(each)][:5]
            assert [each.id for each in store.search(query)] == expected


def test_a_search_spans_many_names(store):
    jobs = [job(state=State.SUCCEEDED, name=f"name{n * 7 % 130}") for n in range(390)]
    stored = add(store, *jobs)[::-1]
    assert store.search(Query(limit=20)) == stored[:20]
    assert store.search(Query(limit=200, before=stored[99].serial)) == stored[100:300]


def test_counts_survive_housekeeping(store):
    for each in add(store, *(job(queue=f"q{number % 2}") for number in range(60))):
        store.commit(finishing([each]))
    store.tidy()
    assert store.counts() == {("q0", State.SUCCEEDED): 30, ("q1", State.SUCCEEDED): 30}
    assert len(store.search(Query(queue="q1"))) == 30


def test_a_snapshot_ignores_later_commits(backend, store):
    jobs = add(store, *(job(state=State.READY if n % 2 else State.FAILED) for n in range(900)))
    cells = [cell(f"c{number:03}") for number in range(300)]
    store.commit(Changes(new_cells=cells))
    snapshot = store.snapshot()
    first = next(snapshot)
    other = another_store(backend)
    other.commit(finishing(claim(other, 300)))
    other.commit(Changes(added=[job()], deleted=jobs[::2], old_cells=cells, new_cells=[cell("z")]))
    items = [first, *snapshot]
    assert sorted((i for i in items if isinstance(i, Cell)), key=lambda each: each.key) == cells
    records = [item for item in items if isinstance(item, Record)]
    assert [each for each in records if each.lane] == jobs[1::2]
    assert [each for each in records if not each.lane] == jobs[::2]


def test_an_abandoned_snapshot_holds_nothing(store):
    add(store, job(), job())
    snapshot = store.snapshot()
    next(snapshot)
    snapshot.close()
    add(store, job())
    assert len(list(store.snapshot())) == 3


@pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
def test_a_listener_hears_of_new_work_and_is_otherwise_quiet(backend, store):
    listener, producer = store.listen(), another_store(backend)
    try:
        for _ in range(2):
            wait_until(lambda: not listener.wait(0.05))
            add(producer, job())
            producer.notify()
            assert listener.wait(30)
    finally:
        listener.close()


def test_prefixes_keep_apps_apart(backend, store):
    add(store, job("same"))
    neighbour = open_store(backend.url, backend.prefix + "_2")
    neighbour.migrate()
    assert neighbour.counts() == {}
    add(neighbour, job("same", queue="other"))
    assert store.counts() == {("default", State.READY): 1}


@pytest.mark.parametrize("writes", [True, False])
def test_a_commit_checks_what_was_only_read(store, writes):
    [live, done], kept = add(store, job(), job(state=State.FAILED)), cell("kept")
    store.commit(Changes(new_cells=[kept]))
    jobs = {live.id: live.token, done.id: done.token, "absent": None}
    cells = {"kept": kept.version, "absent": None}
    wrong = [({id: 7}, {}) for id in jobs] + [({id: None}, {}) for id in (live.id, done.id)]
    wrong += [({}, {"kept": 7}), ({}, {"kept": None}), ({}, {"absent": 7})]
    new = [job()] * writes
    for other_jobs, other_cells in wrong:
        with pytest.raises(Conflict):
            store.commit(
                Changes(added=new, read_jobs=jobs | other_jobs, read_cells=cells | other_cells)
            )
    store.commit(Changes(added=new, read_jobs=jobs, read_cells=cells))
    assert len(list(store.snapshot())) == 3 + writes


@pytest.mark.parametrize("present", [True, False])
def test_of_two_commits_that_each_read_what_the_other_writes_one_fails(store, present):
    for turn in range(25):
        pair = [cell(f"{turn}{side}") for side in "ab"]
        if present:
            store.commit(Changes(new_cells=pair))

        def commit(side, pair=pair):
            own, other = pair[side], pair[1 - side]
            write = {"old_cells" if present else "new_cells": [own]}
            with suppress(Conflict):
                store.commit(
                    Changes(**write, read_cells={other.key: other.version if present else None})
                )
                return True

        if not present and turn == 3:
            break  # PostgreSQL takes a second to find each deadlock
        assert stores.together(2, commit) != [True, True]


def test_ready_heads_come_in_pages_by_prefix(store):
    queues = [f"q{number:03}" for number in range(120)]
    stored = add(store, *(job(queue=queue, rank=rank) for rank in (1, 0) for queue in queues))
    add(store, job(state=State.SCHEDULED), replace(job(), lane=line_of("gate", LANE)))
    heads = [(0, each.serial, each.lane) for each in stored[120:]]
    assert store.ready_heads() == store.ready_heads("") == heads
    assert store.ready_heads(limit=50) == heads[:50]
    assert store.ready_heads(after=heads[49][2], limit=60) == heads[50:110]
    assert store.ready_heads(after=heads[-1][2]) == store.ready_heads(limit=0) == []
    assert store.ready_heads("r\x1fq01") == store.ready_heads("r\x1fq01", "r\x1fq") == heads[10:20]
    assert store.ready_heads("r\x1fq01", heads[16][2], 2) == heads[17:19]
    assert store.ready_heads(heads[7][2]) == [heads[7]]
    claim(store, 2, lane=heads[0][2])
    assert store.ready_heads(limit=1) == [heads[1]]


def test_the_fronts_of_many_lanes_are_read_and_claimed_at_once(store):
    stored = add(store, *(job(queue=f"q{n}", rank=rank) for n in range(120) for rank in (2, 1, 1)))
    lanes = [each.lane for each in stored[::3]]

    def by_lane(jobs):
        return sorted(jobs, key=lambda each: lanes.index(each.lane))

    fronts = [each for each in stored if each.rank == 1]
    assert by_lane(store.fronts(2, [*lanes, "none"])) == fronts
    assert sorted(store.heads(2, lanes)) == [(1, each.serial, each.lane) for each in fronts]
    assert by_lane(store.rank_heads(lanes, 5)) == by_lane(stored[1::3] + stored[::3])
    assert by_lane(store.rank_heads(lanes, 1)) == stored[1::3]
    claimed = store.claim("worker", dict.fromkeys(lanes, 2), math.inf)
    assert sorted(ids(claimed)) == sorted(ids(fronts))
    assert by_lane(store.fronts(5, lanes)) == stored[::3]


def test_each_range_gives_its_own_last_cells(store):
    cells = [cell(f"{number}:{part}") for number in range(120) for part in "abc"]
    store.commit(Changes(new_cells=cells))
    found = store.scan_ranges([KeyRange(f"{number}:") for number in range(120)], 2)
    assert found == [[cells[3 * number + 2], cells[3 * number + 1]] for number in range(120)]
    ranges = [KeyRange("0:", "0:c"), KeyRange("none"), KeyRange("", "0:b"), KeyRange("1:", "0")]
    assert store.scan_ranges(ranges, 5) == [cells[1::-1], [], cells[:1], []]
    assert store.scan_ranges([KeyRange("")], 1) == [[cells[29]]]


def test_a_job_that_is_claimed_from_a_line_is_running(store):
    line = line_of("gate", LANE)
    waiting = replace(job(tags=("t",)), state=State.WAITING, lane=line)
    first, second = add(store, waiting, replace(waiting, id="second"))
    assert store.ready_heads() == []
    (running,) = claim(store, 1, lane=line)
    assert running == replace(first, state=State.RUNNING, worker="worker", token=2, claim=2)
    assert store.counts() == {("default", State.RUNNING): 1, ("default", State.WAITING): 1}
    assert store.search(Query(worker="worker")) == store.jobs([first.id]) == [running]
    for label in (None, "tag:t"):
        assert store.search(Query(states=(State.RUNNING,), label=label)) == [running]
        assert store.search(Query(states=(State.WAITING,), label=label)) == [second]
    store.commit(finishing([running]))
    assert store.counts() == {("default", State.SUCCEEDED): 1, ("default", State.WAITING): 1}
