"""Limits with real workers, judged by what the jobs themselves write down."""

from itertools import pairwise

from tests.faults.workload import LONG_LEASE, about_processes, outcomes, wait_for_deaths
from tests.support.waiting import wait_until


def test_a_slot_outlasts_every_timer_and_is_freed_by_its_holders_death(project):
    jobs = project.load("faults/apps/slot_holder")
    app = jobs.app
    handles = [jobs.exclusive.enqueue(n) for n in range(3)]
    project.environment["JOBKEEL_LEASE"] = "4"  # a late renewal would stop the holder too soon
    workers = {worker.pid: worker for worker in (project.worker(), project.worker())}
    holder = project.wait_for_marks("start")[0]["worker"]

    def lease():
        return next(worker for worker in app.workers() if worker.id == holder)

    store, ids = app.connection().store, [handle.id for handle in handles[1:]]
    wait_until(lambda: all(job.state == "waiting" for job in store.jobs(ids)))
    tokens = [handle.info().record.token for handle in handles[1:]]
    first = lease()
    jobs.plain.enqueue().result(30)  # the parked jobs take no slot from it
    wait_until(lambda: lease().renewed > first.expires + 0.5)
    assert [handle.info().record.token for handle in handles[1:]] == tokens  # left alone since
    workers[first.pid].crash()
    project.wait_for_marks("start", 2)
    for n in range(3):
        project.release(n)
    handles[-1].result(30)
    log = [f"{mark['event']} {mark['n']}" for mark in project.marks()]
    assert log == ["start 0", "start 0", "end 0", "start 1", "end 1", "start 2", "end 2"]


@about_processes
def test_a_slot_is_passed_on_only_once_a_forced_stop_has_ended_its_holder(project):
    jobs = project.load("faults/apps/resisting_holder")
    handles = [jobs.exclusive.enqueue(n) for n in range(2)]
    stopped = project.worker("--grace", "0", **LONG_LEASE)
    holder = project.wait_for_marks("resisting")[0]["pid"]
    project.worker(**LONG_LEASE)
    jobs.plain.enqueue().result(30)  # so the second worker is ready to take over
    stopped.terminate()
    handles[1].result(60)
    wait_for_deaths([holder])
    assert [mark.get("n") for mark in project.marks()[-2:]] == [0, 1]
    assert outcomes(handles[0]) == ["interrupted", "succeeded"]


def test_a_rate_and_a_breaker_hold_across_workers_and_spend_no_tries(project):
    jobs = project.load("faults/apps/rate_and_breaker")
    app = jobs.app
    mails = app.enqueue_many(map(jobs.mail.bind, range(40)))
    project.worker(**LONG_LEASE), project.worker(**LONG_LEASE)
    starts = sorted(mark["time"] for mark in project.wait_for_marks("mail", 40))
    project.release("first")
    assert min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) >= 0.3
    wait_until(lambda: app.counts()["succeeded"] == 40)
    assert {len(handle.info().attempts) for handle in mails} == {1}

    project.release("down")
    for _ in range(2):
        project.wait_for_state(jobs.pay.enqueue("down"), "failed")
    parked = app.enqueue_many(jobs.pay.bind(way) for way in ["down", "up", "up", "up"])
    project.wait_for_marks("pay", 4)
    assert [job.info().state for job in parked] == ["failed", "running", "waiting", "waiting"]
    project.release("up")
    assert [job.result(30) for job in parked[1:]] == [None] * 3
    times = [mark["time"] for mark in project.marks("pay")]
    assert len(times) == 6 and all(b - a >= 0.5 for a, b in pairwise(times[1:4]))

    # Jobs that were ready before a breaker opened stop too, but for the few already under way.
    app.enqueue_many([jobs.hopeless.bind()] * 100)
    wait_until(lambda: not app.jobs(state=["ready", "running"]))
    assert 2 <= len(app.jobs(name=jobs.hopeless.name, state="failed")) <= 10
    assert app.counts()["waiting"] >= 90
