"""Timed pauses, and a worker that stops when it has no work, as a spawned one does."""

import pytest


@pytest.mark.backends("sqlite")
def test_a_worker_stays_for_a_short_pause_but_not_for_an_endless_one(project):
    jobs = project.load("tenants/apps/service")
    jobs.app.pause("default", duration=3)
    jobs.app.pause(limit="tokens", duration=2)
    jobs.app.pause("bulk")
    handles = [jobs.work.enqueue("a"), jobs.ask.enqueue(1), jobs.double.enqueue(1)]
    assert project.worker("--stop-when-empty").wait(30) == 0
    assert [each.info().state for each in handles] == ["succeeded", "succeeded", "ready"]
