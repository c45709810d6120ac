"""A job stays stored until its outcome is, and a crash counts only against its cause."""

import os
import signal
import socket
import time

import pytest

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    load,
    outcomes,
    wait_for_count,
    wait_for_deaths,
    wait_for_start,
    wait_for_workers,
)
from tests.support.waiting import wait_until


def test_a_killed_workers_job_runs_again(project):
    jobs = load(project, "in_a_container")
    handle = jobs.held.enqueue("a")
    first = project.worker("--timeout", "1d", AS_PROCESS_ONE="1")
    wait_for_start(project, "a")
    (busy,) = wait_until(lambda: [worker for worker in jobs.app.workers() if worker.running])
    assert busy.expires - busy.renewed == pytest.approx(jobs.app.lease)  # whatever the timeout
    first.crash()
    project.worker("--timeout", "1d", AS_PROCESS_ONE="1")
    wait_for_start(project, "a", 2)
    project.release("a")
    assert handle.result(30) == "a 2"
    assert outcomes(handle) == ["lost", "succeeded"]
    assert handle.info().record.failures == handle.info().record.crashes == 0
    namesakes = f"{socket.gethostname()[:60]}-1-"
    assert all(attempt.worker.startswith(namesakes) for attempt in handle.info().attempts)


@pytest.mark.backends("sqlite")
def test_with_default_settings_the_job_runs_again_within_20_seconds(project):
    del project.environment["JOBKEEL_LEASE"]
    load(project).held.enqueue("a")
    first = project.worker()
    wait_for_start(project, "a")
    project.worker()
    wait_for_workers(project, 2)
    first.crash()
    killed = time.time()
    assert wait_for_start(project, "a", 2)["time"] - killed < 20


@about_processes
@each_mode
def test_a_killed_childs_job_runs_again_without_waiting_for_a_lease(project, mode):
    handle = mode.job(mode.load(project), "held").enqueue("a")
    worker = project.worker(*mode.flags, "--tries", "1", **LONG_LEASE)
    os.kill(wait_for_start(project, "a")["pid"], signal.SIGKILL)
    wait_for_start(project, "a", 2)
    project.release("a")
    assert handle.result(30) == "a 2"
    assert outcomes(handle) == ["crashed", "succeeded"]
    assert "SIGKILL" in handle.info().attempts[0].error
    assert worker.poll() is None


def test_workers_that_are_killed_in_turn_rescue_each_other(project):
    jobs = load(project, "crashes")
    jobs.app.enqueue_many(jobs.slow.bind(str(number)) for number in range(200))
    workers = [project.worker() for _ in range(3)]

    def is_stuck(worker):
        return any(mark["worker"] == worker.pid for mark in project.marks("stuck"))

    for _ in range(4):
        victim = wait_until(lambda: next(filter(is_stuck, workers), None), 60)
        victim.crash()
        workers.remove(victim)
        workers.append(project.worker())
    project.release("all")
    wait_for_count(project, "succeeded", 200)
    assert sum(info.attempts[0].outcome == "lost" for info in jobs.app.jobs(limit=None)) >= 4


@about_processes
@each_mode
def test_a_job_that_kills_its_process_fails_and_its_neighbours_do_not(project, mode):
    jobs = mode.load(project, "crashes")
    mixed = mode.job(jobs, "mixed")
    handles = jobs.app.enqueue_many(mixed.bind("poison" if n == 50 else "good") for n in range(101))
    worker = project.worker(*mode.flags, **LONG_LEASE)
    poison = project.wait_for_state(handles.pop(50), "failed", 90)
    assert "crashed 3 times" in poison.error
    assert "SIGSEGV" in poison.error
    assert [attempt.outcome for attempt in poison.attempts].count("crashed") == 3
    assert {handle.result(60) for handle in handles} == {"good"}
    assert not any(handle.info().record.crashes for handle in handles)
    assert worker.poll() is None


@about_processes
def test_a_job_that_kills_the_whole_worker_fails_and_its_neighbour_does_not(project):
    project.environment["JOBKEEL_LEASE"] = "1"
    jobs = load(project, "crashes")
    neighbour, assassin = jobs.neighbour.enqueue(), jobs.assassin.enqueue()

    def is_over():
        if not project.processes or project.processes[-1].poll() is not None:
            project.worker("--threads", "2")
        return assassin.info().finished and neighbour.info().finished

    wait_until(is_over, 150)
    assert "crashed 3 times" in assassin.info().error
    assert neighbour.info().state == "succeeded"


@about_processes
def test_children_and_their_subprocesses_die_with_the_supervisor(project):
    load(project, "crashes").parent.enqueue("hold")
    worker = project.worker(**LONG_LEASE)
    (family,) = project.wait_for_marks("family")
    worker.kill()
    wait_for_deaths(family["pids"])


@about_processes
def test_a_crashed_childs_subprocesses_are_killed(project):
    handle = load(project, "crashes").parent.enqueue("crash")
    project.worker(**LONG_LEASE)
    first, second = project.wait_for_marks("family", 2)
    wait_for_deaths(first["pids"])
    assert "exited with code 7" in handle.info().attempts[0].error
    handle.cancel()
    wait_for_deaths(second["pids"])


@about_processes
def test_the_history_shows_each_cause(project):
    handle = load(project, "crashes").unlucky.enqueue()
    project.worker(**LONG_LEASE)
    failed, timed_out, crashed, last = project.wait_for_state(handle, "failed", 60).attempts
    assert outcomes(handle) == ["failed", "timed_out", "crashed", "failed"]
    assert failed.error == "KeyError: 'attempt 1'"
    assert "in unlucky" in failed.traceback
    assert timed_out.error == "TimeoutError: timed out after 1 s"
    assert "time.sleep(60)" in timed_out.traceback
    assert "SIGABRT" in crashed.error
    assert last.error == handle.info().error == "KeyError: 'attempt 4'"
    assert all(run.worker and run.started <= run.finished for run in handle.info().attempts)


@about_processes
def test_a_child_that_cannot_start_is_tried_again(project):
    handle = load(project, "failing_import").quick.enqueue("a")
    worker = project.worker(**LONG_LEASE)
    wait_until(lambda: "before it was ready" in worker.output)
    assert handle.info().state == "ready"
    project.release("import")
    assert handle.result(30) == "a"
    assert outcomes(handle) == ["succeeded"]
