"""An enqueue either stores the job, or fails in time and can be repeated."""

import time
from contextlib import closing, suppress

import pytest

from jobkeel import App
from jobkeel.errors import StoreUnavailable
from tests.faults.workload import load, on_servers
from tests.support.mishaps import write_lock_of
from tests.support.proxy import Proxy

DEADLINE = 10


def note(text: str) -> None: ...


@pytest.fixture
def proxied(backend):
    """A job whose enqueues pass through a proxy, and that proxy."""
    with Proxy(backend.url) as proxy, closing(App(proxy.url, prefix=backend.prefix)) as app:
        yield app.job(note), proxy


def test_a_job_outlives_a_producer_that_is_killed_right_after_the_enqueue(project):
    jobs = load(project, "enqueueing")
    assert project.call("enqueue_and_die").wait(60) == -9
    assert [info.args for info in jobs.app.jobs(state="ready")] == [{"name": "a"}]


@on_servers
def test_an_enqueue_to_a_store_that_is_down_fails_and_can_be_repeated(app, proxied):
    job, proxy = proxied
    job.enqueue("before")
    with proxy.outage(), pytest.raises(StoreUnavailable):
        job.bind("during").enqueue(id="mine")
    assert [job.bind("during").enqueue(id="mine").duplicate for _ in range(2)] == [False, True]
    assert app.counts()["ready"] == 2


@pytest.mark.backends("postgres", "mysql", "redis")
def test_an_enqueue_to_a_silent_store_fails_within_the_deadline(app, proxied):
    job, proxy = proxied
    job.enqueue("before")
    proxy.swallowing = True
    proxy.silence()
    began = time.monotonic()
    with pytest.raises(StoreUnavailable):
        job.enqueue("during")
    assert time.monotonic() - began < DEADLINE
    assert app.counts()["ready"] == 1


@on_servers
@pytest.mark.parametrize("given_id", [None, "mine"])
def test_a_lost_reply_makes_no_second_job(app, proxied, given_id):
    job, proxy = proxied
    proxy.drop_reply_to(b"the-marker")
    handle = None
    with suppress(StoreUnavailable):
        handle = job.bind("the-marker").enqueue(id=given_id)
    if given_id:
        handle = job.bind("the-marker").enqueue(id=given_id)
    assert proxy.dropped_replies == 1
    stored = [info.id for info in app.jobs()]
    assert (stored == [handle.id]) if handle else (len(stored) <= 1)


@pytest.mark.backends("sqlite")
def test_an_enqueue_to_a_full_disk_fails_and_can_be_repeated(project):
    jobs = load(project, "enqueueing")
    assert project.call("fill").wait(60) == 0
    (refused,) = project.marks("refused")
    assert refused["stored"] == refused["number"] > 0
    assert "jobs.db" in refused["message"]
    assert jobs.app.counts()["ready"] == refused["number"] + 1


@pytest.mark.backends("sqlite")
def test_an_enqueue_to_a_locked_file_fails_within_the_deadline(project):
    jobs = load(project, "enqueueing")
    with write_lock_of(project.backend):
        assert project.call("try_it").wait(60) == 0
    (refused,) = project.marks("refused")
    assert refused["took"] < DEADLINE
    assert "Another writer" in refused["message"]
    assert jobs.app.jobs() == []
