"""The test kit."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

from jobkeel import App, ConfigurationError, Debounce, InvalidArguments, Rate, current
from jobkeel.testing import FakeQueue
from tests.support.project import copy_module


@pytest.fixture
def jobkeel_app():
    # Nothing listens there, so a test fails if the fake lets anything through.
    return App("postgresql://127.0.0.1:1/none", connections={"other": "redis://127.0.0.1:1"})


@pytest.fixture
def shop(jobkeel_app):
    app, ran = jobkeel_app, []

    @app.job(name="pay")
    def pay(sale: int, amount: Decimal = Decimal(1)) -> Decimal:
        ran.append((sale, amount))
        return amount

    @app.job(name="mail", queue="mail")
    async def mail(to: set[str]) -> None:
        ran.append(to)

    @app.job(name="flaky", backoff=[3600, 86400])
    def flaky() -> None:
        ran.append(current().attempt)
        raise OSError("down")

    return SimpleNamespace(app=app, ran=ran, pay=pay, mail=mail, flaky=flaky)


def failure(assertion, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(*arguments, **options)
    return str(caught.value)


def test_jobs_are_recorded_and_run_only_when_drained(shop, jobkeel_queue):
    jobkeel_queue.assert_nothing_enqueued()
    handle = shop.pay.bind(7, Decimal("1.10")).enqueue(connection="other", delay=600)
    asyncio.run(shop.mail.aenqueue({"a", "b"}))
    with pytest.raises(InvalidArguments):
        shop.pay.enqueue("seven")
    assert shop.ran == []
    assert [job.name for job in jobkeel_queue.drain()] == ["mail", "pay"]
    assert shop.ran == [{"a", "b"}, (7, Decimal("1.10"))]
    assert handle.result() == Decimal("1.10")
    jobkeel_queue.assert_enqueued(shop.pay, times=1)
    jobkeel_queue.assert_nothing_failed()
    jobkeel_queue.clear()
    jobkeel_queue.assert_nothing_enqueued()


def test_assertions_match_jobs_calls_queues_and_arguments(shop, jobkeel_queue):
    queue = jobkeel_queue
    shop.pay.enqueue(1)
    shop.pay.enqueue(2, Decimal(5))
    shop.mail.enqueue({"a", "b"})
    assert [job.args["sale"] for job in queue.assert_enqueued(shop.pay, times=2)] == [1, 2]
    queue.assert_enqueued(shop.pay.bind(sale=1, amount=Decimal(1)), times=1)
    queue.assert_enqueued(shop.mail.bind({"b", "a"}), queue="mail")
    queue.assert_enqueued("pay", times=1, where={"amount": Decimal(5)})
    queue.assert_enqueued(shop.pay, times=1, where=lambda job: job.args["sale"] > 1)
    queue.assert_not_enqueued(shop.flaky)
    queue.assert_not_enqueued(shop.pay.bind(2))
    queue.assert_not_enqueued(shop.pay, queue="mail")
    messages = [
        failure(queue.assert_enqueued, shop.pay.bind(3)),
        failure(queue.assert_enqueued, shop.pay, times=1),
        failure(queue.assert_enqueued, shop.pay, where=lambda job: False),
        failure(queue.assert_not_enqueued, shop.mail),
        failure(queue.assert_nothing_enqueued),
        failure(queue.assert_chained),
    ]
    assert messages[0].startswith("Expected at least 1 of pay(sale=3), but found 0.")
    assert all("pay(sale=2, amount=Decimal('5')) on 'default'" in text for text in messages)
    with pytest.raises(ConfigurationError, match="Expected a job"):
        queue.assert_not_enqueued(shop.pay.function)


def test_where_sees_defaults_and_refuses_a_misspelt_name(shop, jobkeel_queue):
    with pytest.raises(InvalidArguments, match="unknown argument 'sail'; it has sale, amount"):
        jobkeel_queue.assert_not_enqueued(shop.pay, where={"sail": 1})
    shop.pay.enqueue(1)
    jobkeel_queue.assert_enqueued(shop.pay, where={"amount": Decimal(1)})
    jobkeel_queue.assert_not_enqueued(shop.pay, where={"amount": Decimal(2)})


def test_workflows_are_matched_by_their_parts(shop, jobkeel_queue):
    queue, app, pay, mail = jobkeel_queue, shop.app, shop.pay, shop.mail
    assert "Nothing was enqueued" in failure(queue.assert_batched)
    batch = app.batch([pay.bind(2), pay.bind(3)], name="rest")
    app.chain(pay.bind(1), batch, mail.bind({"a"})).enqueue()
    queue.assert_chained(pay.bind(1), batch, mail)
    queue.assert_chained([pay, batch, mail], times=1)
    queue.assert_batched([pay, pay.bind(2)], name="rest")
    queue.assert_batched(name="other", times=0)
    queue.assert_enqueued(pay, times=3)
    shown = "chain(pay(sale=1), batch(pay(sale=2), pay(sale=3), name='rest'), mail(to={'a'}))"
    assert shown in failure(queue.assert_chained, mail, batch, pay)
    failure(queue.assert_chained, pay, batch)
    failure(queue.assert_batched, [pay.bind(2), pay.bind(2)])
    failure(queue.assert_batched, [])


def test_duplicates_and_debounced_calls_count_once(jobkeel_app, jobkeel_queue):
    once = jobkeel_app.job(lambda n: n, name="once", unique=True)
    last = jobkeel_app.job(lambda n: n, name="last", debounce=Debounce("all", 60))
    for n in (1, 1, 2):
        once.enqueue(1)
        last.enqueue(n)
    jobkeel_queue.assert_enqueued(once, times=1)
    assert [job.args for job in jobkeel_queue.enqueued(last)] == [{"n": 2}]


def test_time_passes_only_as_far_as_asked(shop, jobkeel_queue):
    began, handle = jobkeel_queue.now, shop.flaky.enqueue()
    jobkeel_queue.advance(timedelta(minutes=30))
    assert (shop.ran, handle.info().state) == ([1], "scheduled")
    jobkeel_queue.advance(began + timedelta(hours=2))
    assert shop.ran == [1, 2]
    jobkeel_queue.drain()
    assert (shop.ran, handle.info().state) == ([1, 2, 3], "failed")
    assert timedelta(hours=25) <= jobkeel_queue.now - began < timedelta(hours=26)
    assert "OSError: down" in failure(jobkeel_queue.assert_nothing_failed)


def test_advancing_fires_schedules_and_draining_does_not(jobkeel_app, jobkeel_queue):
    nightly = jobkeel_app.job(lambda: current().tick.isoformat(), name="nightly")
    jobkeel_app.schedule("0 3 * * *", nightly.bind())
    jobkeel_queue.set_time(datetime(2020, 1, 1, tzinfo=UTC))
    assert jobkeel_queue.drain() == []
    ran = jobkeel_queue.advance(timedelta(days=2))
    assert [job.result for job in ran] == ["2020-01-01T03:00:00+00:00", "2020-01-02T03:00:00+00:00"]


def test_draining_finds_a_waiter_behind_many_idle_limits(jobkeel_app, jobkeel_queue, monkeypatch):
    monkeypatch.setattr("jobkeel.runtime.inline.CHUNK", 3)
    quick = jobkeel_app.job(lambda n: n, name="quick", limits=[Rate("{n}", 1, per=60)])
    slow = jobkeel_app.job(lambda: 0, name="slow", limits=[Rate("slow", 1, per=3600)])
    jobkeel_app.enqueue_many([*map(quick.bind, range(5)), slow.bind(), slow.bind()])
    assert len(jobkeel_queue.drain()) == 7


def test_fakes_nest_and_leave_nothing_behind():
    app = App("sync://")
    double = app.job(lambda n: 2 * n, name="double")
    with app.fake() as outer:
        with pytest.raises(KeyError), app.fake():
            double.enqueue(1)
            raise KeyError
        outer.assert_nothing_enqueued()
    assert double.enqueue(2).info().result == 4
    assert len(app.jobs()) == 1
    outer.assert_nothing_enqueued()


def test_the_fixture_finds_the_projects_app_and_loads_nothing_until_used(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.jobkeel]\napp = "shop:app"\n')
    copy_module("testing/apps/shop", tmp_path / "shop.py")
    copy_module("testing/apps/shop_tests", tmp_path / "test_shop.py")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "jobkeel"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in ran.stdout, ran.stdout + ran.stderr
    assert not (tmp_path / ".jobkeel").exists()


def test_the_fixture_has_a_public_type(jobkeel_queue):
    assert isinstance(jobkeel_queue, FakeQueue)
