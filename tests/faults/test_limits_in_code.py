"""A limit means what the workers' code says."""

from itertools import accumulate

import pytest

from jobkeel.runtime.inline import InlineWorker
from tests.faults.workload import LONG_LEASE
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite", "redis")
APP = "faults/apps/limit_added"


def test_an_added_limit_binds_the_backlog_and_producers_with_older_code(project):
    old = project.load_version(APP, 1)
    calls = [old.mail.bind(account) for account in "ab" * 10]
    old.app.enqueue_many(calls)
    project.load_version(APP, 2)
    project.worker("--threads", "8", **LONG_LEASE)
    project.wait_for_marks("change")
    old.app.enqueue_many(calls)
    marks = project.wait_for_marks("change", 80)
    for account in "ab":
        assert max(accumulate(mark["by"] for mark in marks if mark["account"] == account)) <= 2


def test_a_paused_unserved_or_unknown_job_holds_no_permit(project):
    jobs = project.load_version(APP, 3)
    app = jobs.app
    app.pause("paused")
    for limit, job in jobs.known.items():
        for queue in ("paused", "unserved"):
            app.enqueue_many([job.bind(-1).with_options(queue=queue)] * 3)
        app.enqueue_many([jobs.newer[limit].bind(-2)] * 3)
        app.enqueue_many(map(job.bind, range(5)))
    project.load_version(APP, 2)
    project.worker("--queue", "default,paused", "--threads", "4", **LONG_LEASE)
    ran = project.wait_for_marks("ran", 10)
    assert [mark["n"] for mark in ran if mark["limit"] == 1] == [0, 1, 2, 3, 4]
    assert sorted(mark["n"] for mark in ran if mark["limit"] == 2) == [0, 1, 2, 3, 4]

    app.resume("paused")
    wait_until(lambda: app.counts()["succeeded"] == 16)
    assert len(app.jobs(state="ready")) == 12


def test_waiters_do_not_sit_out_a_window_or_a_cooldown_of_older_code(project):
    jobs = project.load_version(APP, 1)
    app = jobs.app
    for job in (jobs.eased, jobs.cooled, jobs.dropped):
        app.enqueue_many([job.bind()] * 5)
    assert project.worker("--stop-when-empty", **LONG_LEASE).wait(60) == 0
    before = app.counts()
    assert before["succeeded"] == 4 and before["waiting"] >= 7
    project.load_version(APP, 2)
    project.worker(**LONG_LEASE)
    wait_until(lambda: app.counts()["succeeded"] == 15 - before["failed"], 15)


def test_jobs_that_older_code_parks_during_a_deploy_go_on_once_it_has_left(project):
    jobs = project.load_version(APP, 1)
    app = jobs.app
    app.enqueue_many([jobs.dropped.bind()] * 2)
    old = project.worker("--queue", "default")
    wait_until(lambda: app.counts()["succeeded"] == 2)
    project.load_version(APP, 2)
    app.pause("new")
    project.worker("--queue", "new,probe")
    jobs.mail.bind("a").enqueue(queue="probe").result(30)  # so it is past its start
    # The test parks them as the older code would, so that the newer cannot claim them first.
    inline = InlineWorker(app, app.connection())
    app.enqueue_many([jobs.dropped.bind().with_options(queue="new")] * 3)
    wait_until(lambda: not [inline.claim(head.lane, 3) for head in inline.open_heads()])
    app.resume("new")
    old.terminate()
    wait_until(lambda: app.counts()["succeeded"] == 6, 15)
