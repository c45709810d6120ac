"""What real workers ask of the store, in conflicts, bytes and rows."""

from itertools import accumulate

import pytest

from jobkeel.model import parts
from jobkeel.worker.services.choice import CLAIM_BYTES
from tests.faults.workload import LONG_LEASE
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

JOBS = 400
LARGE = 900_000


def total(project, event, field, since=0):
    return sum(mark[field] for mark in project.marks(event)[since:])


@pytest.mark.backends("postgres", "redis")
def test_workers_seldom_conflict_over_a_limit_a_rate_or_a_batch(project):
    jobs = project.load("faults/apps/metered")
    app, conflicts = jobs.app, {}
    shapes = {
        "limit": lambda: app.enqueue_many(map(jobs.limited.bind, range(JOBS))),
        "rate": lambda: app.enqueue_many(map(jobs.throttled.bind, range(JOBS))),
        "batch": lambda: app.batch(map(jobs.plain.bind, range(JOBS))).enqueue(),
    }
    with Proxy(project.backend.url, latency=0.002) as proxy:
        for _ in range(3):
            project.worker("--threads", "4", "--quiet", JOBKEEL_URL=proxy.url, **LONG_LEASE)
        wait_until(lambda: sum(worker.slots for worker in app.workers()) >= 12)
        for number, (shape, enqueue) in enumerate(shapes.items(), 1):
            before = len(project.marks("conflict"))
            enqueue()
            wait_until(lambda done=number * JOBS: app.counts()["succeeded"] == done, 60)
            conflicts[shape] = len(project.marks("conflict")) - before
    assert max(conflicts.values()) <= JOBS / 8, conflicts
    assert max(accumulate(mark["by"] for mark in project.marks("change"))) <= 6


@pytest.mark.backends("sqlite")
def test_a_large_argument_is_read_once_and_never_rewritten(project):
    """Not by its coming due, its pruning, its progress or the checks for a cancel."""
    jobs = project.load("faults/apps/metered")
    app, count = jobs.app, 2 * CLAIM_BYTES // LARGE
    app.enqueue_many([jobs.large.bind("x" * LARGE).with_options(delay=0.1)] * count)
    reporting = jobs.reporting.enqueue("x" * LARGE)
    project.worker("--threads", "2", "--quiet", **LONG_LEASE)
    project.wait_for_marks("reporting")
    project.release("report")
    store = app.connection().store
    wait_until(lambda: store.jobs([reporting.id])[0].progress == 0.5)
    reporting.cancel()
    project.wait_for_state(reporting, "cancelled")
    wait_until(lambda: sum(app.counts().values()) == 1)
    assert len(store.scan_cells(parts.PART, 10)) == 1
    assert max(mark["bytes"] for mark in project.marks("read")) <= CLAIM_BYTES + LARGE
    assert (count + 1) * LARGE < total(project, "read", "bytes") < (count + 2) * LARGE
    assert total(project, "commit", "bytes") < LARGE


@pytest.mark.backends("sqlite")
def test_rows_read_follow_the_jobs_that_run_and_not_the_queues(project):
    jobs = project.load("faults/apps/metered")
    app, queues = jobs.app, 1500
    app.enqueue_many(jobs.plain.bind(n).with_options(queue=f"q{n}") for n in range(queues))
    assert project.worker("--queue", "q7", "--stop-when-empty", **LONG_LEASE).wait(60) == 0
    assert app.counts()["succeeded"] == 1
    assert total(project, "read", "rows") < queues / 10

    since = len(project.marks("read"))
    assert (
        project.worker("--threads", "8", "--quiet", "--stop-when-empty", **LONG_LEASE).wait(60) == 0
    )
    assert app.counts()["succeeded"] == queues
    assert total(project, "read", "rows", since) < 10 * queues
