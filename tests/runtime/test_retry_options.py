"""`retry_on`, `Retry`, `expires` and a job's own `delay`."""

from datetime import UTC, datetime, timedelta

import pytest

from jobkeel import App, ConfigurationError, MissingExtra
from jobkeel.web.problems import describe

pytestmark = pytest.mark.backends("sqlite")


def test_a_worker_retries_only_what_the_job_asks_for(project):
    jobs = project.load("runtime/apps/retrying")
    cases = [
        (jobs.picky.enqueue("connection"), 3, "ConnectionResetError"),
        (jobs.picky.enqueue("key"), 1, "KeyError"),
        (jobs.picky.enqueue("connection", "key"), 1, "KeyError"),
        (jobs.asks.enqueue(0), 3, "Retry"),
        (jobs.asks.enqueue(0, with_cause=True), 3, "KeyError"),
        (jobs.asks.enqueue(-1), 1, "ConfigurationError"),
        (jobs.hangs.enqueue(), 1, "TimeoutError"),
        (jobs.hangs_twice.enqueue(), 2, "TimeoutError"),
    ]
    waiting = {90: jobs.asks.enqueue(90), 3600: jobs.asks.enqueue(None)}
    project.worker()
    for handle, runs, error in cases:
        info = project.wait_for_state(handle, "failed")
        assert (len(info.attempts), info.error.type) == (runs, error)
    for delay, handle in waiting.items():
        record = project.wait_for_state(handle, "scheduled").record
        assert record.failures == 1
        assert delay <= record.due - record.created < delay + 60


@pytest.mark.backends("sqlite", "postgres", "redis")
def test_a_job_that_has_not_begun_in_time_is_skipped(project):
    jobs = project.load("runtime/apps/retrying")
    past = datetime.now(UTC) - timedelta(minutes=1)
    late = [
        jobs.plain.bind("by duration").enqueue(expires=0.001),
        jobs.plain.bind("by time").enqueue(expires=past),
    ]
    project.app.batch([jobs.plain.bind("member")], finally_=jobs.plain.bind("callback")).enqueue(
        expires=past
    )
    jobs.plain.bind("in time").enqueue(expires=3600)
    project.worker()
    for handle in late:
        info = project.wait_for_state(handle, "skipped")
        assert (info.error.type, info.attempts) == ("Expired", [])
    assert {each["name"] for each in project.wait_for_marks("ran", 2)} == {"in time", "callback"}


def test_a_job_that_has_begun_does_not_expire(project):
    jobs = project.load("runtime/apps/retrying")
    with project.app.fake() as queue:
        handle = jobs.fails_once.enqueue()
        queue.advance(300)
        assert (handle.info().state, len(handle.info().attempts)) == ("succeeded", 2)


def test_an_enqueue_beats_the_delay_of_the_job(project):
    jobs = project.load("runtime/apps/retrying")
    record = jobs.later.enqueue().info().record
    assert record.due - record.created == pytest.approx(3600)
    assert jobs.later.bind().enqueue(delay=0).info().state == "ready"
    assert jobs.later.bind().enqueue(at=datetime(2020, 1, 1, tzinfo=UTC)).info().state == "ready"


@pytest.mark.parametrize(
    "options", [{"retry_on": "KeyError"}, {"delay": -1}, {"expires": 0}, {"expires": "1h"}]
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        App("sync://").job(print, name="shout", **options)


def test_a_package_that_the_server_lacks_is_not_the_fault_of_the_request():
    assert describe(MissingExtra("Redis", "redis"))[0]["status"] == 500
