"""A worker skips reads between the quick steps of a chain, and must still notice what changes."""

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite", "postgres")


def test_a_chain_that_changes_while_a_step_runs_is_read_again(project):
    jobs = project.load("worker/apps/quick_steps")
    doomed = jobs.count.bind().with_options(tags=["doomed"])
    steps = [jobs.count.bind(), jobs.cancel.bind("doomed"), jobs.count.bind(), doomed]
    jobs.app.chain(*steps, jobs.count.bind()).enqueue()
    project.worker()
    wait_until(lambda: jobs.app.counts()["skipped"] == 1)
    assert jobs.app.counts()["succeeded"] == 3


def test_a_long_chain_lets_other_jobs_and_a_pause_in(project):
    jobs = project.load("worker/apps/quick_steps")
    app = jobs.app
    app.chain(*(jobs.count.bind() for _ in range(5000))).enqueue()
    project.worker()
    wait_until(lambda: app.counts()["succeeded"] > 5)
    jobs.urgent.enqueue().result(timeout=30)
    app.pause("default")
    for _ in range(2):  # by the second, the worker has written the step that it had claimed
        jobs.urgent.bind().with_options(queue="other").enqueue().result(timeout=30)
    assert app.counts()["waiting"] > 0
    before = app.counts()["waiting"]
    jobs.urgent.bind().with_options(queue="other").enqueue().result(timeout=30)
    assert app.counts()["waiting"] == before
