"""Connections that share a store, and stores that share an id."""

from contextlib import closing

import pytest

from jobkeel import App, current
from jobkeel.runtime.inline import drain
from jobkeel.telemetry import metrics
from jobkeel.web import listing
from tests.support.scraping import Scrape


@pytest.fixture
def two(tmp_path):
    far = {"far": f"sqlite:///{tmp_path}/far.db"}
    with closing(App(f"sqlite:///{tmp_path}/near.db", connections=far)) as app:
        yield app


def test_a_store_with_two_names_is_counted_and_listed_once(tmp_path):
    url = f"sqlite:///{tmp_path}/jobs.db"
    with closing(App(url, connections={"fast": url})) as app:
        batch = app.batch([app.registry["noop"].bind()]).enqueue(connection="fast")
        assert app.counts()["ready"] == app.counts(connection="fast")["ready"] == 1
        assert len(app.jobs()) == len(listing.page(app, {}, None, 10).jobs) == 1
        assert [each.id for each in app.batches()] == [batch.id]
        seen = Scrape(metrics.render(app)[0].decode())
        assert seen("jobkeel_jobs", state="ready") == 1
        assert seen("jobkeel_store_up", connection="fast") == 1


def test_two_stores_in_memory_are_both_counted():
    app = App("sync://", connections={"other": "sync://"})
    for name in app.targets:
        app.registry["noop"].bind().enqueue(connection=name)
    assert app.counts()["succeeded"] == 2


@pytest.mark.parametrize("kind", ["job", "chain", "batch"])
def test_a_handle_cancels_only_on_its_own_connection(two, kind):
    call = two.registry["noop"].bind()
    work = {"job": call, "chain": two.chain(call), "batch": two.batch([call])}[kind]
    work.enqueue(id="monthly")
    work.enqueue(id="monthly", connection="far").cancel()
    states = {job.connection: job.state for job in two.jobs()}
    assert states == {"default": "ready", "far": "cancelled"}


def test_a_handle_and_a_member_see_their_own_batch(two):
    member = two.job(lambda: current().batch.name, name="member").bind()
    two.batch([member], name="near").enqueue(id="monthly")
    far = two.batch([member], name="far").enqueue(id="monthly", connection="far")
    drain(two, far.connection)
    assert far.info().name == "far"
    assert [job.result for job in far.jobs()] == ["far"]
