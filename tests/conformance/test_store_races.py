"""Many clients of one store at once."""

import os
import threading
from contextlib import suppress

import pytest

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes, Query
from jobkeel.model.records import State
from tests.support import stores
from tests.support.stores import add, cell, claim, finishing, ids, job, together

pytestmark = stores.every_store
store = stores.store


def wins(store, changes):
    with suppress(Conflict):
        store.commit(changes)
        return True
    return False


def test_concurrent_claims_share_no_job_and_keep_to_their_quota(store):
    jobs = add(store, *(job() for _ in range(600)))

    def drain(number):
        taken = []
        while store.ready_heads():
            claimed = claim(store, 7, f"worker{number}")
            assert len(claimed) <= 7
            taken += claimed
            while claimed and not wins(store, finishing(claimed)):
                pass
        return ids(taken)

    assert sorted(each for taken in together(6, drain) for each in taken) == ids(jobs)
    assert store.counts() == {("default", State.SUCCEEDED): 600}


def test_one_of_several_changes_to_a_job_wins(store):
    for stored in add(store, *(job() for _ in range(15))):

        def compete(number, stored=stored):
            if number == 0:
                return bool(claim(store, 1))
            return wins(store, Changes(deleted=[stored]) if number == 1 else finishing([stored]))

        results = together(4, compete)
        claimed_it = stored.id in ids(store.search(Query(worker="worker")))
        assert sum(results[1:]) + claimed_it == 1


def test_one_of_several_takers_of_an_id_or_a_key_wins(store):
    for name in map(str, range(10)):
        assert sum(together(4, lambda _, n=name: wins(store, Changes(added=[job(n)])))) == 1
        keyed = [Changes(added=[job()], new_cells=[cell(name)]) for _ in range(4)]
        assert sum(together(4, lambda n, keyed=keyed: wins(store, keyed[n]))) == 1
    assert store.counts() == {("default", State.READY): 20}


def test_no_update_of_a_shared_cell_is_lost(store):
    store.commit(Changes(new_cells=[cell("a", b"0"), cell("b", b"0")]))

    def count(_):
        done = 0
        while done < 15:
            old = sorted(store.cells(["a", "b"]), key=lambda each: each.key)
            assert old[0].value == old[1].value
            new = [cell(each.key, b"%d" % (int(each.value) + 1)) for each in old]
            done += wins(store, Changes(added=[job()], old_cells=old, new_cells=new))

    together(4, count)
    assert [each.value for each in store.cells(["a", "b"])] == [b"60", b"60"]
    assert store.counts() == {("default", State.READY): 60}


def test_a_job_keeps_its_id_and_stays_visible_while_it_finishes_and_is_retried(store):
    add(store, job("same", tags=("t",)))
    over = threading.Event()

    def act(number):
        if number == 0:
            try:
                for state in [State.FAILED, State.READY] * 25:
                    while not wins(store, finishing(store.jobs(["same"]), state)):
                        pass
            finally:
                over.set()
        while not over.wait(0.001):
            if number == 1:
                assert not wins(store, Changes(added=[job("same")]))
            else:
                assert len(store.jobs(["same"])) == sum(store.counts().values()) == 1
                assert len(store.search(Query(label="tag:t"))) == 1

    together(3, act)


def test_housekeepers_that_race_keep_the_counts(store):
    for each in add(store, *(job() for _ in range(55))):
        store.commit(finishing([each]))
    together(4, lambda _: store.tidy())
    assert store.counts() == {("default", State.SUCCEEDED): 55}


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_store_in_use_can_be_forked(store):
    def work(name):
        for number in range(20):
            assert ids(add(store, job(f"{name}-{number}"))) == [f"{name}-{number}"]

    work("before")
    busy = threading.Thread(target=work, args=("thread",))
    busy.start()
    children = []
    for number in range(2):
        if (pid := os.fork()) == 0:
            status = 1
            try:
                work(f"child{number}")
                store.close()
                status = 0
            finally:
                os._exit(status)
        children.append(pid)
    work("during")
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
    busy.join()
    work("after")
    assert store.counts() == {("default", State.READY): 120}
