"""Many fair keys behind one limit."""

import pytest


@pytest.mark.backends("sqlite")
def test_jobs_run_while_the_other_keys_are_still_being_parked(project):
    jobs = project.load("tenants/apps/service")
    jobs.app.enqueue_many(map(jobs.crowded.bind, range(3000)))
    project.worker("--queue", "crowd", "--threads", "4")
    project.wait_for_marks("crowded", 50)
    assert jobs.app.counts()["ready"] > 1000
