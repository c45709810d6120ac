"""Many threads deciding on one batch, key or gate at the same time."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from jobkeel import Concurrency, Debounce
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import gates, keys, runs, submission, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.retry import Retry
from jobkeel.runtime.inline import InlineWorker
from tests.support.backends import STORES
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends(*STORES)
THREADS, PATIENCE = 4, 120


def together(*tasks):
    barrier = threading.Barrier(len(tasks))

    def run(task):
        barrier.wait()
        return task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        return list(pool.map(run, tasks))


def define(app, name, **options):
    def work(n: int = 0) -> None: ...

    return app.job(work, name=name, **options)


def fire_timers(connection):
    due = [cell.key for cell in connection.store.due_cells(connection.clock.now(), 100, TIMED)]
    connection.transact(partial(timers.fire_timers, keys=due), patience=PATIENCE)


def work(app, is_over, on_run=lambda job: None):
    """Play a worker for the jobs named "member"."""
    connection, deadline = app.connection(), time.monotonic() + PATIENCE

    def succeed(unit, claimed):
        for job in unit.jobs(job.id for job in claimed).values():
            runs.conclude(unit, job, Outcome(Ending.SUCCEEDED), Retry())

    worker = InlineWorker(app, connection)
    while not is_over():
        assert time.monotonic() < deadline
        lanes = [head.lane for head in connection.store.ready_heads()]
        lanes = [lane for lane in lanes if parse_ready_lane(lane).name == "member"]
        claimed = [job for lane in lanes for job in worker.claim(lane, 3)]
        for job in claimed:
            on_run(job)
        if claimed:
            connection.transact(partial(succeed, claimed=claimed), patience=PATIENCE)
            for job in claimed:
                worker.ended(job, Ending.SUCCEEDED)
        else:
            fire_timers(connection)
            time.sleep(0.005)


def test_racing_members_of_a_batch_of_chains_count_once_and_call_back_once(app):
    member, callback = define(app, "member"), define(app, "callback")
    chains = [app.chain(member.bind(n), member.bind(n + 100)) for n in range(40)]
    batch = app.batch(chains, then=callback.bind(1), finally_=callback.bind(2)).enqueue()
    ran = []
    together(*[partial(work, app, lambda: batch.info().finished, ran.append)] * THREADS)
    assert (batch.info().total, batch.info().succeeded, len(ran)) == (80, 80, 80)
    assert sorted(job.args["n"] for job in app.jobs(name="callback")) == [1, 2]


def test_racing_producers_store_one_job_for_each_key(app):
    unique = define(app, "unique", unique=True)
    debounced = define(app, "debounced", debounce=Debounce("{n}", 3600))

    def produce():
        return [job.enqueue(n) for n in range(8) for job in (unique, debounced)]

    for handles in zip(*together(*[produce] * THREADS), strict=True):
        assert len({handle.id for handle in handles}) == 1
        assert Counter(handle.duplicate for handle in handles) == {False: 1, True: THREADS - 1}
    assert len(app.jobs()) == app.cancel_all() == 16
    assert app.connection().store.scan_cells(keys.KEY, 10) == []


def test_a_gate_loses_no_waiter_between_racing_producers_and_workers(app):
    member, ran = define(app, "member", limits=[Concurrency("one")]), []

    def check_alone(job):
        assert app.counts()["succeeded"] == len(ran)  # so the one before it has ended
        ran.append(job.id)

    produce = lambda: [member.enqueue(n).id for n in range(15)]  # noqa: E731
    consume = partial(work, app, lambda: len(ran) == 30, check_alone)
    for sent in together(produce, produce, consume, consume)[:2]:
        assert [job_id for job_id in ran if job_id in sent] == sent
    connection = app.connection()
    wait_until(lambda: fire_timers(connection) or not connection.store.scan_cells(gates.GATE, 1))


def test_a_batch_is_cancelled_whole_under_busy_workers(app):
    member, callback = define(app, "member"), define(app, "callback")
    last = member.bind().with_options(delay=3600)  # so that workers cannot finish it first
    batch = app.batch([*map(member.bind, range(399)), last], finally_=callback.bind()).enqueue()
    busy = threading.Event()

    def cancel():
        assert busy.wait(PATIENCE)
        batch.cancel()

    together(cancel, *[partial(work, app, lambda: batch.info().finished, lambda _: busy.set())] * 2)
    info, states = batch.info(), Counter(job.state for job in batch.jobs())
    assert states == {"succeeded": info.succeeded, "cancelled": info.cancelled}
    assert (info.total, len(app.jobs(name="callback"))) == (400, 1)


def test_a_slow_decision_is_not_starved_by_quick_ones(app):
    member, connection = define(app, "member"), app.connection()
    key = f"batch:{app.batch([]).enqueue().id}"
    done, quick_commits = threading.Event(), []

    def add(unit, count=1):
        plans = app.producer.prepare([member.bind()] * count, {})[1].plans
        submission.add_members(unit, key, plans)

    def add_slowly(unit):
        add(unit, 100)
        time.sleep(0.15)  # time for many quick ones to get in between its read and its commit

    def quick():
        while not done.is_set():
            quick_commits.append(connection.transact(add, patience=PATIENCE))

    def slow():
        try:
            connection.transact(add_slowly, patience=60)
        finally:
            done.set()

    together(slow, quick, quick)
    assert app.get_batch(key.removeprefix("batch:")).total == 100 + len(quick_commits)
