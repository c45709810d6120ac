"""A job exists exactly when the row that it was enqueued with does."""

import asyncio
import multiprocessing
import os
import signal
from contextlib import asynccontextmanager

import pytest

from tests.support import callers
from tests.support.waiting import wait_until

SERVERS = [("postgres", "postgres"), ("postgres", "sqlite"), ("mysql", "mysql")]
FILE = [("sqlite", "sqlite")]
CASES = {
    callers.Raw: [*FILE, *SERVERS, ("mysql", "redis"), ("sqlite", "postgres")],
    callers.AsyncPsycopg: SERVERS[:2],
    callers.Core: [*FILE, *SERVERS],
    callers.AsyncCore: SERVERS[:2],
    callers.Session: SERVERS[:2],
    callers.AsyncSession: SERVERS[:2],
    callers.Installed: [*FILE, *SERVERS, ("mysql", "postgres")],
    callers.AsyncInstalled: [*FILE, ("postgres", "postgres"), ("postgres", "redis")],
}


class World:
    def __init__(self, kind, site, project):
        self.kind, self.site, self.project = kind, site, project
        if kind.is_installed:  # it needs no outbox=, here or in a worker
            project.environment["TEST_INSTALL_ON"] = site.engine_url()
        elif not site.is_shared:
            project.environment["JOBKEEL_OUTBOX"] = site.url
        self.jobs = project.load("transactions/apps/billing")
        self.app = self.jobs.app
        self.app.migrate()

    @asynccontextmanager
    async def caller(self):
        caller = self.kind(self.site, self.app)
        await caller.open()
        try:
            yield caller
        finally:
            await caller.close()

    def stored(self):
        return sorted(job.args["n"] for job in self.app.jobs() if job.state != "skipped")

    def expect(self, numbers):
        """A same-database commit, and one with a hook, have nothing left to wait for."""
        if not (self.site.is_shared or issubclass(self.kind, callers.Session)):
            wait_until(lambda: self.site.outbox_size() == 0)
        assert self.stored() == numbers
        assert self.site.is_shared or self.site.outbox_size() == 0


@pytest.fixture(
    params=[(kind, *place) for kind, places in CASES.items() for place in places],
    ids=lambda case: f"{case[0].__name__}-{case[1]}-store_on_{case[2]}",
)
def world(request, make_site):
    kind, dialect, store = request.param
    return World(kind, *make_site(dialect, store))


async def test_a_job_follows_its_transaction_and_its_savepoint(world):
    bill, once, app = world.jobs.bill, world.jobs.once, world.app
    heard = []
    app.on("enqueued")(lambda event: heard.append(event.job.args["n"]))
    async with world.caller() as caller:
        await caller.write(1)
        handle = await caller.enqueue(bill.bind(1))
        assert handle.duplicate is (False if world.site.is_shared else None)
        assert world.stored() == world.site.rows() == heard == []
        await caller.commit()
        world.expect([1])
        assert app.get(handle.id).state == "ready"

        await caller.write(2)
        await caller.enqueue(app.chain(bill.bind(2), once.bind(2)))
        await caller.rollback()

        await caller.write(3)
        for n, keep in ((4, False), (5, True)):
            await caller.savepoint()
            await caller.write(n)
            await caller.enqueue(once.bind(n))
            await caller.leave_savepoint(keep=keep)
        await caller.enqueue(bill.bind(3))
        assert world.stored() == [1]
        await caller.commit()
        world.expect([1, 3, 5])
        assert world.site.rows() == [1, 3, 5]
        wait_until(lambda: sorted(heard) == [1, 3, 5])

        await caller.write(6)
        first, *_ = await caller.enqueue_many([bill.bind(n) for n in range(10, 20)])
        chain = await caller.enqueue(app.chain(bill.bind(20), bill.bind(21)), tags=["é"])
        batch = await caller.enqueue(app.batch([bill.bind(22), once.bind(5)], then=bill.bind(0)))
        duplicates = [
            await caller.enqueue(once.bind(5)),
            await caller.enqueue(bill.bind(99), id=first.id),
        ]
        await caller.enqueue(once.bind(23))
        duplicates.append(await caller.enqueue(once.bind(23)))
        await caller.write(7)  # no duplicate has aborted the transaction
        await caller.commit()
    world.expect([1, 3, 5, *range(10, 24)])
    assert world.site.rows() == [1, 3, 5, 6, 7]
    assert {handle.duplicate for handle in duplicates} == {True if world.site.is_shared else None}
    assert [step.state for step in chain.jobs()] == ["ready", "waiting"]
    assert (batch.info().total, batch.info().skipped) == (2, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_right_after_the_commit_loses_nothing(world):
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    async def commit_and_die(n):
        async with world.caller() as caller:
            await caller.write(n)
            await caller.enqueue(world.jobs.bill.bind(n))
            if n == 1:
                caller.before_hooks(die)
                await caller.commit()
            die()

    for n in (1, 2):  # the second dies before its commit
        victim = multiprocessing.get_context("fork").Process(
            target=lambda n=n: asyncio.run(commit_and_die(n))
        )
        victim.start()
        victim.join()
        assert victim.exitcode == -signal.SIGKILL
    if not world.site.is_shared:
        assert world.project.worker("--stop-when-empty").wait(60) == 0
        assert [mark["n"] for mark in world.project.marks("run")] == [1]
    world.expect([1])
    assert world.site.rows() == [1]
