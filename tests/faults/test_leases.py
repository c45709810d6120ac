"""A lease ends by the store's clock, and a result that comes after it changes nothing."""

import signal
import time
from collections import Counter

import pytest

from tests.faults.workload import (
    about_processes,
    let_leases_pass,
    load,
    on_servers,
    wait_for_count,
    wait_for_deaths,
    wait_for_start,
)
from tests.support.mishaps import ShiftedClock, freeze
from tests.support.waiting import wait_until


def test_a_frozen_workers_late_result_is_refused_and_its_lost_job_is_stopped(project):
    jobs = load(project, "stale")
    ending, going_on = jobs.stale.enqueue("ending"), jobs.stale.enqueue("going on")
    frozen = project.worker("--processes", "2")
    wait_for_start(project, "ending")
    straggler = wait_for_start(project, "going on")["pid"]
    freeze(frozen, project.backend)
    rescuer = project.worker()
    assert [ending.result(60), going_on.result(60)] == [2, 2]
    before = [ending.info().to_dict(), going_on.info().to_dict()]
    project.release("ending")
    project.wait_for_marks("end", 3)
    rescuer.terminate()
    rescuer.wait(30)

    frozen.send_signal(signal.SIGCONT)
    wait_for_deaths([straggler])
    assert jobs.quick.enqueue("afterwards").result(60) == "afterwards"
    frozen.terminate()
    assert frozen.wait(30) == 0
    assert [ending.info().to_dict(), going_on.info().to_dict()] == before
    assert jobs.app.counts()["succeeded"] == 3


@about_processes
def test_results_that_arrive_just_after_a_rescue_end_no_job_twice(project):
    jobs = load(project, "crowd")
    late = project.worker("--quiet", "--async-slots", "1000")
    jobs.app.enqueue_many([jobs.crowd.bind()] * 1000)
    # Once their starts are stored, all that it has left to write is their results.
    wait_until(lambda: sum(bool(job.record.started) for job in jobs.app.jobs(limit=None)) == 1000)
    freeze(late, project.backend)
    project.release("crowd")
    rescuer = project.worker("--quiet", JOBKEEL_LEASE="6")  # so that it keeps its own jobs
    project.wait_for_marks("rescued", timeout=60)
    late.send_signal(signal.SIGCONT)  # its results meet jobs that are ready, running or finished
    wait_for_count(project, "succeeded", 1000)
    for worker in (late, rescuer):
        worker.terminate()
    assert [late.wait(60), rescuer.wait(60)] == [0, 0]

    endings = Counter(id for mark in project.marks("stored") for id in mark["ids"])
    assert set(endings.values()) == {1}
    assert sum(jobs.app.counts().values()) == jobs.app.counts()["succeeded"] == 1000
    for info in jobs.app.jobs(limit=None):
        assert (info.attempts[0].outcome, info.result) == ("lost", len(info.attempts))


@on_servers
def test_a_worker_with_a_wrong_clock_rescues_nothing_and_starts_nothing_early(project):
    jobs = load(project)
    ahead, behind = (
        ShiftedClock(project.folder / "a", 600),
        ShiftedClock(project.folder / "b", -600),
    )
    handle = jobs.held.enqueue("a")
    project.worker(**behind.environment)
    assert wait_for_start(project, "a")["time"] < time.time() - 500
    later = jobs.quick.bind("later").enqueue(delay=300)
    project.worker(**ahead.environment)
    jobs.quick.bind("soon").enqueue(delay=0.5)
    assert wait_for_start(project, "soon")["time"] > time.time() + 500
    let_leases_pass(project, 1.5)
    project.release("a")
    assert handle.result(30) == "a 1"
    assert abs(handle.info().finished.timestamp() - time.time()) < 100
    assert later.info().state == "scheduled"


@pytest.mark.backends("sqlite")
def test_a_leap_of_the_stores_clock_causes_no_rescue(project, tmp_path):
    clock = ShiftedClock(tmp_path / "clock", 0)
    jobs = load(project)
    handles = [jobs.held.enqueue(name) for name in "ab"]
    late, _ = project.worker(**clock.environment), project.worker(**clock.environment)
    project.wait_for_marks("start", 2)
    let_leases_pass(project, 0.5)
    freeze(late, project.backend)  # so that the other one is sure to see the leap first
    clock.set(600)
    wait_until(lambda: any(w.renewed > time.time() + 500 for w in jobs.app.workers()))
    let_leases_pass(project, 0.3)
    late.send_signal(signal.SIGCONT)
    project.release("a")
    project.release("b")
    assert [handle.result(30) for handle in handles] == ["a 1", "b 1"]
