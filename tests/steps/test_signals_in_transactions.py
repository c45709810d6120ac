"""A signal exists exactly when the transaction that sent it commits."""

import asyncio
from contextlib import closing

import pytest

from jobkeel import App
from jobkeel.runtime.inline import drain
from tests.support import callers
from tests.support.callers import done, open_site
from tests.support.project import Project
from tests.support.waiting import wait_until

CASES = [
    (callers.Raw, "postgres", "postgres"),
    (callers.Raw, "mysql", "mysql"),
    (callers.Raw, "sqlite", "sqlite"),
    (callers.AsyncPsycopg, "postgres", "postgres"),
    (callers.AsyncInstalled, "postgres", "redis"),
]


@pytest.mark.parametrize(("kind", "dialect", "store"), CASES)
def test_commit_and_rollback(kind, dialect, store, tmp_path):
    with open_site(dialect, store, tmp_path) as site, closing(Project(tmp_path, site.store)) as own:
        if not site.is_shared:
            own.environment["JOBKEEL_OUTBOX"] = site.url
        jobs = own.load("steps/apps/approvals")
        jobs.app.migrate()
        waiting = jobs.listen.enqueue(2)
        own.worker()
        own.wait_for_state(waiting, "waiting")

        async def send():
            caller = kind(site, jobs.app)
            await caller.open()
            tx = None if caller.is_installed else caller.tx

            def signal(handle, number):
                method = handle.asignal if caller.is_async else handle.signal
                return done(method("number", number, tx=tx))

            try:
                await caller.write(1)
                await signal(waiting, 1)
                await caller.rollback()
                await caller.write(2)
                await signal(waiting, 2)
                await signal(waiting, 3)
                fresh = await caller.enqueue(jobs.listen.bind())
                await signal(fresh, 4)
                assert waiting.info().state == "waiting"
                await caller.commit()
                return fresh
            finally:
                await caller.close()

        fresh = asyncio.run(send())
        assert (waiting.result(30), fresh.result(30)) == ([2, 3], [4])


@pytest.mark.backends("sqlite")
def test_another_app_leaves_a_signal_in_a_shared_outbox(project, tmp_path):
    with open_site("sqlite", "sqlite", tmp_path) as site:
        project.environment["JOBKEEL_OUTBOX"] = site.url
        jobs = project.load("steps/apps/approvals")
        app, handle = jobs.app, jobs.listen.enqueue()
        with closing(site.connect()) as tx, tx:
            tx.execute(f"INSERT INTO {site.table} VALUES (1)")
            handle.signal("number", 7, tx=tx)
            # Only the connection's name, as after an operator has handed the row on.
            tx.execute(f"UPDATE {app.prefix}_outbox SET target = 'default', id = 'handed'")
        other = App(f"sqlite:///{tmp_path}/other.db", outbox=site.url, prefix=app.prefix)
        for each in (other, app):
            with closing(each):
                for outbox in each.outboxes():
                    outbox.sweep(each.connection())
                drain(each, each.connection())
        wait_until(lambda: handle.info().result == [7], 5)
