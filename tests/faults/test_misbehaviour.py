"""Nothing that a job raises, returns or prints stops the worker or touches another job."""

import sys

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    load,
    outcomes,
    wait_for_count,
)
from tests.support.waiting import wait_until


@about_processes
@each_mode
def test_any_exception_is_an_ordinary_failure(project, mode):
    jobs = mode.load(project, "misbehaviour")
    handles = {name: mode.job(jobs, "raising").enqueue(name) for name in jobs.ERRORS}
    worker = project.worker(*mode.flags, **LONG_LEASE)
    for name, handle in handles.items():
        cause = "SystemExit" if name == "BaseExceptionGroup" else name
        assert project.wait_for_state(handle, "failed").error.type == cause
        assert outcomes(handle) == ["failed", "failed"]
    assert len({mark["pid"] for mark in project.marks("start")}) == 1
    assert "\x1b" not in worker.output


def test_a_result_that_cannot_be_stored_fails_its_job_without_a_rerun(project):
    jobs = load(project, "misbehaviour")
    handles = [jobs.returning.enqueue(name) for name in jobs.RESULTS]
    awkward, large = jobs.awkward.enqueue(), jobs.large.enqueue()
    project.worker(**LONG_LEASE)
    for handle in handles:
        assert project.wait_for_state(handle, "failed").error.type == "InvalidResult"
        assert outcomes(handle) == ["failed"]
    assert project.wait_for_state(awkward, "skipped").error.message.startswith("\0")
    assert large.result(30) == "\0\n" * 100_000


@about_processes
@each_mode
def test_jobs_may_print_close_fork_and_signal(project, mode):
    meddling = mode.job(mode.load(project, "misbehaviour"), "meddling")
    worker = project.worker(*mode.flags, **LONG_LEASE)
    expected = {
        "reads": "",
        "forks": "0",
        "forks and exits": "3",
        "pool": "14",
        "terminates": "-15",
    }
    for name in ("prints", "closes", *expected, "terminates its forks", "signals", "last"):
        assert meddling.enqueue(name).result(60) == expected.get(name, name)
    assert len({mark["pid"] for mark in project.marks("start")}) == 1
    assert "after closes" in worker.output
    assert "after last" in worker.output


@about_processes
def test_jobs_that_wreck_their_process_harm_no_other(project):
    jobs = load(project, "wrecking")
    closes, innocent = jobs.wrecking.enqueue("closes"), jobs.wrecking.enqueue("nothing")
    project.worker(**LONG_LEASE)
    assert jobs.stops_the_loop.enqueue().result(60) == "SystemExit"
    assert [closes.result(60), innocent.result(60)] == [None, None]
    assert outcomes(closes) == ["crashed", "succeeded"]
    assert outcomes(innocent) == ["succeeded"]


@about_processes
def test_jobs_flow_while_nobody_reads_the_workers_output(project):
    jobs = load(project)
    jobs.app.enqueue_many(jobs.quick.bind() for _ in range(2000))  # more lines than a pipe holds
    project.start(sys.executable, "-m", "tests.faults.apps.unread_output")
    wait_for_count(project, "succeeded", 2000)
    assert jobs.quick.enqueue("more").result(30) == "more"


@about_processes
def test_an_outcome_that_the_store_refuses_blocks_no_other(project):
    jobs = load(project, "refusing_store")
    project.worker(**LONG_LEASE)
    assert jobs.quick.enqueue("unlucky").result(60) == "unlucky"
    handles = jobs.app.enqueue_many(
        jobs.quick.bind("refused" if n == 30 else "") for n in range(60)
    )
    wait_for_count(project, "succeeded", 60)
    refused = wait_until(lambda: handles[30].info().error)
    assert refused.type == "UnstorableOutcome"
    assert "this value is not allowed" in refused
    assert outcomes(handles[30]) == ["failed"]


@about_processes
def test_a_worker_that_cannot_store_outcomes_reports_no_progress(project):
    jobs = load(project, "refusing_store")
    handle = jobs.quick.enqueue("blocked")
    project.worker("--sleep", "0.05")
    wait_until(lambda: any(0 < w.polled < w.renewed - 1.5 for w in jobs.app.workers()))
    project.release("blocked")
    assert handle.result(30) == "blocked"
    wait_until(lambda: any(w.polled > w.renewed - 1 for w in jobs.app.workers()))
