"""A timeout or a cancel stops the job and all that it started, and costs other jobs nothing."""

import pytest

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    each_shared_mode,
    load,
    outcomes,
    starts,
    wait_for_deaths,
    wait_for_start,
)
from tests.support.project import is_alive
from tests.support.waiting import wait_until

pytestmark = about_processes


def test_jobs_that_resist_are_stopped_and_the_next_one_runs(project):
    jobs = load(project, "timeouts")
    resisting = [jobs.stubborn.enqueue(how) for how in ("reads", "swallows", "holds")]
    normal = jobs.quick.enqueue("normal")
    project.worker(**LONG_LEASE)
    assert normal.result(90) == "normal"
    for handle in resisting:
        assert project.wait_for_state(handle, "failed").error.type == "TimeoutError"
        assert outcomes(handle) == ["timed_out"]
    assert not any(is_alive(start["pid"]) for start in starts(project)[:3])


@each_mode
def test_a_cancel_and_a_timeout_stop_subprocesses_and_threads(project, mode):
    prolific = mode.job(mode.load(project, "timeouts"), "prolific")
    cancelled = prolific.enqueue("cancelled")
    first = project.worker(*mode.flags, "--max-jobs", "1", **LONG_LEASE)
    (things,) = project.wait_for_marks("things")
    cancelled.cancel()
    project.wait_for_state(cancelled, "cancelled")
    wait_for_deaths(things["pids"])
    assert outcomes(cancelled) == ["cancelled"]
    assert first.wait(30) == 0

    timed = prolific.enqueue("timed")
    project.worker(*mode.flags, "--timeout", "1.5", **LONG_LEASE)
    project.wait_for_state(timed, "failed")
    wait_for_deaths(project.marks("things")[1]["pids"])
    assert outcomes(timed) == ["timed_out"]
    assert len(project.marks("cleaned up")) == 2


@each_shared_mode
def test_a_bystander_of_a_kill_loses_no_try(project, mode):
    jobs = mode.load(project, "timeouts")
    bystander = mode.job(jobs, "held").enqueue("bystander")
    project.worker(*mode.flags, "--tries", "1", **LONG_LEASE)
    wait_for_start(project, "bystander")
    culprit = mode.job(jobs, "stubborn").enqueue("holds")
    project.wait_for_state(culprit, "failed")
    wait_for_start(project, "bystander", 2)
    project.release("bystander")
    assert bystander.result(30) == "bystander 2"
    assert outcomes(culprit) == ["timed_out"]
    assert outcomes(bystander) == ["interrupted", "succeeded"]
    assert bystander.info().record.crashes == 0


def test_an_async_timeout_cancels_the_jobs_tasks_and_spares_the_process(project):
    jobs = load(project, "async_timeout", with_async=True)
    bystander = jobs.async_held.enqueue("bystander")
    project.worker(**LONG_LEASE)
    wait_for_start(project, "bystander")
    polite = jobs.polite.enqueue()
    project.wait_for_state(polite, "failed")
    assert outcomes(polite) == ["timed_out"]
    assert project.marks("helper cancelled")
    project.release("bystander")
    assert bystander.result(30) == "bystander 1"


def test_a_job_whose_time_runs_out_behind_a_blocked_loop_loses_no_try(project):
    jobs = load(project, "held_up")
    victim = jobs.victim.enqueue()
    project.worker(**LONG_LEASE)
    assert victim.result(60) == "done"
    assert outcomes(victim) in (["interrupted", "succeeded"], ["succeeded"])
    (blocker,) = wait_until(lambda: jobs.app.jobs(state="failed"))
    assert blocker.name == jobs.blocker.name


def test_a_child_that_is_blocked_by_what_a_job_left_behind_is_replaced(project):
    jobs = load(project, "leftover", with_async=True)
    jobs.leaves_a_blocker.enqueue()
    project.worker(**LONG_LEASE)
    project.wait_for_marks("blocking")
    handle = jobs.async_quick.enqueue("next")
    assert handle.result(60) == "next"
    assert outcomes(handle) == ["succeeded"]


@pytest.mark.parametrize(("fail_on_timeout", "runs"), [(False, 2), (True, 1)])
def test_a_timeout_spends_a_try(project, fail_on_timeout, runs):
    project.environment["TEST_FAIL_ON_TIMEOUT"] = str(fail_on_timeout)
    handle = load(project, "slow").slow.enqueue()
    project.worker(**LONG_LEASE)
    project.wait_for_state(handle, "failed")
    assert outcomes(handle) == ["timed_out"] * runs
