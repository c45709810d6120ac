"""A failover can undo an outcome that a worker has stored, with no error that the worker sees."""

import pytest

from jobkeel.model.changes import Changes
from jobkeel.model.records import State
from tests.support.waiting import wait_until


@pytest.mark.backends("sqlite")
def test_a_job_whose_outcome_was_undone_runs_again(project):
    project.environment["JOBKEEL_LEASE"] = "3"
    jobs = project.load("stores/apps/step")
    store, handle = jobs.app.connection().store, jobs.step.enqueue(7)
    (ready,) = store.jobs([handle.id])
    project.worker()
    assert handle.result(30) == 7

    (done,) = store.jobs([handle.id])
    (worker,) = jobs.app.workers()
    ready.worker, ready.state, ready.token = worker.id, State.RUNNING, done.token + 1
    store.commit(Changes(replaced=[(done, ready)]))
    wait_until(lambda: store.jobs([handle.id])[0].state == "succeeded", timeout=20)
