"""Erasing jobs, shown by a search of the whole store."""

import io
from contextvars import ContextVar

import pytest
from msgspec import json

from jobkeel import App, ConfigurationError
from jobkeel.broker import pending
from jobkeel.csv_import import upload_cells, uploads
from jobkeel.model.changes import Cell
from jobkeel.policy import gates, staging, submission
from tests.support.waiting import wait_until

GONE, KEPT = "ann@example.com", "bob@example.com"


def holders(app, text):
    """Every job and cell of the store that has the text anywhere."""
    found = []
    for each in app.connection().store.snapshot():
        is_cell = isinstance(each, Cell)
        if text.encode() in (each.key.encode() + each.value if is_cell else json.encode(each)):
            found.append(each.key if is_cell else f"{each.name} {each.id}")
    return found


def test_no_copy_is_left(project):
    jobs = project.load("client/apps/customers")
    app, other, look_up = jobs.app, jobs.other, jobs.look_up
    worker = project.worker("--processes", "2")
    jobs.busy.enqueue(GONE), jobs.busy.enqueue(GONE)
    forgotten = jobs.mail.enqueue(GONE, "x" * 5000)
    project.wait_for_state(forgotten, "failed")
    app.forget(forgotten.id)
    next_steps = []
    for address in (GONE, KEPT):
        app.batch([jobs.mail.bind(address), other.bind()], catch=other.bind()).enqueue()
        app.chain(look_up.bind(address), other.bind(True), catch=other.bind()).enqueue()
        for times in (1, 1000):
            chain = app.chain(look_up.bind(address, times), other.bind().with_options(delay=999))
            next_steps.append(chain.enqueue().id)
        later = other.bind().with_options(delay=999)
        app.batch([later], finally_=look_up.bind(address)).enqueue()
        app.batch([look_up.bind(address)], name=address, then=other.bind()).enqueue()
        connection, once = app.producer.prepare([look_up.bind(address)], {}, f"id-{address}")
        once.key = address
        connection.submit(once)
    project.wait_for_marks("busy")
    wait_until(lambda: len(app.jobs(state=["waiting", "ready", "running"])) == 2, 30, "all to run")
    store = app.connection().store  # the broker's entries go by themselves, once it has confirmed
    wait_until(lambda: not store.scan_cells(pending.PREFIX, 1))
    kept = {each for each in holders(app, KEPT) if not each.startswith(gates.RECHECK)}

    app.erase(text=GONE.upper())

    assert holders(app, GONE) == []
    assert kept <= set(holders(app, KEPT))
    states = [app.jobs(chain=chain)[0].state for chain in next_steps]
    assert states == ["cancelled", "cancelled", "scheduled", "scheduled"]
    assert app.erase(text=GONE) == 0
    assert not jobs.mail.enqueue(GONE).duplicate
    assert worker.poll() is None


@pytest.mark.backends("sqlite", "redis")
def test_jobs_that_are_not_stored_yet_or_whose_worker_died(app, monkeypatch):
    job = app.job(lambda to: None, name="mail")
    connection = app.connection()
    job.enqueue(GONE)
    [head] = connection.store.ready_heads()
    assert connection.store.claim("dead", {head.lane: 1}, connection.clock.now() + 60)
    monkeypatch.setattr(staging, "MOST_AT_ONCE", 2)
    for store in (submission.defer, submission.submit):
        pending = app.producer.prepare([job.bind(to) for to in (KEPT, GONE) * 3], {})[1]
        connection.transact(lambda unit: store(unit, pending))  # noqa: B023
    assert app.erase(args={"to": GONE}) == 7
    assert holders(app, GONE) == []
    assert len(app.jobs()) == 6


@pytest.mark.backends("sqlite")
def test_an_uploaded_file_goes_with_its_job(app, tmp_path):
    connection, place = app.connection(), tmp_path / "uploads"
    uploads.save(connection, str(place), "import", io.BytesIO(GONE.encode()))
    app.registry["csv-import"].bind(source="ann.csv", uploaded=True).enqueue(id="import")
    connection.transact(lambda unit: upload_cells.adopt(unit, "import"))
    assert len(list(place.iterdir())) == 1
    assert app.erase(text="ann.csv") == 1
    assert list(place.iterdir()) == holders(app, "import.csv") == []


def test_a_job_can_erase_its_own_tenant_in_the_test_kit():
    app, tenant = App(), ContextVar("tenant")
    app.carry(tenant)
    close = app.job(lambda: app.erase(context={"tenant": tenant.get()}), name="close")
    idle = app.job(lambda: None, name="idle")
    with app.fake() as queue:
        idle.enqueue()
        tenant.set(7)
        idle.enqueue(), idle.bind().enqueue(delay=60)
        handle = close.enqueue()
        queue.drain()
        assert handle.result() == 2
        assert [job.name for job in app.jobs()] == ["close", "idle"]


@pytest.mark.parametrize(
    "filters",
    [{}, {"connection": "default"}, {"text": ""}, {"args": {}}, {"queue": "mail", "text": None}],
)
def test_it_needs_a_filter(filters):
    with pytest.raises(ConfigurationError):
        App("sync://").erase(**filters)
