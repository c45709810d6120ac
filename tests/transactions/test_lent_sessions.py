"""Sessions whose transaction begins in another task or thread than the one that made them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import fastapi
import pytest
from fastapi.concurrency import run_in_threadpool
from fastapi.testclient import TestClient

from jobkeel import ConfigurationError
from tests.transactions.test_inheritance import refused, shop  # noqa: F401

# ruff: noqa: F811


async def test_the_maker_joins_what_a_finished_task_began(shop):
    for n, start in enumerate((asyncio.gather, asyncio.shield, lambda c: asyncio.wait_for(c, 30))):
        async with shop.AsyncSession() as session:
            await start(session.execute(shop.write))
            with refused():
                await asyncio.gather(shop.bill.aenqueue(-1))
            await shop.bill.aenqueue(-2)
            await session.rollback()
            await start(session.execute(shop.write))
            await shop.bill.aenqueue(n)
            await session.commit()
    assert shop.billed() == [0, 1, 2]


async def test_the_maker_joins_what_a_finished_thread_began(shop):
    async def in_new_thread(work, *args):
        (thread := threading.Thread(target=work, args=args)).start()
        thread.join()

    for n, start in enumerate((asyncio.to_thread, run_in_threadpool, in_new_thread)):
        for ending, number in (("rollback", -1), ("commit", n)):
            with shop.Session() as session:
                await start(session.execute, shop.write)
                shop.bill.enqueue(number)
                getattr(session, ending)()
    assert shop.billed() == [0, 1, 2]


def test_a_session_that_is_still_in_use_concerns_only_its_maker(shop):
    began, may_end = threading.Event(), threading.Event()

    def work(session):
        with session.begin():
            began.set()
            may_end.wait(30)

    with ThreadPoolExecutor(2) as pool:
        working = pool.submit(work, shop.Session())
        began.wait(30)
        try:
            with pytest.raises(ConfigurationError, match="session that was made here"):
                shop.bill.enqueue(1)
            pool.submit(shop.bill.enqueue, 2).result()
        finally:
            may_end.set()
        working.result()
    shop.bill.enqueue(3)
    assert shop.billed() == [2, 3]


def test_a_sync_dependency_is_seen_without_the_middleware(shop):
    def begun():
        with shop.Session.begin() as session:
            yield session

    def idle():
        with shop.Session() as session:
            yield session

    api, needs = fastapi.FastAPI(), [fastapi.Depends(begun), fastapi.Depends(idle)]

    @api.post("/sync", dependencies=needs[:1])
    def plain():
        with refused():
            shop.bill.enqueue(1)

    @api.post("/async", dependencies=needs[:1])
    async def concurrent():
        with refused():
            await shop.bill.aenqueue(2)

    @api.post("/idle")
    async def lend(session=needs[1]):
        await shop.bill.aenqueue(3)
        await asyncio.to_thread(session.execute, shop.write)
        with refused():
            await shop.bill.aenqueue(4)

    with TestClient(api) as client:
        assert [client.post(p).status_code for p in ("/sync", "/async", "/idle")] == [200] * 3
    assert shop.billed() == [3]
