"""Unique and debounce keys, and the gates of Concurrency, Rate and Breaker."""

import math
from functools import partial

import pytest

from jobkeel import Breaker, Concurrency, Debounce, Rate, WrongState
from jobkeel.engine.extension import AfterCommit
from jobkeel.model.changes import CHUNK
from jobkeel.policy import submission


def test_a_duplicate_is_a_return_value_on_every_path(bench):
    job = bench.job(unique=True)
    first = job.enqueue(1)
    again = [job.enqueue(key="", n=1), *bench.app.enqueue_many([job.bind(1)])]
    assert {(handle.id, handle.duplicate) for handle in again} == {(first.id, True)}
    pair = bench.app.enqueue_many([job.bind(2), job.bind(2)])
    assert (pair[1].id, [handle.duplicate for handle in pair]) == (pair[0].id, [False, True])
    assert not bench.job("other", unique=True).enqueue(1).duplicate
    chain = bench.app.chain(job.bind(1), job.bind(3)).enqueue()
    assert [step.state for step in chain.jobs()] == ["skipped", "ready"]


@pytest.mark.parametrize("ending", ["succeeded", "skipped", "cancelled", "failed", "timed_out"])
def test_a_key_lasts_through_retries_and_ends_with_the_job(bench, ending):
    job = bench.job(unique="{n}", tries=2, backoff=0)
    job.enqueue(1)
    for setback in ("failed", "crashed", "lost"):
        bench.run(setback)
        assert job.enqueue(1).duplicate
    bench.run(ending)
    assert not job.enqueue(1).duplicate


def test_unique_for_lapses_and_the_old_holder_leaves_the_new_ones_key(bench):
    job = bench.job(unique=True, unique_for=60)
    old = job.enqueue()
    bench.wait(59)
    assert job.enqueue().duplicate
    bench.wait(1)
    new = job.enqueue()
    old.cancel()
    assert job.enqueue().id == new.id != old.id
    with pytest.raises(WrongState, match=f"job {new.id} now holds its key"):
        bench.app.retry(old.id)


def test_unique_until_started_is_not_taken_again_by_a_retry(bench):
    job = bench.job(unique=True, unique_until="started", backoff=0)
    job.enqueue()
    assert job.enqueue().duplicate
    bench.run("failed")
    assert not job.enqueue().duplicate
    assert bench.states() == ["ready", "ready"]


def test_debounce_runs_once_with_the_last_arguments(bench):
    job = bench.job(debounce=Debounce("{key}", 10, max_wait=25))
    first = job.enqueue(0)
    for n in (1, 2):
        bench.wait(9)
        assert (job.enqueue(n).id, bench.run()) == (first.id, [])
    bench.wait(6)
    assert bench.run() == []
    bench.wait(1)
    [running] = bench.claim()
    later = job.enqueue(3)  # the running job may have read stale data, so this one must run too
    bench.end(running)
    assert (first.info().args, later.duplicate, job.enqueue(4).id) == ({"n": 2}, False, later.id)
    bench.wait(10)
    assert bench.run() == [4]


def test_an_overdue_debounced_job_keeps_its_place_at_a_limit(bench):
    limits = [Concurrency("one")]
    other = bench.job("other", limits=limits)
    debounced = bench.job(debounce=Debounce("all", 1, max_wait=1), limits=limits)
    other.enqueue(0), debounced.enqueue(1)
    bench.wait(1)
    other.enqueue(2), debounced.enqueue(3)
    assert bench.run() == [0]
    debounced.enqueue(4, "new argument")
    assert bench.run() + bench.run() == [4, 2]


def test_a_key_keeps_the_order_of_arrival_and_a_retry_rejoins_at_the_back(bench):
    job = bench.job(limits=[Concurrency(lambda key: key)], backoff=0)
    handles = [job.bind(n, "a").enqueue(priority=n) for n in range(3)]
    job.enqueue(9, "b")
    assert handles[1].info().waiting_for == "the concurrency limit 'a'"
    assert bench.run("crashed") == [0, 9]  # a crash is not its turn's end
    assert bench.run("failed") == [0, 9]
    assert [bench.run() for _ in range(3)] == [[1, 9], [2], [0]]


def test_a_cancelled_job_holds_its_slot_until_it_has_stopped(bench):
    job = bench.job(limits=[Concurrency("one")])
    first, second, _ = (job.enqueue(n) for n in range(3))
    [running] = bench.claim()
    first.cancel()
    bench.app.forget(second.id)
    assert bench.run() == []
    bench.end(running, "cancelled")
    assert bench.run() == [2]


def test_a_rate_counts_starts_however_late_workers_come(bench):
    job = bench.job(limits=[Rate("all", 2, per=10)])
    bench.app.enqueue_many(map(job.bind, range(5)))
    bench.wait(1000)
    bench.end(bench.claim(1)[0])
    bench.wait(6)
    assert bench.run() == [1]
    starts = []
    for _ in range(20):
        bench.wait(1)
        starts.append(len(bench.run()))
    assert [second for second, count in enumerate(starts, 7) if count] == [10, 16, 20]


@pytest.mark.parametrize("wide", [Concurrency("all", 2), Rate("all", 2), Concurrency("all", 1)])
@pytest.mark.parametrize("narrow", [Rate("{key}", 1, per=3600), Breaker("{key}", 1, 3600)])
def test_jobs_that_wait_for_their_own_key_hold_up_no_other_key(bench, wide, narrow):
    job = bench.job(limits=[wide, narrow], tries=1)
    bench.app.enqueue_many([job.bind(n, "noisy") for n in range(20)])
    bench.end(bench.claim(1)[0], "failed")
    job.enqueue(99, "quiet")
    bench.wait(1)
    assert bench.run() + bench.run() == [99]


def test_jobs_that_disagree_on_the_order_of_limits_do_not_wait_for_each_other(bench):
    holder = bench.job("holder", limits=[Concurrency("{key}")])
    a_first = bench.job("a_first", limits=[Concurrency(lambda: "a"), Concurrency("b")])
    b_first = bench.job("b_first", limits=[Concurrency(lambda: "b"), Concurrency("a")])
    holder.enqueue(0, "a"), holder.enqueue(0, "b"), a_first.enqueue(1), b_first.enqueue(2)
    assert [bench.run() for _ in range(3)] == [[0, 0], [1], [2]]


@pytest.mark.parametrize("before", [1, 2, 5])
def test_the_workers_code_brings_new_settings_even_through_a_delay(bench, before):
    old = bench.job(limits=[Concurrency("{key}", before)])
    bench.app.enqueue_many(map(old.bind, range(5)))
    old.bind(5).enqueue(delay=1)
    bench.wait(1)
    bench.deploy()
    bench.job(limits=[Concurrency("{key}", 3)])
    assert bench.run("released") == [0, 1, 2]
    bench.wait(1)
    assert bench.run() == [3, 4, 5]


def test_a_breaker_opens_tries_one_and_closes(bench):
    job = bench.job(limits=[Breaker("psp", failures=2, cooldown=60)], tries=1)
    for ending in ("failed", "succeeded", "failed", "released"):
        job.enqueue(0)
        assert bench.run(ending) == [0]
    bench.app.cancel_all()
    bench.app.enqueue_many(map(job.bind, range(1, 6)))
    bench.end(bench.claim(1)[0], "timed_out")
    assert (bench.run(), bench.states()[-4:]) == ([], ["waiting"] * 4)
    bench.wait(60)
    assert bench.run("failed") == [2]
    bench.wait(59)
    assert bench.run() == []
    bench.wait(1)
    assert bench.run("skipped") == [3]  # that told nothing, so the next is the trial
    job.enqueue(6)
    assert [bench.run(), bench.run()] == [[4], [5, 6]]


def test_a_crowd_moves_between_gates_a_chunk_at_a_time(bench):
    job = bench.job(limits=[Breaker("psp", 1, 60), Concurrency("pool", 2)], tries=1)
    bench.app.enqueue_many(map(job.bind, range(2 * CHUNK + 50)))
    sizes = []
    bench.connection.extensions.append(AfterCommit(lambda unit: sizes.append(len(unit.after))))
    bench.run("failed")
    while bench.store.ready_heads():
        assert bench.run() == []
    assert {job.waiting_for for job in bench.app.jobs(state="waiting")} == {"the breaker 'psp'"}
    bench.wait(60)
    assert bench.run() == [2]
    bench.wait(0)
    assert bench.run() == [3, 4]
    assert max(sizes) <= CHUNK + 5


def test_a_callers_transaction_leaves_the_gate_to_a_worker(bench):
    job = bench.job(limits=[Concurrency("one")])

    def join(unit, n):
        unit.joined = True
        submission.submit(unit, bench.app.producer.prepare([job.bind(n)], {})[1])
        return unit.changed_cells

    assert [bench.transact(partial(join, n=n)) for n in range(2)] == [[], []]
    assert (len(bench.claim()), bench.states()) == (1, ["running", "waiting"])


@pytest.mark.parametrize("unique", [True, "{x}"])
def test_a_key_is_made_from_the_arguments_as_they_arrive(bench, unique):
    @bench.app.job(unique=unique)
    def scale(x: float = 1, unfit: int = None) -> None: ...  # noqa: RUF013

    assert len({scale.enqueue(1).id, scale.enqueue(1.0).id, scale.enqueue().id}) == 1
    assert not scale.enqueue(1.5).duplicate


def test_a_job_that_changes_between_its_claim_and_its_parking_holds_up_no_other(bench):
    job = bench.job(limits=[Concurrency("one")])
    handles = [job.enqueue(n) for n in range(3)]
    [head] = bench.store.ready_heads()
    claimed = bench.store.claim(bench.worker.name, {head.lane: 3}, math.inf)
    handles[1].cancel(), handles[2].signal("news")
    assert [each.id for each in bench.worker.allowed(claimed)] == [handles[0].id]
    assert bench.states() == ["running", "cancelled", "waiting"]
