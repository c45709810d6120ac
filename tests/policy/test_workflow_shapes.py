"""Workflows do what their shape says: results, options, and how long their parts are kept."""

import asyncio
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from msgspec import json

from jobkeel import ConfigurationError, Fail, JobFailed, JobNotFound, Skip, current
from jobkeel.engine.extension import AfterCommit
from jobkeel.handles import results
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Changes
from jobkeel.model.records import DEFAULT_KEEP, encode_record
from jobkeel.policy import batches, chains, operations
from tests.support.stores import cell


@pytest.fixture
def flow(jobkeel_app, jobkeel_queue):
    app, broken = jobkeel_app, set()

    @app.job(keep=0)
    def part(n: int) -> Decimal:
        if n in broken:
            raise Fail(n)
        if n < 0:
            raise Skip
        return Decimal(n)

    @app.job
    def merge() -> Decimal:
        if "merge" in broken:
            raise Fail("merge")
        return sum(current().batch.results(), Decimal())

    @app.job
    def publish() -> Decimal:
        return current().previous

    @app.job
    def grow(where: str) -> None:
        own = part.bind(2).with_options(queue="own", priority=0)
        add = current().batch.add if where == "batch" else current().chain.append
        add(app.batch([part.bind(1)], finally_=part.bind(3)), own)

    calls = {job.__name__: job.bind for job in (part, merge, publish, grow)}
    return SimpleNamespace(app=app, broken=broken, drain=jobkeel_queue.drain, **calls)


def test_a_chain_waits_for_a_then_stops_at_its_failure_and_gets_its_result(flow):
    flow.broken.add("merge")
    batch = flow.app.batch(map(flow.part, (1, 2)), then=flow.merge())
    chain = flow.app.chain(batch, flow.publish(), catch=flow.part(9)).enqueue()
    assert [job.state for job in flow.drain()] == ["succeeded"] * 2 + ["failed", "succeeded"]
    with pytest.raises(JobFailed, match="merge"):
        chain.result()
    flow.broken.clear()
    flow.app.retry_all()
    flow.drain()
    assert chain.result() == 3


def test_results_keep_the_order_and_the_place_of_every_kind_of_member(flow, monkeypatch):
    monkeypatch.setattr(results, "PAGE", 2)
    app, part = flow.app, flow.part
    flow.broken.update((4, 10, 13))
    members = [
        part(1).with_options(delay=60),
        app.chain(part(2), part(3)),
        part(4),
        part(-1),
        app.chain(part(5), part(4)),
        app.batch([part(6), part(7)]),
        app.batch([part(8), part(9)], then=flow.merge()),
        app.chain(),
        part(10),
        flow.grow("chain"),
        part(11),
    ]
    batch = app.batch(members).enqueue()
    app.add_to_batch(batch.id, [part(12), part(13)])
    flow.drain()
    for job in batch.jobs():
        if job.args.get("n") in (10, 13):
            app.forget(job.id)
    expected = [1, 3, None, None, None, [6, 7], 17, None, None, 2, 11, 12, None]
    assert list(batch.results()) == expected
    assert type(next(iter(batch.results()))) is Decimal

    async def read():
        return [result async for result in batch.aresults()]

    assert asyncio.run(read()) == expected
    app.forget(batch.jobs()[-1].id)
    with pytest.raises(JobNotFound, match="pruned or deleted"):
        next(iter(batch.results()))


def test_a_chain_that_ends_in_a_batch_has_its_results(flow):
    chain = flow.app.chain(flow.app.batch(map(flow.part, (1, 2)))).enqueue()
    flow.drain()
    assert chain.result() == [1, 2]


@pytest.mark.parametrize("where", ["batch", "chain"])
def test_later_parts_inherit_the_options_unless_they_have_their_own(flow, where):
    inner = flow.app.batch([flow.grow(where)]).with_options(tags=["inner"], priority=5)
    workflow = inner if where == "batch" else flow.app.chain(flow.grow(where))
    workflow.enqueue(queue="eu", priority=9, tags=["tenant"])
    ran = {job.args.get("n"): (job.queue, job.priority, job.tags[-1]) for job in flow.drain()}
    assert ran == {**dict.fromkeys([None, 1, 3], ("eu", 9, "tenant")), 2: ("own", 0, "tenant")}


@pytest.mark.parametrize("occasion", ["then", "finally_"])
def test_the_steps_that_a_callback_adds_inherit_the_options_too(flow, occasion):
    flow.app.batch([], **{occasion: flow.grow("chain")}).enqueue(queue="eu", tags=["tenant"])
    ran = {job.args.get("n"): (job.queue, job.tags[-1]) for job in flow.drain()}
    assert ran == {**dict.fromkeys([None, 1, 3], ("eu", "tenant")), 2: ("own", "tenant")}


def test_the_nearest_option_wins(flow):
    inner = flow.app.batch([flow.part(1)]).with_options(queue="inner")
    own = flow.part(2).with_options(queue="own", delay=0)
    batch = flow.app.batch([inner, own, flow.part(3)]).enqueue(queue="outer", delay=60)
    flow.app.add_to_batch(batch.id, [flow.part(4)])
    assert [(job.queue, job.state) for job in batch.jobs()] == [
        ("inner", "scheduled"),
        ("own", "ready"),
        ("outer", "scheduled"),
        ("outer", "ready"),
    ]
    many = flow.app.enqueue_many([own, flow.part(5)], queue="many")
    assert [handle.info().queue for handle in many] == ["own", "many"]


def test_a_cancelled_batch_stays_cancelled_after_a_retry(bench):
    job = bench.job(tries=1)
    batch = bench.app.batch([job.bind(1), job.bind(2)], then=job.bind(9)).enqueue()
    failing, running = bench.claim()
    bench.end(failing, "failed")
    batch.cancel()
    bench.end(running)
    assert bench.app.retry_batch(batch.id) == 1
    assert (bench.run(), bench.run()) == ([1], [])
    bench.app.add_to_batch(batch.id, [job.bind(3)])
    assert (batch.info().was_cancelled, batch.info().cancelled) == (True, 1)


def test_a_batch_whose_failure_cancelled_nothing_completes_after_a_retry(bench):
    job = bench.job(tries=1)
    batch = bench.app.batch([job.bind(1)], then=job.bind(9), cancel_on_failure=True).enqueue()
    bench.run("failed")
    bench.app.retry_batch(batch.id)
    assert (bench.run(), bench.run(), batch.info().was_cancelled) == ([1], [9], False)


@pytest.mark.parametrize("open_part", ["member", "then"])
@pytest.mark.parametrize("fails", [False, True])
def test_no_member_is_pruned_while_its_workflow_can_go_on(bench, open_part, fails):
    job = bench.job(keep=0, tries=1)
    members = [job.bind(1), job.bind(2)] if open_part == "member" else [job.bind(1)]
    batch = bench.app.batch(members, then=job.bind(3)).enqueue()
    bench.end(bench.claim(1)[0])
    if fails:
        bench.run("failed")
    bench.wait(10 * DEFAULT_KEEP)
    assert bench.app.prune() == 0
    assert batch.jobs()[0].state == "succeeded"
    bench.app.retry_all()
    while bench.run():
        pass
    bench.wait(30 * DEFAULT_KEEP)
    assert bench.is_empty()


def test_a_cancelled_workflow_is_pruned_once_it_can_no_longer_be_retried(bench):
    brief, lasting = bench.job("brief", keep=0), bench.job("lasting", keep=100)
    chain = bench.app.chain(brief.bind(1), lasting.bind(2)).enqueue()
    bench.run()
    chain.cancel()
    bench.wait(50)
    assert bench.states() == ["succeeded", "cancelled"]
    bench.wait(100)
    assert bench.states() == []


def test_a_retry_that_is_claimed_after_retry_for_does_not_start(bench):
    handle = bench.job(retry_for=10, backoff=1).enqueue()
    bench.run("failed")
    bench.wait(11)
    assert (bench.claim(), handle.info().state) == ([], "failed")
    bench.app.retry(handle.id)
    assert len(bench.claim()) == 1


def test_enqueue_if_refuses_what_would_always_be_true(flow):
    async def is_due(): ...

    for condition in (lambda: False, is_due, pending := is_due()):
        with pytest.raises(ConfigurationError, match="enqueue_if takes a value"):
            flow.part(1).enqueue_if(condition)
    pending.close()


def test_large_steps_start_stop_and_resume_a_chunk_at_a_time(bench, monkeypatch):
    for module in (chains, batches):
        monkeypatch.setattr(module, "CHUNK", 4)
    app, job, sizes = bench.app, bench.job(tries=1), []
    wide = app.batch(app.chain(job.bind(n)) for n in range(10, 30))
    chain = app.chain(job.bind(1), wide, job.bind(2)).enqueue()
    bench.connection.extensions.append(AfterCommit(lambda unit: sizes.append(len(unit.after))))
    bench.run("failed")
    bench.wait(0)
    assert bench.states() == ["failed"] + ["skipped"] * 21
    app.retry_all()
    assert bench.run() == [1]
    bench.wait(0)
    assert (bench.run(), bench.run(), chain.result(0)) == (list(range(10, 30)), [2], None)
    assert max(sizes) <= 9


def test_a_step_costs_the_same_in_a_chain_of_any_length(bench, monkeypatch):
    job, written, commit = bench.job(), [], bench.store.commit

    def measure(changes):
        written.append(sum(len(cell.value) for cell in changes.new_cells))
        commit(changes)

    bench.app.chain(*map(job.bind, range(10_000))).enqueue()
    monkeypatch.setattr(bench.store, "commit", measure)
    assert [n for _ in range(250) for n in bench.run()] == list(range(250))
    assert max(written) < 5000


def test_fields_and_cells_of_a_later_release_are_kept(bench):
    handle = bench.job(tries=2).enqueue()
    newer = cell("newer:1", b'[{"a":1}]', due=bench.clock.now())
    control = cell("control", b'[{"newer":5}]')
    bench.store.commit(Changes(new_cells=[newer, control]))
    with bench.store.database.writing() as session:
        session.execute(
            "UPDATE jobkeel_live_jobs SET body = json_set(CAST(body AS TEXT), '$.new', 7)"
        )
        session.execute("UPDATE jobkeel_live_jobs SET body = CAST(body AS BLOB)")
    bench.run("failed")
    bench.app.pause("other")
    bench.wait(timedelta(hours=1).total_seconds())
    bench.run()
    assert json.decode(encode_record(handle.info().record))["new"] == 7
    assert bench.store.cells([newer.key]) == [newer]
    [stored] = bench.store.cells([operations.CONTROL])
    assert cell_value(stored, dict) == {"newer": 5, "paused": ["other"]}
