"""`--processes MIN:MAX` grows while jobs wait, and shrinks without stopping one."""

import pytest

from tests.faults.workload import LONG_LEASE
from tests.support.project import is_alive
from tests.support.waiting import wait_until


@pytest.mark.backends("sqlite")
def test_it_grows_to_the_maximum_and_shrinks_around_a_running_job(project):
    jobs = project.load("worker/supervisor/apps/held")
    worker = project.worker("--processes", "1:3")

    def processes():
        return sum(each.processes for each in jobs.app.workers())

    handles = [jobs.held.enqueue("a")]
    project.wait_for_marks("start")
    wait_until(lambda: handles[0].info().started)
    assert len(worker.children()) == 1  # busy, but nothing waits

    handles += [jobs.held.enqueue(name) for name in "bcd"]
    pids = {mark["name"]: mark["pid"] for mark in project.wait_for_marks("start", 3)}
    wait_until(lambda: processes() == 3)
    renewed = jobs.app.workers()[0].renewed
    wait_until(lambda: jobs.app.workers()[0].renewed > renewed + 1.5)
    assert len(worker.children()) == len(project.marks("start")) == 3

    for name in "abd":
        project.release(name)
    wait_until(lambda: not is_alive(pids["a"]) and not is_alive(pids["b"]), 60)
    wait_until(lambda: processes() == 1)
    assert is_alive(pids["c"])  # the youngest child, which had a job
    project.release("c")
    for handle in handles:
        handle.result(30)
        assert [attempt.outcome for attempt in handle.info().attempts] == ["succeeded"]


@pytest.mark.backends("sqlite")
def test_a_new_worker_lists_its_slots_long_before_its_lease_needs_renewing(project):
    jobs = project.load("worker/supervisor/apps/held")
    project.worker("--processes", "2", **LONG_LEASE)
    wait_until(lambda: [each.slots for each in jobs.app.workers()] == [2], 60)
