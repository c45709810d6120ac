"""Defining jobs, enqueueing them, and waiting for them."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from jobkeel import (
    App,
    Concurrency,
    ConfigurationError,
    InvalidArguments,
    JobFailed,
    JobkeelError,
    JobNotFound,
    current,
)

stores = pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
sqlite = pytest.mark.backends("sqlite")


def double(n: int) -> int:
    """Twice."""
    return 2 * n


async def triple(n: int) -> int:
    current().progress(0.5)
    return 3 * n


def test_a_job_is_still_a_function():
    app = App("sync://")
    plain, bracketed = app.job(double), app.job(name="other", aliases=["older"])(triple)
    assert (plain(2), asyncio.run(bracketed(2))) == (4, 6)
    assert (plain.__name__, plain.__doc__) == ("double", "Twice.")
    assert (plain.name, app.registry["older"]) == (f"{__name__}.double", bracketed)
    assert repr(plain.bind(n=2)) == f"{__name__}.double(n=2)"
    assert app.jobs() == []
    with pytest.raises(JobkeelError, match="only while a job is running"):
        current()


@pytest.mark.parametrize(
    ("define", "why"),
    [
        (lambda app: app.job("name"), "options have names"),
        (lambda app: app.job(retries=3)(double), "unknown option 'retries'"),
        (lambda app: app.job(tries=0)(double), "tries"),
        (lambda app: app.job(unique="{m}")(double), "'m', which is not one"),
        (lambda app: app.job(lambda: (yield)), "generator"),
        (lambda app: [app.job(f, name="same") for f in (double, triple)], "Two jobs"),
    ],
)
def test_a_wrong_definition_is_refused(define, why):
    with pytest.raises(ConfigurationError, match=why):
        define(App("sync://"))


@stores
def test_enqueue_options(app):
    job = app.job(queue="own", priority=1, tags=["a"])(double)
    handle = job.enqueue(1)
    info = handle.info()
    assert (info.id, info.state, info.queue, info.priority) == (handle.id, "ready", "own", 1)
    assert handle.duplicate is False
    info = job.bind(2).enqueue(delay=timedelta(hours=1), queue="q", priority=0, tags=["b"]).info()
    assert (info.state, info.queue, info.priority, info.tags) == ("scheduled", "q", 0, ["a", "b"])
    assert (info.due - info.created).total_seconds() == pytest.approx(3600)
    moment = datetime(2100, 1, 1, tzinfo=UTC)
    assert job.bind(3).enqueue(at=moment).info().due == moment
    assert job.bind(4).enqueue_if([]) is None
    assert job.bind(4).enqueue_if(True, delay=0).info().state == "ready"
    assert job.bind(5).after_response().info().state == "ready"  # there is no response to wait for


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"delay": -1}, "delay"),
        ({"delay": "5"}, "delay"),
        ({"at": datetime(2100, 1, 1)}, "zone|naive|aware"),  # noqa: DTZ001
        ({"delay": 1, "at": datetime(2100, 1, 1, tzinfo=UTC)}, "not both"),
        ({"queue": ""}, "queue"),
        ({"priority": 1.5}, "priority"),
        ({"id": ""}, "An id"),
        ({"id": "x" * 129}, "An id"),
        ({"connection": "none"}, "no connection 'none'"),
        ({"tags": iter("ab")}, "tags takes a list"),
        ({"countdown": 1}, "Unknown enqueue option 'countdown'"),
    ],
)
def test_a_wrong_enqueue_option_stores_nothing(options, why):
    app = App("sync://")
    with pytest.raises(ConfigurationError, match=why):
        app.job(double).bind(1).enqueue(**options)
    assert app.jobs() == []


def test_a_usual_slip_is_told_its_cure():
    app = App("sync://")
    job = app.job(double)
    with pytest.raises(InvalidArguments, match=r"write \.bind\(\.\.\.\)\.enqueue\(delay="):
        job.enqueue(1, delay=5)
    with pytest.raises(ConfigurationError, match="Expected a list of calls"):
        app.batch(job.bind(1))
    with pytest.raises(ConfigurationError, match=r"got list\. Spread it with \*"):
        app.chain([job.bind(1), job.bind(2)])
    with pytest.raises(ConfigurationError, match="limits takes a list, got a generator"):
        app.job(triple, limits=(Concurrency(key) for key in "ab"))


@stores
def test_the_same_id_makes_no_second_job(app):
    call = app.job(double).bind(1)
    with ThreadPoolExecutor(4) as pool:
        handles = list(pool.map(lambda _: call.enqueue(id="order-7"), range(4)))
    assert sorted(handle.duplicate for handle in handles) == [False, True, True, True]
    handles[0].cancel()
    assert call.enqueue(id="order-7").duplicate
    assert call.enqueue().id != call.enqueue().id
    assert len(app.jobs()) == 3


@stores
def test_a_bulk_enqueue_is_one_write_in_order(app):
    job, other = app.job(double), App("sync://").job(double)
    assert app.enqueue_many([]) == []
    for wrong, why in ((job, r"job\.bind"), (other.bind(1), "another App")):
        with pytest.raises(ConfigurationError, match=why):
            app.enqueue_many([job.bind(0), wrong])
    handles = app.enqueue_many((job.bind(n) for n in range(50)), queue="bulk")
    stored = app.jobs(queue="bulk")[::-1]
    assert [(info.id, info.args["n"]) for info in stored] == [
        (handle.id, n) for n, handle in enumerate(handles)
    ]
    assert app.counts()["ready"] == 50


def test_the_most_specific_setting_wins(tmp_path):
    app = App(f"sqlite:///{tmp_path}/a.db", connections={"fast": f"sqlite:///{tmp_path}/b.db"})
    job, other = app.job(name="mail.send", queue="own")(double), app.job(triple)
    assert job.enqueue(1).info().queue == "own"
    app.route("mail.*", queue="glob", connection="fast")
    assert job.enqueue(1).info().queue == "glob"
    app.route(job, queue="routed")
    info = app.get(job.enqueue(1).id)
    assert (info.queue, info.connection) == ("routed", "fast")
    info = job.bind(1).enqueue(queue="given", connection="default").info()
    assert (info.queue, info.connection) == ("given", "default")
    with pytest.raises(ConfigurationError, match="one connection"):
        app.enqueue_many([job.bind(1), other.bind(1)])


@sqlite
def test_waiting_for_a_result(project):
    jobs = project.load("client/apps/divide")
    good, bad, cancelled, gone = (jobs.divide.enqueue(1, b) for b in (2, 0, 3, 4))
    with pytest.raises(TimeoutError, match="Is a worker running"):
        good.result(timeout=timedelta(milliseconds=10))
    with pytest.raises(TimeoutError):
        asyncio.run(good.aresult(0))
    cancelled.cancel()
    gone.cancel()
    jobs.app.forget(gone.id)
    project.worker()
    assert good.result(30) == asyncio.run(good.aresult()) == 0.5
    with pytest.raises(JobFailed, match="failed: ZeroDivisionError") as caught:
        asyncio.run(bad.aresult(30))
    assert caught.value.info.id == bad.id
    with pytest.raises(JobFailed, match="was cancelled"):
        cancelled.result()
    with pytest.raises(JobNotFound):
        gone.result()


@sqlite
def test_async_twins_do_no_io_on_the_loop(app, monkeypatch):
    job, store, threads = app.job(double), app.connection().store, set()
    for name in ("commit", "jobs", "cells", "search", "now"):

        def spy(*args, real=getattr(store, name)):  # noqa: B008
            threads.add(threading.current_thread())
            return real(*args)

        monkeypatch.setattr(store, name, spy)

    async def use():
        await app.aclose()
        await app.amigrate()
        handles = [await job.aenqueue(1), await job.bind(2).aenqueue(delay=5)]
        handles += [await job.bind(3).aenqueue_if(True), *await app.aenqueue_many([job.bind(4)])]
        assert await job.bind(0).aenqueue_if(False) is None
        assert [(await handle.ainfo()).args["n"] for handle in handles] == [1, 2, 3, 4]
        await handles[0].acancel()
        chain = await app.chain(job.bind(5), job.bind(6)).aenqueue()
        await chain.acancel()
        with pytest.raises(JobFailed):
            await chain.aresult(5)
        batch = await app.batch([job.bind(7)]).aenqueue()
        await app.aadd_to_batch(batch.id, [job.bind(8)])
        await batch.acancel()
        assert (await batch.await_(5)).cancelled == (await batch.ainfo()).total == 2
        assert len(await batch.ajobs()) == len(await chain.ajobs()) == 2

    asyncio.run(use())
    assert threads and threading.current_thread() not in threads


@stores
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_app_is_safe_across_threads_and_forks(app):
    job = app.job(double)

    def produce():
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(job.enqueue, range(10)))

    produce()
    forks = [multiprocessing.get_context("fork").Process(target=produce) for _ in range(2)]
    for fork in forks:
        fork.start()
    produce()
    for fork in forks:
        fork.join()
    app.close()
    assert [fork.exitcode for fork in forks] == [0, 0]
    assert app.counts()["ready"] == 40


@sqlite
def test_a_chain_whose_broken_step_was_deleted_has_no_result(app):
    job = app.job(double)
    chain = app.chain(job.bind(1), job.bind(2)).enqueue()
    first = chain.jobs()[0].id
    app.cancel(first)
    app.forget(first)
    with pytest.raises(JobFailed, match="was skipped"):
        chain.result(0)


def test_a_kept_call_follows_routes_and_hooks_that_are_declared_later():
    app = App("sync://", connections={"other": "sync://"})
    job = app.job(double)
    call = job.bind(1)
    pinned = call.with_options(queue="own", connection="default").with_options(priority=1)
    app.route(job, queue="routed", connection="other")
    job.on_failure(lambda info: None)
    routed, kept = call.enqueue(), pinned.enqueue()
    assert (routed.info().queue, routed.connection.name) == ("routed", "other")
    assert (kept.info().queue, kept.connection.name) == ("own", "default")
    assert routed.info().record.hooks == kept.info().record.hooks == job.hooks != ()
