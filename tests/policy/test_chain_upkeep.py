"""Cancelling, reading and forgetting chains, and what large ones cost."""

import pytest

from jobkeel import Fail, JobNotFound, current
from jobkeel.engine.extension import AfterCommit
from jobkeel.handles import selection
from jobkeel.model.changes import Query
from jobkeel.model.plans import Addition
from jobkeel.model.records import DEFAULT_KEEP, encode_record


def adding(bench, where, call):
    return (Addition(where, bench.app.producer.prepare([call], {})[1].plans),)


def test_a_cancelled_step_that_succeeds_adds_no_steps(bench):
    page = bench.job()
    chain = bench.app.chain(page.bind(1)).enqueue()
    [running] = bench.claim()
    chain.cancel()
    bench.end(running, additions=adding(bench, "append", page.bind(2)))
    assert bench.states() == ["cancelled"]
    assert [attempt.outcome for attempt in chain.jobs()[0].attempts] == ["cancelled"]


def test_a_cancel_reaches_steps_that_are_added_between_its_pages(bench, monkeypatch):
    monkeypatch.setattr(selection, "CHUNK", 2)
    step = bench.job()
    chain = bench.app.chain(*map(step.bind, range(3))).enqueue()
    running = bench.claim()

    def after_first_page(unit):
        if running:
            bench.end(running.pop(), additions=adding(bench, "prepend", step.bind(9)))

    bench.connection.extensions.append(AfterCommit(after_first_page))
    chain.cancel()
    assert bench.states() == ["succeeded", "cancelled", "cancelled", "cancelled"]


@pytest.mark.parametrize("forgotten", [[1], [0, 1]])
@pytest.mark.parametrize("divisor", [1, 0], ids=["succeeded", "failed"])
def test_a_chain_whose_deciding_step_is_gone_has_no_result(
    jobkeel_app, jobkeel_queue, divisor, forgotten
):
    invert = jobkeel_app.job(lambda n: 1 / n, name="invert", tries=1)
    chain = jobkeel_app.chain(invert.bind(2), invert.bind(divisor)).enqueue()
    jobkeel_queue.drain()
    steps = chain.jobs()
    for position in forgotten:
        jobkeel_app.forget(steps[position].id)
    with pytest.raises(JobNotFound):
        chain.result(0)


def test_a_chains_result_needs_no_earlier_step(jobkeel_app):
    echo = jobkeel_app.job(lambda n: n, name="echo")
    chain = jobkeel_app.chain(echo.bind(1), echo.bind(2)).enqueue()
    jobkeel_app.forget(chain.jobs()[0].id)
    assert chain.result(0) == 2
    assert jobkeel_app.chain().enqueue().result(0) is None


def test_a_large_result_is_stored_once_for_a_batch_and_goes_with_the_chain(
    jobkeel_app, jobkeel_queue
):
    app, broken = jobkeel_app, {0}

    @app.job
    def large() -> bytes:
        return b"x" * 50_000

    @app.job
    def member(n: int) -> bool:
        if n in broken:
            raise Fail
        return current().previous == b"x" * 50_000

    chain = app.chain(large.bind(), app.batch(map(member.bind, range(3)))).enqueue()
    jobkeel_queue.drain()
    jobkeel_queue.advance(2 * DEFAULT_KEEP)
    broken.clear()
    app.retry_all()
    jobkeel_queue.drain()
    members = chain.jobs()[1:]
    assert [job.result for job in members] == [True] * 3
    assert all(len(encode_record(job.record)) < 10_000 for job in members)
    jobkeel_queue.advance(DEFAULT_KEEP + 1)
    jobkeel_queue.advance()
    assert jobkeel_queue.connection.store.scan_cells("previous:", 10) == []


def failing_chains(bench, count):
    step = bench.job(tries=1)
    chains = [bench.app.chain(step.bind(1), step.bind(2)) for _ in range(count)]
    return bench.app.batch(chains).enqueue()


def test_only_the_outermost_group_searches_for_what_keeps_it(bench, monkeypatch):
    batch = failing_chains(bench, 20)
    bench.run("failed")
    labels, search = [], bench.store.search
    monkeypatch.setattr(bench.store, "search", lambda q: labels.append(q.label) or search(q))
    bench.wait(DEFAULT_KEEP + 1)
    assert labels == [f"batch:{batch.id}"]
    assert len(bench.store.scan_cells("chain:", 100)) == 20
    bench.app.forget_all(state="failed")
    bench.wait(DEFAULT_KEEP + 1)
    assert bench.is_empty()


def test_stopping_many_chains_at_once_looks_at_each_job_a_few_times(bench, monkeypatch):
    failing_chains(bench, 100)
    looks, matches = [], Query.matches
    monkeypatch.setattr(Query, "matches", lambda q, job: looks.append(1) or matches(q, job))
    bench.app.cancel_all(state="ready")
    assert len(looks) < 1000
    assert bench.states() == ["cancelled", "skipped"] * 100
