"""Bad definitions are refused at once, with the cause."""

import re
from datetime import datetime

import pytest

from jobkeel import Breaker, Concurrency, ConfigurationError, Debounce, InvalidArguments, Rate


def refused(cause):
    return pytest.raises(ConfigurationError, match=re.escape(cause))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unique": "report:{month}"}, "uses 'month', which is not one of the job's arguments"),
        ({"unique": "{n:{width}}"}, "uses 'width'"),
        ({"unique": "{n!z}"}, "bad key '{n!z}'"),
        ({"unique": "{n"}, "bad key '{n'"),
        ({"unique": "{}"}, "uses ''"),
        ({"unique": 5}, "a key must be a template or a function"),
        ({"limits": [Rate(lambda user: user, 1)]}, "uses 'user'"),
        ({"debounce": Debounce("{post.id}", 1)}, "uses 'post'"),
        ({"debounce": 5}, "debounce takes Debounce"),
        ({"unique": True, "debounce": Debounce("a", 1)}, "cannot have both"),
        ({"unique_for": 60}, "need unique"),
        ({"unique_until": "started"}, "need unique"),
        ({"unique": True, "unique_until": "done"}, "'finished' or 'started'"),
        ({"limits": [Rate("a", 1), Rate("a", 2)]}, "the limit key 'a' has two settings"),
        ({"limits": ["a"]}, "limits takes Concurrency"),
        ({"timeout": None, "fail_on_timeout": True}, "needs a timeout"),
        ({"tries": 0}, "tries must be a whole number"),
        ({"backoff": []}, "empty list"),
        ({"backoff": [1, -1]}, "backoff must be 0 or more"),
        ({"retry_for": datetime.fromisoformat("2030-01-01")}, "naive datetime"),
        ({"fail_on": [ValueError()]}, "exception types"),
        ({"fail_on_timeout": "no"}, "fail_on_timeout must be True or False"),
        ({"encrypt": "no"}, "encrypt must be True or False"),
        ({"http": "no"}, "http must be True or False"),
        ({"tags": ["a\n"]}, "A tag must be printable"),
        ({"middleware": [5]}, "middleware takes functions"),
        ({"retries": 3}, "unknown option 'retries'"),
    ],
)
def test_job_options(bench, options, cause):
    with refused(cause) as caught:
        bench.job("report", **options)
    assert str(caught.value).startswith("report: ")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Concurrency("a", 0), "Concurrency's limit"),
        (lambda: Rate("a", 1.5), "Rate's limit"),
        (lambda: Rate("a", 1, per=0), "Rate's per"),
        (lambda: Breaker("a", cooldown=float("nan")), "Breaker's cooldown"),
        (lambda: Debounce("a", 10, max_wait=5), "below its wait"),
    ],
)
def test_limits(make, cause):
    with refused(cause):
        make()


def test_one_limit_key_has_one_setting_across_jobs(bench):
    bench.job("a", limits=[Rate("mailer", 60, per=60), Concurrency("mailer", 2)])
    bench.job("b", limits=[Rate("mailer", 60, per=60)])
    with refused("on a. Make them equal"):
        bench.job("c", limits=[Rate("mailer", 1, per=1)])


@pytest.mark.parametrize(
    ("when", "options", "cause"),
    [
        ("61 * * * *", {}, "Bad minute"),
        ("61 0 0 * * *", {}, "Bad second"),
        ("0 0 31 2 *", {}, "Bad day-of-month"),
        ("every day", {}, "Bad cron line 'every day'"),
        ("@daily", {"tz": "Mars/Olympus"}, "no time zone 'Mars/Olympus'"),
        ("@daily", {"tz": "../x"}, "no time zone"),
        ("@daily", {"tz": 2}, "no time zone 2"),
        ("@daily", {"missed": "none"}, "missed must be"),
        (60, {"tz": "UTC"}, "An interval has no time zone"),
        (0, {}, "above 0"),
        (0.001, {}, "at least 0.1 s"),
        ("@hourly", {}, "is there twice"),
        ("@daily", {"name": "job"}, "is there twice"),
    ],
)
def test_schedules(bench, when, options, cause):
    call = bench.job().bind()
    bench.app.schedule("@hourly", call)
    with refused(cause):
        bench.app.schedule(when, call, **options)


def test_workflows_hooks_and_listeners(bench):
    app, job, debounced = bench.app, bench.job(), bench.job("d", debounce=Debounce("a", 1))
    with refused("job.bind(...)"):
        app.chain(job)
    with refused("job.bind(...)"):
        app.batch([], then=job)
    with refused("d is debounced"):
        app.batch([debounced.bind()])
    with refused("A callback is one call"):
        app.batch([], then=app.chain())
    with refused("must take one argument"):
        job.on_failure(lambda: None)
    with refused("There is no event 'done'"):
        app.on("done")(print)


def test_a_key_that_would_differ_between_processes_is_refused(bench):
    with pytest.raises(InvalidArguments, match="memory address"):
        bench.job(unique=lambda n: object()).enqueue(1)
