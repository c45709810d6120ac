"""Which job runs next, and that no job holds up another while a slot is free."""

from functools import partial

import pytest

from jobkeel import App
from jobkeel.policy import submission
from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    load,
    names_started,
    outcomes,
    starts,
    wait_for_count,
    wait_for_start,
    wait_for_workers,
)
from tests.support.waiting import wait_until


def test_higher_priorities_run_first_then_the_oldest_whatever_their_name_or_queue(project):
    jobs = load(project, "dispatch")
    plan = [(str(n), (n * 7) % 3 - 1, "xy"[n % 5 == 0], n % 4 == 1) for n in range(120)]
    jobs.app.enqueue_many(
        (jobs.other if is_other else jobs.quick).bind(name).with_options(priority=rank, queue=queue)
        for name, rank, queue, is_other in plan
    )
    assert project.worker("--stop-when-empty").wait(60) == 0
    assert names_started(project) == [name for name, *_ in sorted(plan, key=lambda job: -job[1])]


@about_processes
def test_queues_in_strict_order(project):
    jobs = load(project)
    for queue, priority in (("low", 9), ("unserved", 0), ("high", 0)):
        jobs.app.enqueue_many([jobs.quick.bind(queue)] * 50, queue=queue, priority=priority)
    assert project.worker("--queue", "high,low", "--stop-when-empty").wait(60) == 0
    assert names_started(project) == ["high"] * 50 + ["low"] * 50


@about_processes
def test_queues_by_weight_even_when_one_has_slow_jobs(project):
    jobs = load(project, "dispatch")
    jobs.app.enqueue_many([jobs.quick.bind("a")] * 200, queue="a")
    jobs.app.enqueue_many([jobs.slow.bind("b")] * 200, queue="b")
    assert project.worker("--queue", "a=3,b=1", "--max-jobs", "60").wait(60) == 0
    assert 13 <= names_started(project).count("b") <= 17


def test_jobs_claimed_ahead_go_back_when_the_one_before_them_is_slow(project):
    jobs = load(project, "dispatch")
    project.worker(**LONG_LEASE)
    jobs.app.enqueue_many([jobs.usually_quick.bind("warm-up")] * 100)
    wait_for_count(project, "succeeded", 100)
    _, *behind = jobs.app.enqueue_many(map(jobs.usually_quick.bind, ["slow", *map(str, range(50))]))
    wait_for_start(project, "slow")
    wait_for_count(project, "ready", 50)
    project.worker(**LONG_LEASE)
    wait_for_count(project, "succeeded", 150)
    assert {tuple(outcomes(handle)) for handle in behind} == {("succeeded",)}
    assert len(starts(project)) == 151


@about_processes
def test_slow_throttled_and_delayed_jobs_hold_up_no_other(project):
    jobs = load(project, "dispatch")
    for call in (jobs.throttled.bind(), jobs.exclusive.bind()):
        jobs.app.enqueue_many([call] * 200, priority=9)
    jobs.app.enqueue_many([jobs.quick.bind("delayed")] * 200, priority=9, delay=3600)
    jobs.app.enqueue_many([jobs.quick.bind("free")] * 200)
    project.worker("--processes", "2", **LONG_LEASE)
    wait_for_count(project, "succeeded", 201)
    assert names_started(project) == ["free"] * 200


@about_processes
def test_a_blocked_loop_holds_up_neither_sync_jobs_nor_another_process(project):
    jobs = load(project, "blocked_loop", with_async=True)
    jobs.blocks.enqueue()
    project.worker("--processes", "2", **LONG_LEASE)
    blocked = wait_for_start(project, "blocks")["pid"]
    handles = [jobs.async_quick.enqueue("async"), jobs.quick.enqueue("sync")]
    assert [handle.result(60) for handle in handles] == ["async", "sync"]
    assert [outcomes(handle) for handle in handles] == [["succeeded"]] * 2
    assert len({blocked, *(start["pid"] for start in starts(project))}) == 3


@about_processes
def test_threads_and_async_slots_are_filled_and_not_exceeded(project):
    jobs = load(project, with_async=True)
    jobs.app.enqueue_many([jobs.held.bind("sync")] * 6 + [jobs.async_held.bind("async")] * 8)
    project.worker("--threads", "3", "--async-slots", "5", **LONG_LEASE)
    wait_until(lambda: sum(info.started is not None for info in jobs.app.jobs()) >= 8)
    assert sorted(names_started(project)) == ["async"] * 5 + ["sync"] * 3
    assert jobs.app.counts()["running"] == 8
    assert len({start["pid"] for start in starts(project)}) == 2
    project.release("sync")
    project.release("async")
    wait_for_count(project, "succeeded", 14)


def test_a_paused_queue_waits_while_others_run(project):
    jobs = load(project)
    jobs.app.pause("mail")
    paused = jobs.quick.bind("paused").enqueue(queue="mail", priority=9)
    project.worker()
    assert jobs.quick.enqueue("other").result(30) == "other"
    assert paused.info().state == "ready"
    jobs.app.resume("mail")
    assert paused.result(30) == "paused"


def test_jobs_that_a_worker_does_not_know_wait_for_one_that_does(project):
    old = load(project, "greeting_old")
    old_worker = project.worker()
    wait_for_workers(project, 1)
    producer = App(project.backend.url, prefix=project.backend.prefix)

    @producer.job(name="greet", tries=1)
    def greet(who: str, warmly: bool) -> str: ...

    @producer.job(name="novel")
    def novel() -> str: ...

    unknown = [greet.enqueue("you", True), novel.enqueue()]
    assert old.greet.enqueue("me").result(30) == "old"
    assert [(h.info().state, outcomes(h)) for h in unknown] == [("ready", [])] * 2
    old_worker.terminate()
    old_worker.wait(30)
    renamed = old.greet.enqueue("them")
    load(project, "greeting_new")
    project.worker()
    assert [handle.result(30) for handle in (*unknown, renamed)] == ["new", "novel", "new"]
    producer.close()


@about_processes
def test_a_job_that_a_new_child_no_longer_knows_spends_nothing(project):
    jobs = load(project, "unknown_to_child")
    handle = jobs.app.registry["gone"].enqueue()
    project.worker()
    project.wait_for_state(handle, "scheduled")
    assert outcomes(handle) == []


@about_processes
@pytest.mark.parametrize(
    ("module", "sleep"), [("deaf", "0.1"), ("plain", "1h")], ids=["polls", "hints"]
)
def test_polling_alone_or_hints_alone_find_new_jobs(project, module, sleep):
    jobs = load(project, module)
    project.worker("--sleep", sleep)
    wait_for_workers(project, 1)
    for name in "ab":
        assert jobs.quick.enqueue(name).result(30) == name
    assert jobs.quick.bind("delayed").enqueue(delay=0.3).result(30) == "delayed"


@pytest.mark.backends("postgres")
def test_a_submission_that_waits_for_an_open_transaction_holds_up_no_limit(project):
    import psycopg

    jobs = load(project, "dispatch")
    with psycopg.connect(project.backend.url) as transaction:
        jobs.once.bind(1).enqueue(tx=transaction)
        for number in (1, 2):
            connection, waiting = jobs.app.producer.prepare([jobs.once.bind(number)], {})
            connection.transact(partial(submission.defer, submission=waiting))
        jobs.app.enqueue_many([jobs.steady.bind()] * 5)
        project.worker()
        wait_for_count(project, "succeeded", 6)
        transaction.rollback()
    wait_for_count(project, "succeeded", 7)
