"""Tasks, threads and requests that start while a transaction is open."""

import asyncio
import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import fastapi
import pytest
import sqlalchemy as sa
import uvicorn
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from jobkeel import ConfigurationError
from jobkeel.client import after_response
from jobkeel.middleware import ASGIMiddleware
from jobkeel.sqlalchemy import install
from jobkeel.web import create_app
from tests.support.waiting import wait_until


@pytest.fixture(params=["sqlite"])
def shop(request, make_site):
    site, _ = make_site(request.param, request.param)
    with closing(site.store.app()) as app:
        sync = sessionmaker(sa.create_engine(site.engine_url(), poolclass=sa.NullPool))
        engine = create_async_engine(site.engine_url(True), poolclass=sa.NullPool)
        install(app, sync)
        install(app, concurrent := async_sessionmaker(engine))
        app.migrate()
        yield SimpleNamespace(
            app=app,
            Session=sync,
            AsyncSession=concurrent,
            bill=app.job(lambda n: None, name="bill", unique=True),
            billed=lambda: sorted(job.args["n"] for job in app.jobs()),
            write=sa.text(f"DELETE FROM {site.table}"),
        )


def refused():
    return pytest.raises(ConfigurationError, match=r"started inside .* tx=session")


async def test_a_task_or_thread_of_async_code_is_refused(shop):
    loop = asyncio.get_running_loop()
    async with shop.AsyncSession() as session:
        await session.execute(sa.text("SELECT 1"))
        await asyncio.gather(shop.bill.aenqueue(1))  # it has only read
        await asyncio.gather(session.execute(shop.write))
        for start in (
            lambda: asyncio.gather(shop.bill.aenqueue(2)),
            lambda: asyncio.shield(shop.bill.aenqueue(3)),
            lambda: asyncio.to_thread(shop.bill.enqueue, 4),
            lambda: loop.run_in_executor(None, shop.bill.enqueue, 5),
        ):
            with refused():
                await start()
        await shop.bill.aenqueue(6)  # it still joins, though a task used the session last
    await asyncio.gather(shop.bill.aenqueue(7), asyncio.to_thread(shop.bill.enqueue, 8))
    await shop.bill.aenqueue(9)
    assert shop.billed() == [1, 7, 8, 9]


async def test_a_task_that_outlives_the_transaction_follows_its_ending(shop):
    async def later(ended, n):
        await ended.wait()
        await shop.bill.aenqueue(n)

    tasks = []
    for n, ending in enumerate(("commit", "rollback", "close")):
        async with shop.AsyncSession() as session:
            await session.execute(shop.write)
            tasks.append(asyncio.create_task(later(ended := asyncio.Event(), n)))
            await getattr(session, ending)()
        ended.set()
        await asyncio.wait(tasks)
    assert [type(task.exception()) for task in tasks[1:]] == [ConfigurationError] * 2
    assert shop.billed() == [0]


@pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
async def test_tasks_and_threads_that_name_the_session_take_turns(shop):
    calls = [shop.bill.bind(n % 4) for n in range(8)]
    for ending, expected in (("rollback", set()), ("commit", {0, 1, 2, 3})):
        async with shop.AsyncSession() as session:
            await asyncio.gather(*(call.aenqueue(tx=session) for call in calls))
            await getattr(session, ending)()
        assert set(shop.billed()) == expected
    with shop.Session.begin() as session, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: shop.bill.bind(4 + n % 4).enqueue(tx=session), range(8)))
    assert set(shop.billed()) == set(range(8))


def test_only_the_threads_that_were_started_inside_are_refused(shop):
    outcomes, began, ended = {}, threading.Event(), threading.Event()

    def attempt(n, after=began):
        after.wait()
        try:
            outcomes[n] = bool(shop.bill.enqueue(n))
        except ConfigurationError:
            outcomes[n] = False

    def start(target, *arguments):
        (thread := threading.Thread(target=target, args=arguments)).start()
        return thread

    def serve():
        began.wait()
        start(attempt, 1).join()
        pool.submit(attempt, 2).result()

    with ThreadPoolExecutor(1) as pool:
        server = start(serve)
        with shop.Session() as session:
            session.begin()
            pool.submit(int).result()  # the pool's one thread starts here
            began.set()
            server.join()
            start(attempt, 3).join()
            start(lambda: start(attempt, 4).join()).join()
            pool.submit(attempt, 5).result()
            late = start(attempt, 6, ended)
        ended.set()
        late.join()
        pool.submit(attempt, 7).result()
    assert shop.billed() == [n for n, is_stored in sorted(outcomes.items()) if is_stored]
    assert (shop.billed(), len(outcomes)) == ([1, 2, 7], 7)


@contextmanager
def served(api):
    """Gives a function that posts on one keep-alive connection."""
    server = uvicorn.Server(uvicorn.Config(api, loop="asyncio", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=30)

        def post(path, body=b"", **headers):
            client.request("POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            answer = client.getresponse()
            return answer.status, answer.read(), answer.headers

        try:
            wait_until(lambda: server.started)
            yield post
        finally:
            client.close()
            server.should_exit = True
            thread.join()


def test_a_request_leaves_nothing_to_the_next_on_its_connection(shop):
    api, inner, finish = fastapi.FastAPI(), fastapi.FastAPI(), threading.Event()
    api.mount("/inner", ASGIMiddleware(inner))
    api.mount("/jobs", create_app(shop.app, authorize=lambda request: True))

    async def transaction():
        async with shop.AsyncSession.begin():
            yield

    @inner.post("/upload", dependencies=[fastapi.Depends(transaction)])
    async def upload(request: fastapi.Request, tasks: fastapi.BackgroundTasks):
        await request.body()
        tasks.add_task(finish.wait, 20)  # so the transaction is open during the next request

    @api.post("/plain")
    async def plain(n: int):
        handle = await shop.bill.aenqueue(n)
        return [handle.info().correlation_id, after_response.current_response.get() is None]

    with served(api) as post:
        for n, path in enumerate(("/inner/upload", "/jobs/api/jobs")):
            post(path, b"x" * 300_000, x_request_id="first", content_type="application/json")
            assert post(f"/plain?n={n}")[:2] == (200, b"[null,true]")
            assert post("/jobs/api/jobs", x_request_id="next")[2]["x-correlation-id"] == "next"
        finish.set()


def test_an_endpoint_cannot_slip_past_its_sync_dependencys_transaction(shop):
    def transaction():
        with shop.Session.begin() as session:
            yield session

    api, need = fastapi.FastAPI(), fastapi.Depends(transaction)
    api.add_middleware(ASGIMiddleware)

    @api.post("/")
    def sell(session=need):
        with refused():
            shop.bill.enqueue(1)
        session.execute(shop.write)
        shop.bill.enqueue(2)

    with served(api) as post:
        assert post("/")[0] == 200
        assert wait_until(shop.billed) == [2]
