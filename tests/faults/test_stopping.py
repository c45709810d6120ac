"""Stopping a worker: by signal, and by its own limits."""

import os
import signal

import psutil
import pytest

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    load,
    names_started,
    outcomes,
    starts,
    wait_for_count,
    wait_for_deaths,
    wait_for_start,
)
from tests.support.backends import BACKENDS
from tests.support.waiting import wait_until

pytestmark = about_processes


@each_mode
def test_term_to_every_process_lets_short_jobs_end_and_puts_long_ones_back(project, mode):
    jobs = mode.load(project, "stopping")
    short, long = mode.job(jobs, "polite").enqueue(), mode.job(jobs, "held").enqueue("long")
    slots = mode.flags or (() if mode.prefix else ("--processes", "2"))
    worker = project.worker(*slots, "--grace", "2", "--tries", "1", **LONG_LEASE)
    project.wait_for_marks("start", 2)
    children = [child.pid for child in worker.children()]
    for pid in (*children, worker.pid):
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: "Stopping" in worker.output)
    late = mode.job(jobs, "quick").enqueue("late")
    assert worker.wait(30) == 0
    assert short.result(0) == "noticed"
    assert (long.info().state, outcomes(long)) == ("ready", ["interrupted"])
    assert long.info().record.failures == long.info().record.crashes == 0
    assert (late.info().state, outcomes(late)) == ("ready", [])
    assert jobs.app.workers() == []
    wait_for_deaths(children)


def test_a_second_signal_ends_the_grace(project):
    handle = load(project).held.enqueue("a")
    worker = project.worker("--grace", "1h", **LONG_LEASE)
    wait_for_start(project, "a")
    worker.terminate()
    wait_until(lambda: "Stopping (signal). Waiting for 1 running job(s)." in worker.output)
    assert handle.info().state == "running"
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0
    assert (handle.info().state, outcomes(handle)) == ("ready", ["interrupted"])


def test_stopping_amid_many_quick_jobs_repeats_and_strands_none(project):
    jobs = load(project, "stopping")
    jobs.app.enqueue_many(jobs.brief.bind(str(number)) for number in range(2000))
    worker = project.worker("--quiet", **LONG_LEASE)
    project.wait_for_marks("start", 50)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0
    counts, ran = jobs.app.counts(), names_started(project)
    assert len(set(ran)) == len(ran) == counts["succeeded"] == 2000 - counts["ready"]


def test_once_runs_one_job_or_none(project):
    jobs = load(project)
    assert project.worker("--once").wait(30) == 0
    jobs.app.enqueue_many(map(jobs.quick.bind, "abc"))
    assert project.worker("--once").wait(30) == 0
    assert names_started(project) == ["a"]
    assert jobs.app.counts()["ready"] == 2


def test_max_jobs_is_exact(project):
    jobs = load(project)
    jobs.app.enqueue_many(jobs.quick.bind() for _ in range(300))
    worker = project.worker("--max-jobs", "120", "--processes", "2")
    assert worker.wait(60) == 0
    assert len(starts(project)) == jobs.app.counts()["succeeded"] == 120
    assert jobs.app.counts()["ready"] == 180
    assert "Stopped (max-jobs) after 120 job(s)." in worker.output


def test_max_time_waits_for_a_running_job_beyond_the_grace(project):
    jobs = load(project)
    running, waiting = jobs.held.enqueue("a"), jobs.held.enqueue("b")
    for seconds in ("4", "16"):  # on a busy machine, the time can be up before a child is ready
        worker = project.worker("--max-time", seconds, "--grace", "0", **LONG_LEASE)
        wait_until(lambda worker=worker: starts(project) or worker.poll() is not None)
        if starts(project):
            break
    wait_until(lambda: "Stopping (max-time)" in worker.output)
    project.release("a")
    assert worker.wait(30) == 0
    assert (running.result(0), waiting.info().state) == ("a 1", "ready")


@pytest.mark.backends(*BACKENDS)
def test_stop_when_empty_runs_what_is_due_and_what_that_leads_to(project):
    jobs = load(project, "stopping")
    jobs.leads_on.enqueue(3)
    jobs.quick.bind("due").enqueue(delay=0.01)
    jobs.quick.bind("tomorrow").enqueue(delay=86400)
    jobs.quick.bind("paused").enqueue(queue="paused")
    jobs.app.pause("paused")
    assert project.worker("--stop-when-empty").wait(60) == 0
    counts = {state: count for state, count in jobs.app.counts().items() if count}
    assert counts == {"succeeded": 5, "scheduled": 1, "ready": 1}


@each_mode
def test_a_child_that_grows_too_large_is_replaced_between_jobs(project, mode):
    jobs = mode.load(project, "stopping")
    leaking = mode.job(jobs, "leaking")
    handles = jobs.app.enqueue_many(leaking.bind("leaks" if n == 40 else "") for n in range(100))
    worker = project.worker(*mode.flags, "--max-memory", "180", **LONG_LEASE)
    wait_for_count(project, "succeeded", 100)
    wait_for_deaths([starts(project, "leaks")[0]["pid"]])
    assert leaking.enqueue("after").result(30) == "after"
    assert len({start["pid"] for start in starts(project)}) == 2
    assert {tuple(outcomes(handle)) for handle in handles} == {("succeeded",)}
    assert worker.poll() is None


def test_the_supervisor_does_not_grow_with_the_work(project):
    jobs = load(project, "stopping")
    worker = project.worker("--quiet", **LONG_LEASE)

    def size_after_round(number):
        calls = [jobs.padded.bind("x" * 2000)] * 4000
        jobs.app.enqueue_many(calls, delay=86400)
        for start in range(0, 4000, 500):
            jobs.app.enqueue_many(calls[start : start + 500])
            wait_for_count(project, "succeeded", 4000 * number + start + 500)
        return psutil.Process(worker.pid).memory_info().rss

    sizes = [size_after_round(number) for number in range(4)]
    assert sizes[-1] - sizes[0] < 16 * 2**20  # keeping either kind of job would take 24 MB
