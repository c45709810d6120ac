"""A store that is short of something: Redis of memory, SQLite of its one write lock."""

from contextlib import closing
from pathlib import Path

import pytest

from jobkeel.errors import StoreFull
from jobkeel.web import create_app
from tests.faults.workload import let_leases_pass, load, outcomes, wait_for_count
from tests.support.backends import Backend, chosen
from tests.support.mishaps import write_lock_of
from tests.support.project import Project
from tests.support.servers import PrivateRedis
from tests.support.waiting import wait_until
from tests.support.web import TOKEN, Client, bearer, serving


@pytest.fixture(params=chosen(["redis"]))
def redis():
    with PrivateRedis() as server:
        yield server


@pytest.fixture
def on_redis(redis, tmp_path):
    with closing(Project(tmp_path, Backend("redis", redis.url))) as project:
        yield project


def test_a_redis_that_fills_up_under_a_worker_loses_no_accepted_job(redis, on_redis):
    project, client = on_redis, redis.client()
    jobs = load(project, "pressure")
    running = jobs.flaky.enqueue()
    waiting = jobs.app.enqueue_many(jobs.quick.bind(str(number)) for number in range(100))
    worker = project.worker("--quiet")
    project.wait_for_marks("start")
    client.set("ballast", b"x" * 8_000_000)
    client.config_set("maxmemory", 6_000_000)
    refused = jobs.quick.bind("refused")
    with pytest.raises(StoreFull):
        refused.enqueue(id="mine")
    project.release("flaky")
    assert running.result(60) == 2
    wait_for_count(project, "succeeded", 101)
    client.delete("ballast")
    wait_until(lambda: client.info()["used_memory"] < 5_000_000)  # its buffers shrink later
    repeated = refused.enqueue(id="mine")
    assert (repeated.duplicate, repeated.result(60)) == (False, "refused")
    assert outcomes(running) == ["failed", "succeeded"]
    assert {tuple(outcomes(handle)) for handle in waiting} == {("succeeded",)}
    assert worker.poll() is None


def test_a_worker_refuses_a_redis_that_can_evict_jobs(redis, on_redis):
    redis.client().config_set("maxmemory-policy", "allkeys-lru")
    load(on_redis)
    worker = on_redis.worker()
    assert worker.wait(60) != 0
    assert "maxmemory-policy" in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.backends("sqlite")
def test_producers_and_the_dashboard_see_no_lock_error(project):
    for file in project.folder.glob(Path(project.backend.url).name + "*"):
        file.unlink()
    jobs = load(project, "pressure")
    web = create_app(jobs.app, token=TOKEN)
    with serving(web) as address, Client(address, headers=bearer(TOKEN)) as dashboard:

        def poll_until(event):
            def has_happened():
                assert [dashboard.get(page).status_code for page in ("/", "/jobs")] == [200, 200]
                return len(project.marks(event)) == len(producers)

            wait_until(has_happened, 60)

        producers = [project.call("produce") for _ in range(3)]
        workers = [project.worker("--quiet") for _ in range(2)]
        poll_until("waiting")
        with write_lock_of(project.backend):
            project.release("lock")
            poll_until("blocked")
            let_leases_pass(project, 1)
            assert [producer.poll() for producer in producers] == [None] * 3
    assert [producer.wait(60) for producer in producers] == [0] * 3
    wait_for_count(project, "succeeded", 63)
    assert {info.record.runs for info in jobs.app.jobs(limit=None)} == {1}
    assert [worker.poll() for worker in workers] == [None] * 2
