"""A job is not repeated for being slow, delayed or raced for."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults.workload import (
    let_leases_pass,
    load,
    names_started,
    outcomes,
    starts,
    wait_for_count,
    wait_for_start,
    wait_for_workers,
)


def test_jobs_that_block_for_longer_than_the_lease_run_once(project):
    jobs = load(project, "blocking", with_async=True)
    handles = [jobs.blocking.enqueue("sync"), jobs.async_blocking.enqueue("async")]
    project.worker()
    project.worker()
    assert [handle.result(60) for handle in handles] == ["sync", "async"]
    assert sorted(names_started(project)) == ["async", "sync"]
    assert [outcomes(handle) for handle in handles] == [["succeeded"]] * 2


def test_a_delay_of_several_leases_runs_once_and_not_early(project):
    jobs = load(project)
    due = time.time() + 5
    handle = jobs.quick.bind("a").enqueue(delay=5)
    first, _ = project.worker(), project.worker()
    wait_for_workers(project, 2)
    first.terminate()
    project.worker()
    assert handle.result(60) == "a"
    (start,) = starts(project)
    assert start["time"] >= due - 0.05  # the two clocks are compared over a connection


def test_a_stopping_worker_keeps_its_lease(project):
    handle = load(project).held.enqueue("a")
    first = project.worker("--grace", "120")
    wait_for_start(project, "a")
    first.terminate()
    project.worker()
    wait_for_workers(project, 2)
    let_leases_pass(project, 1.5)
    project.release("a")
    assert first.wait(30) == 0
    assert outcomes(handle) == ["succeeded"]
    assert len(starts(project)) == 1


def test_many_workers_and_no_faults_run_each_job_once(project):
    project.environment["JOBKEEL_LEASE"] = "4"
    jobs = load(project)
    for _ in range(4):
        project.worker("--quiet")
    wait_for_workers(project, 4)
    names = [str(number) for number in range(2000)]
    with ThreadPoolExecutor(2) as producers:
        parts = [map(jobs.quick.bind, names[start::40]) for start in range(40)]
        list(producers.map(jobs.app.enqueue_many, parts))
    wait_for_count(project, "succeeded", len(names))
    assert sorted(names_started(project)) == sorted(names)
    assert {info.record.runs for info in jobs.app.jobs(limit=None)} == {1}
    assert [worker.output for worker in project.processes] == [""] * 4
