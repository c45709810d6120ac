"""A program that lacks a job's code still gets its `encrypt` and its `unique`."""

from contextvars import Context, ContextVar
from decimal import Decimal
from unittest.mock import Mock, patch

import pytest
from cryptography.fernet import Fernet

from jobkeel import ConfigurationError, StoreUnavailable
from jobkeel.policy import declared
from tests.client.test_erase import holders
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
KEYS = Fernet.generate_key().decode()


@pytest.fixture
def jobs(project, monkeypatch):
    monkeypatch.delenv("JOBKEEL_KEYS", raising=False)
    return project.load("moving/apps/by_name")


@pytest.fixture
def charge(jobs, app):
    app.carry(tenant := ContextVar("tenant"))
    tenant.set("secret firm")
    return lambda card: app.call(jobs.charge.name, card=card)


def work(project):
    assert project.worker("--stop-when-empty", JOBKEEL_KEYS=KEYS).wait(60) == 0


def test_a_job_is_encrypted_as_the_last_worker_said(project, jobs, app, charge, monkeypatch):
    work(project)
    for refused in (charge("secret"), app.chain(app.call("other"), charge("secret"))):
        with pytest.raises(ConfigurationError, match="needs JOBKEEL_KEYS"):
            refused.enqueue()
    assert app.jobs() == []

    monkeypatch.setenv("JOBKEEL_KEYS", KEYS)
    handle = charge("secret card").enqueue()
    app.batch([charge("secret member")], then=charge("secret callback")).enqueue()
    app.save_schedule("daily", 86400, charge("secret schedule"))
    plain = Context().run(app.call(jobs.report.name, price="77.25").enqueue)
    assert holders(app, "secret") == []
    assert plain.info().to_dict()["args"] == {"price": "77.25"}
    work(project)
    assert handle.result(0) == "secret firm paid with secret card"
    assert (app.counts()["succeeded"], holders(app, "secret")) == (4, [])


def test_before_any_worker_it_is_encrypted_as_early_as_can_be(project, app, charge, monkeypatch):
    without_key = [charge("secret".ljust(size)).enqueue() for size in (0, 10_000)]
    monkeypatch.setenv("JOBKEEL_KEYS", KEYS)
    with_key = charge("hidden").enqueue()
    assert holders(app, "secret")
    assert holders(app, "hidden") == []
    work(project)
    assert {each.result(0) for each in without_key} == {"secret firm paid with secret"}
    assert with_key.result(0) == "secret firm paid with hidden"
    assert holders(app, "secret") == []


def test_it_is_encrypted_even_if_its_unique_key_cannot_be_made(project, jobs, app):
    handle = app.call(jobs.refund.name, card="secret").enqueue()
    work(project)
    assert (handle.info().state, holders(app, "secret")) == ("failed", [])


def test_a_worker_undoes_what_older_code_says_of_its_job(project, jobs, app):
    connection, name = app.connection(), jobs.charge.name
    project.worker(JOBKEEL_KEYS=KEYS)
    for _ in range(2):
        wait_until(lambda: declared.read(connection.unit_of_work()).get(name))
        connection.transact(lambda unit: declared.publish(unit, {name: False}))


def test_a_schedule_that_cannot_be_encrypted_still_has_a_connection(project, jobs, app, charge):
    work(project)
    app.schedule(60, charge("secret"))
    assert [each.connection for each in app.schedules] == [app.connection()]


def test_while_the_store_is_down_the_last_answer_stands(project, jobs, app, charge, monkeypatch):
    def is_encrypted(call):
        return app.producer.prepare([call], {})[1].plans[0].encrypted

    work(project)
    store, report = app.connection().store, app.call(jobs.report.name, price="1")
    down = Mock(side_effect=StoreUnavailable("down"))
    with patch.object(store, "cells", down), pytest.raises(StoreUnavailable):
        is_encrypted(report)
    assert not is_encrypted(report)
    monkeypatch.setattr(store, "cells", down)
    assert not is_encrypted(report)
    with pytest.raises(ConfigurationError, match="needs JOBKEEL_KEYS"):
        is_encrypted(charge("secret"))


@pytest.mark.backends("sqlite", "redis")
def test_a_worker_skips_a_duplicate_by_the_key_that_the_code_makes(project, jobs, app):
    holder = jobs.report.bind(Decimal("5")).enqueue(delay=3600)
    held = app.call(jobs.report.name, price="5.00", copies=1).enqueue()
    first, second, other = (app.call(jobs.report.name, price=p).enqueue() for p in "667")
    unfit = app.call(jobs.report.name, price="no number").enqueue()  # it waits for newer code
    work(project)
    assert (first.result(0), other.result(0), unfit.info().state) == ("6", "7", "ready")
    for duplicate, original in ((held, holder), (second, first)):
        assert duplicate.info().state == "skipped"
        assert original.id in duplicate.info().error
    assert not jobs.report.enqueue(Decimal("6")).duplicate
