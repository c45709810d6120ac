"""`install`: which transaction a plain enqueue joins, and models as arguments."""

import asyncio
import contextvars
import gc
import threading
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import sqlalchemy as sa

from jobkeel import Call, ConfigurationError, Depends, InvalidArguments, JobFailed

everywhere = pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
on_postgres = pytest.mark.parametrize("shop", ["postgres"], indirect=True)


@pytest.fixture(params=["sqlite"])
def shop(request, make_site):
    site, project = make_site(request.param, request.param)
    project.environment |= {"TEST_URL": site.engine_url(), "TEST_ASYNC_URL": site.engine_url(True)}
    jobs = project.load("transactions/apps/sqlalchemy_shop")
    jobs.Base.metadata.create_all(jobs.engine)
    jobs.app.migrate()
    jobs.project, jobs.site = project, site
    jobs.billed = lambda: sorted(j.args["n"] for j in jobs.app.jobs(name=jobs.bill.name))
    yield jobs
    jobs.engine.dispose()
    asyncio.run(jobs.async_engine.dispose(close=False))


@everywhere
def test_an_enqueue_after_a_commit_or_a_read_is_never_lost(shop):
    with shop.Session() as session:
        session.add(sale := shop.Sale())
        sa.event.listen(session, "after_commit", lambda _: shop.bill.enqueue(10), once=True)
        session.commit()
        shop.bill.enqueue(sale.id)  # reading it has opened another transaction
        session.execute(sa.text("/* update */ WITH t AS (SELECT 'insert ' AS a) SELECT * FROM t"))
        session.scalars(sa.select(shop.Sale).with_for_update()).all()
        sale.note = sale.note
        assert session.in_transaction()
        shop.bill.enqueue(2)
    shop.bill.enqueue(3)
    assert shop.billed() == [1, 2, 3, 10]


@pytest.mark.parametrize(
    "begin",
    [
        lambda session, Sale: session.begin(),
        lambda session, Sale: session.begin_nested(),
        lambda session, Sale: session.add(Sale()),
        lambda session, Sale: (session.add(Sale()), session.flush()),
        lambda session, Sale: session.delete(session.get(Sale, 1)),
        lambda session, Sale: setattr(session.get(Sale, 1), "note", "changed"),
        lambda session, Sale: session.execute(sa.update(Sale).values(note="changed")),
        lambda session, Sale: session.connection().execute(sa.delete(Sale)),
    ],
)
def test_it_joins_a_transaction_that_was_begun_or_has_changes(shop, begin):
    with shop.Session.begin() as session:
        session.add(shop.Sale())
    with shop.Session() as session:
        begin(session, shop.Sale)
        shop.bill.enqueue(1)
        shop.bill.bind(2).enqueue(tx=False)
    assert shop.billed() == [2]


def test_two_candidates_ask_for_tx(shop):
    with shop.Session.begin() as first, shop.Session() as second:
        second.add(shop.Sale())
        with pytest.raises(ConfigurationError, match="tx="):
            shop.bill.enqueue(1)
        shop.bill.bind(2).enqueue(tx=first)
    assert shop.billed() == [2]


@on_postgres
def test_threads_never_join_each_others_transactions(shop):
    together = threading.Barrier(6)

    def request(n):
        with shop.Session() as session:
            if n % 3:
                session.add(shop.Sale())
            together.wait()
            with nullcontext() if n % 3 else pytest.raises(ConfigurationError, match="inside"):
                shop.bill.enqueue(n)
            together.wait()
            if n % 3 == 1:
                session.commit()

    with ThreadPoolExecutor(6) as pool, shop.Session() as outer:
        outer.begin()  # its context is inherited, but it is not theirs
        runs = [pool.submit(contextvars.copy_context().run, request, n) for n in range(6)]
        for run in runs:
            run.result()
    assert shop.billed() == [1, 4]


def test_a_pools_thread_does_not_carry_a_transaction_into_the_next_request(shop):
    def in_new_context(function, *args):
        return pool.submit(contextvars.Context().run, function, *args).result()

    with ThreadPoolExecutor(1) as pool, shop.Session() as session:
        session.begin()  # as a framework's dependency does, in another thread
        in_new_context(lambda: (session.add(shop.Sale()), shop.bill.enqueue(1)))
        in_new_context(shop.bill.enqueue, 2)
    assert shop.billed() == [2]


@on_postgres
async def test_tasks_never_join_each_others_transactions(shop):
    together = asyncio.Barrier(6)

    async def request(n):
        async with shop.AsyncSession() as session:
            if n % 3:
                session.add(shop.Sale())
            await together.wait()
            with nullcontext() if n % 3 else pytest.raises(ConfigurationError, match="inside"):
                await shop.bill.aenqueue(n)
            await together.wait()
            if n % 3 == 1:
                await session.commit()

    async with shop.AsyncSession() as outer:
        await outer.begin()
        await asyncio.gather(*map(request, range(6)))
        with pytest.raises(ConfigurationError, match="aenqueue"):
            shop.bill.enqueue(7)
        await outer.run_sync(lambda _: shop.bill.enqueue(8))
        await shop.bill.aenqueue(9)
    await shop.async_engine.dispose()
    assert shop.billed() == [1, 4]


@everywhere
def test_models_go_by_key_and_arrive_fresh(shop):
    with shop.Session.begin() as session:
        sales = [shop.Sale(note=note) for note in "abc"]
        session.add_all([*sales, line := shop.Line(code=uuid.uuid4(), number=7)])
        stamped, lost = shop.stamp.enqueue(sales[0]), shop.stamp.enqueue(sales[2])
        listed = shop.notes.enqueue([sales[1], sales[1]], line)
        skipped = shop.notes.enqueue(sales)
        sales[0].note = "new"
        session.delete(sales[2])
    assert stamped.info().args == {"sale": 1}
    from_key = shop.stamp.signature.from_json({"sale": 1})
    assert Call(shop.stamp, from_key).enqueue().id == stamped.id
    shop.project.worker()
    assert stamped.result(30) == "new!"
    assert listed.result(30) == ["b", "b", "7"]
    with pytest.raises(JobFailed, match="failed: Fail: Sale 3 does not exist"):
        lost.result(30)
    assert len(lost.info().attempts) == 1
    shop.project.wait_for_state(skipped, "skipped")
    assert shop.billed() == [1]


def test_an_unsaved_or_wrong_model_is_refused(shop):
    for wrong, why in ((shop.Sale(id=1), "not saved"), (1, "must be Sale"), (None, "must be Sale")):
        with pytest.raises(InvalidArguments, match=f"argument 'sale' .*{why}"):
            shop.stamp.enqueue(wrong)
    with pytest.raises(InvalidArguments, match="must be Sale, got Line"):
        shop.notes.bind([shop.Line()])


def test_a_model_from_another_database_is_refused(shop, tmp_path):
    from jobkeel.sqlalchemy import install

    engine = sa.create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=sa.NullPool)
    shop.Base.metadata.create_all(engine)
    install(shop.app, other := shop.sessionmaker(engine))
    refused = pytest.raises(InvalidArguments, match=r"from the database .*other\.db, but the job")
    for maker in (other, partial(shop.Session, bind=engine)):
        with maker() as session:
            session.add(sale := shop.Sale())
            session.commit()
            with refused:
                shop.stamp.enqueue(sale)
        with refused:  # and once it is detached
            shop.notes.enqueue([sale])
    assert shop.app.jobs() == []
    with shop.Session.begin() as session:
        session.add(sale := shop.Sale())
    assert shop.notes.enqueue([sale]).info().args == {"sales": [1]}


def test_after_a_failed_flush_an_enqueue_waits_for_the_rollback(shop):
    with shop.Session.begin() as session:
        session.add(shop.Sale(id=1))
    with shop.Session() as session:
        session.add(shop.Sale(id=1))
        with pytest.raises(sa.exc.IntegrityError):
            session.flush()
        with pytest.raises(ConfigurationError, match="Roll back first, or pass tx=False"):
            shop.bill.enqueue(1)
        shop.bill.bind(2).enqueue(tx=False)
        session.rollback()
        shop.bill.enqueue(3)
        session.add(shop.Sale(id=2))
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.add(shop.Sale(id=1))
        shop.bill.enqueue(4)
        session.commit()
    assert shop.billed() == [2, 3, 4]


@on_postgres
@pytest.mark.parametrize("name", ["backend_pid", "async_backend_pid"])
def test_a_job_gets_no_connection_that_the_server_has_dropped(shop, name):
    shop.project.worker()
    first = getattr(shop, name).enqueue().result(30)
    assert shop.site.sql(f"SELECT pg_terminate_backend({first}, 10000)") == [(True,)]
    second = getattr(shop, name).enqueue()
    assert second.result(30) != first
    assert len(second.info().attempts) == 1


def test_the_test_kit_records_only_what_commits(shop):
    with shop.app.fake() as queue, shop.Session() as session:
        session.add(shop.Sale())
        shop.bill.enqueue(5)
        session.rollback()
        session.add(sale := shop.Sale())
        handle = shop.stamp.enqueue(sale)
        queue.assert_nothing_enqueued()
        session.commit()
        queue.assert_enqueued(shop.stamp.bind(sale), 1)
        queue.drain()
        assert handle.result(0) == "!"
        assert shop.billed() == [1]
    assert shop.app.jobs() == []


@pytest.mark.parametrize("store", ["sync://", "sqlite:///jobs.db"])
def test_a_database_in_memory_enqueues_at_the_commit(store, tmp_path, monkeypatch):
    from sqlalchemy.orm import scoped_session, sessionmaker

    from jobkeel import App
    from jobkeel.sqlalchemy import install

    monkeypatch.chdir(tmp_path)
    app, session = App(store), scoped_session(sessionmaker())
    install(app, session)
    session.configure(bind=sa.create_engine("sqlite://"))
    job = app.job(name="job")(lambda: None)
    for ending in (session.rollback, session.commit):
        session.begin()
        job.enqueue()
        assert app.jobs() == []
        ending()
    assert [info.state for info in app.jobs()] == ["succeeded" if store == "sync://" else "ready"]
    assert app.migrate() == 0


@on_postgres
async def test_async_enqueues_stay_in_a_sync_sessions_transaction(shop):
    with shop.Session() as session:
        session.add(shop.Sale())
        for n in (1, 2):
            await shop.bill.aenqueue(n)
    assert shop.billed() == []


@everywhere
def test_nothing_keeps_a_session_alive(shop):
    with shop.Session() as session:
        session.add(shop.Sale())
        shop.bill.enqueue(1)
    session = weakref.ref(session)
    gc.collect()
    assert session() is None


def test_a_direct_call_gets_a_session_that_is_then_closed(shop):
    @shop.app.job
    def add(*, session=Depends(shop.job_session)):
        session.add(shop.Sale())
        session.commit()
        return session.query(shop.Sale).count()

    assert add() == 1
    assert shop.engine.pool.checkedout() == 0


@pytest.mark.backends("sqlite")
def test_with_flask_sqlalchemy_a_model_belongs_to_db_session(project):
    jobs = project.load("transactions/apps/flask_shop")
    for ending in ("rollback", "commit"):
        with jobs.site.app_context():
            jobs.db.session.add(sale := jobs.Sale())
            jobs.stamp.enqueue(sale)
            getattr(jobs.db.session, ending)()
    assert project.worker("--stop-when-empty").wait(60) == 0
    assert [info.state for info in jobs.app.jobs()] == ["succeeded"]
    with jobs.site.app_context():
        assert [sale.note for sale in jobs.Sale.query] == ["stamped"]


@pytest.mark.filterwarnings("ignore:Using `httpx`")
@pytest.mark.parametrize("path", ["plain", "concurrent"])
def test_a_model_from_a_fastapi_dependency_brings_its_transaction(shop, path):
    import fastapi
    from fastapi.testclient import TestClient

    def first_sale():
        with shop.Session.begin() as session:
            yield session.get(shop.Sale, 1)

    api, need = fastapi.FastAPI(), fastapi.Depends(first_sale)

    @api.get("/plain")
    def plain(fail: bool, sale=need):
        shop.stamp.enqueue(sale)
        assert not fail

    @api.get("/concurrent")
    async def concurrent(fail: bool, sale=need):
        await shop.stamp.aenqueue(sale)
        assert not fail

    with shop.Session.begin() as session:
        session.add(shop.Sale())
    with TestClient(api, raise_server_exceptions=False) as client:
        assert client.get(f"/{path}?fail=true").status_code == 500
        assert shop.app.jobs() == []
        assert client.get(f"/{path}?fail=false").status_code == 200
    assert len(shop.app.jobs()) == 1
