"""Which store an outbox row is for."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from jobkeel import App
from jobkeel.doctor.examination import examine
from jobkeel.transactions import joining, outbox
from tests.support.proxy import Proxy


@pytest.fixture
def make_app(tmp_path, monkeypatch):
    """Apps with one outbox, whose producers die at each commit."""
    monkeypatch.setattr(joining.watcher, "watch", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def make(url, job="bill", **settings):
            app = stack.enter_context(closing(App(url, outbox="sqlite:///data.db", **settings)))
            app.job(lambda: None, name=job)
            return app

        yield make


def sql(statement):
    with closing(sqlite3.connect("data.db")) as connection, connection:
        connection.execute(statement)


def enqueue(app, **options):
    with closing(sqlite3.connect("data.db")) as connection, connection:
        return app.registry["bill"].bind().enqueue(tx=connection, **options).id


def swept(app):
    app.outboxes()[0].sweep(app.connection())
    return {job.id for job in app.jobs()}


def test_a_row_goes_to_its_own_store_under_any_name(make_app):
    shop = make_app("sqlite:///shop.db", connections={"second": "sqlite:///./shop.db"})
    asyncify = make_app("sqlite:///asyncify.db")
    ids = {enqueue(shop), enqueue(shop, connection="second")}
    sql("UPDATE jobkeel_outbox SET created = created - 100")
    assert (swept(asyncify), outbox.lag(asyncify)) == (set(), 0)
    assert any("another store" in finding.message for finding in examine(asyncify, 60))
    assert outbox.lag(shop) >= 100
    assert shop.outboxes()[0].stranded() is None
    assert swept(shop) == ids


def test_a_row_with_only_a_connections_name_goes_to_an_app_that_defines_its_job(make_app):
    shop, mail = make_app("sqlite:///shop.db"), make_app("sqlite:///mail.db", job="send")
    job_id = enqueue(shop)
    sql("UPDATE jobkeel_outbox SET target = 'default'")
    assert (swept(mail), swept(shop)) == (set(), {job_id})


def test_a_row_reaches_a_store_that_was_made_anew(make_app, tmp_path):
    job_id = enqueue(first := make_app("sqlite:///shop.db"))
    first.close()
    for file in tmp_path.glob("shop.db*"):
        file.unlink()
    assert swept(make_app("sqlite:///shop.db")) == {job_id}


@pytest.mark.backends("postgres", "redis")
def test_a_producer_may_reach_the_store_by_another_url(make_app, backend):
    worker = make_app(backend.url, job="newer_code_has_bill", prefix=backend.prefix)
    worker.migrate()
    with Proxy(backend.url) as proxy:
        producer = make_app(proxy.url, prefix=backend.prefix)
        ids = {enqueue(producer)}
    ids.add(enqueue(producer))  # with the store out of its reach
    assert swept(worker) == ids
