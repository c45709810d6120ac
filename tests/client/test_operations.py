import asyncio
import time

import pytest

from jobkeel import App
from jobkeel.errors import BatchNotFound, ConfigurationError, JobNotFound, WrongState
from jobkeel.handles import selection
from tests.support import staging
from tests.support.backends import STORES

pytestmark = pytest.mark.backends(*STORES)


@pytest.fixture
def call(app):
    return app.registry["noop"].bind()


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(selection, "CHUNK", 3)


def ids(jobs):
    return [job.id for job in jobs]


@pytest.mark.parametrize("unknown", ["x", "", "a\0b", "\ud800", "x" * 5000])
def test_no_id_is_too_strange_to_be_not_found(app, unknown):
    for action in (app.get, app.retry, app.cancel, app.forget):
        with pytest.raises(JobNotFound):
            action(unknown)
    for action in (app.get_batch, app.cancel_batch, app.retry_batch):
        with pytest.raises(BatchNotFound):
            action(unknown)
    assert app.jobs(queue=unknown) == app.jobs(tag=unknown) == []


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    "filters",
    [{"state": "done"}, {"colour": "red"}, {"tag": "a", "batch": "b"}, {"newer_than": -1}],
)
def test_bad_filters_are_refused(app, call, filters):
    call.enqueue()
    for action in (app.jobs, app.cancel_all):
        with pytest.raises(ConfigurationError):
            action(**filters)


def test_actions_need_the_right_state(app, call):
    handle = staging.start(app, call.enqueue())
    for action in (app.retry, app.forget):
        with pytest.raises(WrongState):
            action(handle.id)
    staging.fail(app, handle)
    with pytest.raises(WrongState):
        app.cancel(handle.id)
    asyncio.run(app.aretry(handle.id))
    assert (handle.info().state, len(handle.info().attempts)) == ("ready", 1)


def test_listings_and_bulk_actions_go_through_every_page(app, call, small_pages):
    handles = app.enqueue_many([call] * 9)
    other = call.enqueue(queue="other")
    assert ids(app.jobs(queue="default", limit=None)) == ids(handles)[::-1]
    assert ids(app.jobs(limit=4)) == [other.id, *ids(handles)[:-4:-1]]
    assert app.jobs(limit=0) == []
    assert app.cancel_all(queue="default") == 9
    assert app.retry_all() == 0
    assert app.retry_all(state="cancelled") == 9
    staging.start(app, handles[0])
    assert app.forget_all(state=["ready", "running"], queue="default") == 8
    assert {state: n for state, n in app.counts().items() if n} == {"running": 1, "ready": 1}
    assert app.counts("other")["running"] == 0


def test_age_counts_from_the_end_or_else_from_the_enqueue(app, call, small_pages):
    connection = app.connection()
    clock, connection.clock = connection.clock, staging.StillClock(time.time() - 7200)
    old_end = staging.succeed(app, call.enqueue())
    new_end, old = app.enqueue_many([call] * 2)
    connection.clock = clock
    staging.succeed(app, new_end)
    new = app.enqueue_many([call] * 7)
    assert ids(app.jobs(older_than=3600)) == [old.id, old_end.id]
    assert ids(app.jobs(newer_than=3600)) == ids([new_end, *new])[::-1]
    assert app.prune(older_than=3600) == app.cancel_all(older_than=3600) == 1


def test_prune_leaves_what_a_retry_needs(app, call):
    chain = app.chain(call, call, call).enqueue()
    first, second, third = chain.jobs()
    staging.succeed(app, first)
    staging.fail(app, second)
    assert app.prune() == 0
    app.retry(second.id)
    staging.succeed(app, second)
    assert app.get(third.id).state == "ready"


def test_operations_span_connections(backend, tmp_path):
    app = App(backend.url, prefix=backend.prefix, connections={"b": f"sqlite:///{tmp_path}/b.db"})
    call = app.registry["noop"].bind()
    near, far = call.enqueue(), call.enqueue(connection="b")
    batch = app.batch([call]).enqueue(connection="b")
    assert (app.counts()["ready"], app.counts(connection="b")["ready"]) == (3, 2)
    assert app.get(far.id).connection == app.get_batch(batch.id).connection == "b"
    app.pause("default", "b")
    assert app.paused().paused == {"default"} and not app.paused("default").paused
    app.cancel_batch(batch.id)
    assert app.cancel_all(connection="b") == 1
    assert ids(app.jobs(state="ready")) == [near.id]
    app.close()


def test_batches_come_newest_first_in_pages(app, call):
    for name in "abc":
        app.batch([call]).enqueue(id=name)
    assert ids(app.batches(2)) == ["c", "b"]
    assert ids(app.batches(2, before="b")) == ["a"]


def test_a_wrong_page_of_batches_never_reaches_the_store(app):
    assert app.batches(before="\ud800") == []
    with pytest.raises(ConfigurationError, match="limit"):
        app.batches(-1)
