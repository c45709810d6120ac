import os
import threading
from contextlib import closing

import pytest

from jobkeel.errors import ConfigurationError, StoreUnavailable
from jobkeel.model.changes import Query
from jobkeel.stores import pool as pools
from jobkeel.stores.pool import UNSTATED, Pool, split_pool_size
from tests.support.stores import add, another_store, job, together
from tests.support.waiting import wait_until


class Connection:
    def close(self):
        pass


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(pools, "LONGEST_WAIT", 0.01)


def test_the_size_comes_from_the_url():
    assert split_pool_size("x://h/d") == ("x://h/d", UNSTATED)
    assert split_pool_size("x://h/d?pool_size=3") == ("x://h/d", 3)
    for options in ("pool_size=3&a=b", "a=b&pool_size=3"):
        assert split_pool_size(f"x://h/d?{options}") == ("x://h/d?a=b", 3)
    for bad in ("", "1", "-4", "many", "2.5"):
        with pytest.raises(ConfigurationError, match="pool_size must be a whole number, 2 or more"):
            split_pool_size(f"x://h/d?pool_size={bad}")


def test_a_wait_that_runs_out_names_the_cause_and_the_cure(impatient):
    pool = Pool(Connection, size=2, description="x://h/d")
    first, _ = pool.take(), pool.take()
    with pytest.raises(StoreUnavailable, match=r"x://h/d .* all of .* 2 connections.*pool_size=4"):
        pool.take()
    pool.drop(first)
    assert pool.take() is not first


def test_a_failed_connect_uses_up_nothing(impatient):
    pool = Pool(lambda: 1 / 0, size=2)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            pool.take()


def test_waiters_are_served_in_order():
    pool, served = Pool(Connection, size=2), []
    first, _ = pool.take(), pool.take()

    def use(number):
        with pool.lend():
            served.append(number)

    threads = [threading.Thread(target=use, args=(number,)) for number in range(5)]
    for count, thread in enumerate(threads, 1):
        thread.start()
        wait_until(lambda count=count: len(pool._own().waiting) == count)
    pool.give_back(first)
    use("last")
    assert served == [0, 1, 2, 3, 4, "last"]


def test_slow_reads_leave_room_for_the_rest(impatient):
    pool = Pool(Connection, size=2)
    pool.take(slow=True)
    with pytest.raises(StoreUnavailable, match="slow reads"):
        together(1, lambda _: pool.take(slow=True))
    together(1, lambda _: pool.take())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_connections_of_its_own(impatient):
    pool = Pool(Connection, size=2)
    parents = [pool.take(), pool.take()]
    if (child := os.fork()) == 0:
        try:
            pool.give_back(parents[0])
            os._exit(pool.take() in parents or pool.take() in parents)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.backends("postgres", "mysql")
def test_many_threads_share_a_few_connections(backend):
    url = f"{backend.url}{'&' if '?' in backend.url else '?'}pool_size=2"
    sql = "SELECT CONNECTION_ID()" if backend.name == "mysql" else "SELECT pg_backend_pid()"
    with closing(another_store(backend, url)) as store:

        def use(_):
            add(store, job())
            store.counts()
            with store.database.reading() as session:
                return session.query(sql)[0][0]

        assert len(set(together(100, use))) <= 2
        for _ in store.snapshot():  # which holds one of the two
            assert len(store.search(Query(limit=1))) == 1
