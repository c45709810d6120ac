"""`Depends`."""

import asyncio
from contextlib import suppress

import pytest

from jobkeel import App, ConfigurationError, Depends, InvalidArguments, JobFailed


@pytest.fixture(params=["sync", "async"])
def define(request):
    """Makes a job, of either kind, that returns its one dependency's value."""
    app = App("sync://")

    def make(need, fail=False):
        def job(n: int = 0, *, value: "OnlyForMypy" = need):  # noqa: F821
            if fail:
                raise KeyError("failed")
            return value

        async def async_job(n: int = 0, *, value=need):
            return job(n, value=value)

        return app.job(job if request.param == "sync" else async_job, name="job", tries=1)

    return make


def call(job, **kwargs):
    return asyncio.run(job(**kwargs)) if job.is_async else job(**kwargs)


def test_every_kind_of_provider_is_opened_once_a_job_and_closed_in_reverse(define):
    events = []

    def generator():
        events.append("open")
        yield "g"
        events.append("close")

    async def coroutine(inner=Depends(generator)):
        return inner + "c"

    async def async_generator(inner=Depends(coroutine), again=Depends(generator)):
        yield inner + again + "a"
        events.append("async close")

    job = define(Depends(lambda inner=Depends(async_generator): inner + "p"))
    assert job.enqueue().result() == call(job) == "gcgap"
    assert call(job, value="given") == "given"
    assert events == ["open", "async close", "close"] * 2
    assert job.enqueue(1).info().args == {"n": 1}


def test_a_provider_sees_the_jobs_error_but_cannot_hide_it(define):
    def swallowing():
        with suppress(KeyError):
            yield
        seen.append(True)

    seen = []
    with pytest.raises(JobFailed, match="KeyError"):
        define(Depends(swallowing), fail=True).enqueue()
    assert seen == [True]


def test_an_override_reaches_nested_and_lasting_values_and_then_ends(define):
    def address():
        return "real"

    def client(to=Depends(address, scope="process")):
        made.append(to)
        yield to
        made.remove(to)

    made = []
    job = define(Depends(client, scope="process"))
    assert job.enqueue().result() == "real"
    with job.app.override(address, lambda: "fake"):
        assert job.enqueue().result() == call(job) == "fake"
    assert job.enqueue().result() == "real"
    assert made == ["real", "fake"]
    job.app.close()
    assert made == []


def test_misuse_is_refused(define):
    job = define(Depends(dict))
    with pytest.raises(InvalidArguments, match="'value' comes from Depends"):
        job.enqueue(value={})
    with pytest.raises(InvalidArguments, match="unknown argument 'value'"):
        job.signature.from_json({"value": {}})
    with pytest.raises(ConfigurationError, match="keyword-only"):
        job.app.job(lambda value=Depends(dict): None)
    with pytest.raises(ConfigurationError, match="needs that scope too"):
        Depends(lambda brief=Depends(dict): None, scope="process")


@pytest.mark.backends("sqlite")
def test_a_worker_makes_a_lasting_value_once_for_concurrent_jobs(project):
    jobs = project.load("runtime/apps/dependencies")
    handles = jobs.app.enqueue_many([jobs.use.bind()] * 5)
    worker = project.worker("--stop-when-empty")
    project.wait_for_marks("made")
    project.release("client")
    assert worker.wait(60) == 0
    assert {handle.result(0) for handle in handles} == {mark["pid"] for mark in project.marks()}
    assert [mark["event"] for mark in project.marks()] == ["made", "closed"]
    with jobs.app.fake() as queue:
        jobs.broken.enqueue()
        queue.drain()
    assert [mark["b"] for mark in project.marks("hook")] == [1]


@pytest.mark.backends("sqlite")
def test_a_lasting_async_generator_is_finished_when_its_process_exits(project):
    jobs = project.load("runtime/apps/pooled")
    handles = [jobs.pooled.enqueue() for _ in range(2)]
    assert project.worker("--stop-when-empty").wait(60) == 0
    assert [handle.result(0) for handle in handles] == ["pool"] * 2
    assert len(project.marks("closed")) == 1
