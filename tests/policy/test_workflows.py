"""Chains and batches as their users see them, on the test kit."""

from collections.abc import Iterable
from decimal import Decimal
from types import SimpleNamespace

import pytest

from jobkeel import App, BatchNotFound, Fail, JobFailed, Skip, WrongState, current
from jobkeel.model.changes import CHUNK


@pytest.fixture
def flow(jobkeel_app, jobkeel_queue):
    app, log, broken = jobkeel_app, [], set()

    @app.job
    def step(name: str) -> Decimal:
        previous = current().previous
        log.append((name, list(previous) if isinstance(previous, Iterable) else previous))
        if name in broken:
            raise Fail(name)
        if name == "skip":
            raise Skip
        return Decimal(len(log))

    @app.job
    def callback(name: str) -> None:
        failure, batch = current().failure, current().batch
        log.append((name, failure.args["name"] if failure else batch and batch.succeeded))

    def drain():
        log.clear()
        jobkeel_queue.drain()
        return list(log)

    callbacks = {name: callback.bind(name) for name in ("then", "catch", "finally_")}
    return SimpleNamespace(
        app=app, step=step.bind, broken=broken, drain=drain, callbacks=callbacks, **callbacks
    )


def names(log):
    return " ".join(name for name, _ in log)


def test_each_step_gets_the_typed_result_of_the_one_before(flow):
    app, step = flow.app, flow.step
    inner = app.chain(step("b"), step("c"))
    ends_in_batch = app.chain(step("d"), app.batch([step("e")]))
    chain = app.chain(step("a"), inner, ends_in_batch, step("f"), step("skip"), step("g")).enqueue()
    log = flow.drain()
    assert names(log) == "a b c d e f skip g"
    assert [previous for _, previous in log] == [None, 1, 2, 3, 4, [5], 6, None]
    assert type(log[1][1]) is type(chain.result()) is Decimal


def test_a_failure_skips_the_rest_and_a_retry_resumes(flow):
    flow.broken.add("b")
    chain = flow.app.chain(*map(flow.step, "abc"), catch=flow.catch).enqueue()
    assert flow.drain() == [("a", None), ("b", 1), ("catch", "b")]
    assert [step.state for step in chain.jobs()] == ["succeeded", "failed", "skipped"]
    with pytest.raises(JobFailed, match="Fail: b"):
        chain.result()
    flow.broken.clear()
    flow.app.retry(chain.jobs()[1].id)
    assert flow.drain() == [("b", 1), ("c", 1)]


def test_a_cancelled_step_stops_the_chain_without_catch_and_can_be_retried(flow):
    chain = flow.app.chain(*map(flow.step, "abc"), catch=flow.catch).enqueue()
    flow.app.cancel(chain.jobs()[1].id)
    assert names(flow.drain()) == "a"
    flow.app.retry(chain.jobs()[1].id)
    assert flow.drain() == [("b", 1), ("c", 1)]


def test_a_chain_does_not_resume_past_a_deleted_step(flow):
    flow.broken.add("a")
    chain = flow.app.chain(*map(flow.step, "abc")).enqueue()
    flow.drain()
    flow.broken.clear()
    first, second, _ = chain.jobs()
    flow.app.forget(second.id)
    flow.app.retry(first.id)
    assert names(flow.drain()) == "a"


def test_steps_added_by_a_job_are_stored_once_with_its_success(flow):
    @flow.app.job
    def plan() -> int:
        current().chain.append(flow.step("last"))
        current().chain.prepend(flow.step("next"), flow.step("second"))
        return 7 // (current().attempt - 1)

    flow.app.chain(plan.bind(), flow.step("old")).enqueue()
    assert flow.drain() == [("next", 7), ("second", 1), ("old", 2), ("last", 3)]
    flow.app.batch([plan.bind()], then=flow.then).enqueue()
    assert flow.drain() == [("next", 7), ("second", 1), ("last", 2), ("then", 4)]


def test_a_steps_delay_counts_from_its_turn(flow, jobkeel_queue):
    later = flow.step("b").with_options(delay=3600)
    chain = flow.app.chain(flow.step("a"), later, flow.step("c")).enqueue(delay=3600, queue="q")
    jobkeel_queue.advance(7000)
    assert [step.state for step in chain.jobs()] == ["succeeded", "scheduled", "waiting"]
    jobkeel_queue.advance(300)
    assert {(step.state, step.queue) for step in chain.jobs()} == {("succeeded", "q")}


def test_a_batch_calls_back_at_each_completion(flow):
    flow.broken.update("bc")
    batch = flow.app.batch(map(flow.step, "abcd"), name="Daily", **flow.callbacks).enqueue()
    assert (batch.info().name, batch.info().pending, batch.info().progress) == ("Daily", 4, 0)
    log = flow.drain()
    assert (names(log[:4]), log[4:]) == ("a b c d", [("catch", "b"), ("finally_", 2)])
    flow.broken.remove("b")
    assert flow.app.retry_batch(batch.id) == 2
    assert (batch.info().finished, batch.info().progress) == (False, 0.5)
    assert names(flow.drain()) == "b c finally_"
    flow.broken.clear()
    flow.app.retry_batch(batch.id)
    assert flow.drain()[1:] == [("then", 4), ("finally_", 4)]


def test_members_can_be_added_from_inside_and_outside(flow):
    @flow.app.job
    def split() -> None:
        current().batch.add([flow.step("a"), flow.app.chain(flow.step("b"), flow.step("c"))])

    batch = flow.app.batch([split.bind()], then=flow.then).enqueue()
    assert flow.drain()[-1] == ("then", 4)
    flow.app.add_to_batch(batch.id, [flow.step("d")])
    assert flow.drain() == [("d", None), ("then", 5)]
    with pytest.raises(BatchNotFound):
        flow.app.add_to_batch("unknown", [flow.step("e")])


def test_an_empty_batch_completes_in_its_turn(flow):
    assert flow.app.batch([], **flow.callbacks).enqueue().info().progress == 1
    assert names(flow.drain()) == "then finally_"
    flow.app.chain(flow.step("a"), flow.app.batch([], then=flow.then), flow.step("b")).enqueue()
    assert names(flow.drain()) == "a then b"


def test_cancel_on_failure_leaves_the_failed_members_chain_able_to_resume(flow):
    flow.broken.add("a")
    members = [flow.app.chain(flow.step("a"), flow.step("b")), flow.step("c")]
    batch = flow.app.batch(members, cancel_on_failure=True, **flow.callbacks).enqueue()
    assert names(flow.drain()) == "a catch finally_"
    assert [member.state for member in batch.jobs()] == ["failed", "skipped", "cancelled"]
    flow.broken.clear()
    flow.app.retry_batch(batch.id)
    assert names(flow.drain()) == "a b finally_"


def test_a_batch_that_was_cancelled_while_skipped_stays_cancelled(flow):
    flow.broken.add("a")
    chain = flow.app.chain(flow.step("a"), flow.app.batch([flow.step("b")])).enqueue()
    flow.drain()
    flow.broken.clear()
    first, second = chain.jobs()
    flow.app.cancel_batch(second.batch_id)
    flow.app.retry(first.id)
    assert names(flow.drain()) == "a"


def test_workers_finish_a_large_cancellation(bench):
    job = bench.job()
    members = map(job.bind, range(2 * CHUNK + 10))
    batch = bench.app.batch(members, cancel_on_failure=True, finally_=job.bind(-1)).enqueue()
    failing, running = bench.claim(2)
    bench.end(failing, "failed", final=True)
    with pytest.raises(WrongState, match="being cancelled"):
        bench.app.retry(failing.id)
    bench.wait(0)
    assert (batch.info().pending, bench.run()) == (1, [])
    bench.end(running, "interrupted")
    assert (batch.info().cancelled, bench.run()) == (2 * CHUNK + 9, [-1])


def test_a_workflow_with_the_same_id_is_stored_once(flow):
    for workflow in (flow.app.batch([flow.step("a")]), flow.app.chain(flow.step("b"))):
        assert [workflow.enqueue(id="same").duplicate for _ in range(2)] == [False, True]
    assert names(flow.drain()) == "a b"


def test_the_sync_store_runs_a_whole_workflow_in_the_caller():
    app = App("sync://")
    add = app.job(lambda n: n + (current().previous or 0), name="add")
    invert = app.job(lambda n: 1 / n, name="invert", backoff=3600)
    assert app.chain(add.bind(1), add.bind(2)).enqueue(delay=3600).jobs()[-1].result == 3
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        app.batch([invert.bind(0), invert.bind(1)], finally_=add.bind(5)).enqueue()
    assert [job.result for job in app.jobs(limit=3)] == [5, 1, None]


def test_the_sync_store_runs_what_a_job_enqueues_after_it():
    app, log = App("sync://"), []

    @app.job(unique=True)
    def count_down(n: int) -> None:
        if n:
            assert count_down.enqueue(n).duplicate
            count_down.enqueue(n - 1)
        log.append(n)

    count_down.enqueue(2)
    assert log == [2, 1, 0]
