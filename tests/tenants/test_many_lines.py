"""Many fair keys behind limits."""

import pytest

from tests.faults.workload import LONG_LEASE


@pytest.mark.backends("sqlite")
def test_jobs_run_while_the_other_keys_are_still_being_parked(project):
    jobs = project.load("tenants/apps/service")
    jobs.app.enqueue_many(map(jobs.crowded.bind, range(3000)))
    project.worker("--queue", "crowd", "--threads", "4")
    project.wait_for_marks("crowded", 50)
    assert jobs.app.counts()["ready"] > 1000


@pytest.mark.backends("sqlite", "postgres")
def test_a_first_queue_that_waits_for_the_older_jobs_of_a_later_one_drains(project):
    jobs, tenants = project.load("tenants/apps/service"), range(300)
    for number, queue in enumerate(["low", "high"]):
        jobs.app.enqueue_many((jobs.in_order.bind(each, number) for each in tenants), queue=queue)
    project.worker("--queue", "high,low", "--quiet", **LONG_LEASE)
    ran = project.wait_for_marks("in order", 600, timeout=120)
    by_tenant = sorted(ran, key=lambda mark: mark["tenant"])
    assert [mark["number"] for mark in by_tenant] == [0, 1] * 300
