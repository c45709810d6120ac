"""Every way to hold a transaction, behind one async interface."""

import inspect
import sqlite3
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from tests.support.backends import Backend, chosen, connect_mysql, open_backend


async def done(value):
    return await value if inspect.isawaitable(value) else value


@dataclass
class Site:
    """An application's database, with one table, and a store in it or elsewhere."""

    dialect: str
    url: str
    store: Backend

    @property
    def is_shared(self):
        return self.store.url == self.url

    @property
    def table(self):
        return f"{self.store.prefix}_sales"

    def connect(self):
        if self.dialect == "sqlite":
            return sqlite3.connect(self.url.removeprefix("sqlite:///"), timeout=30)
        if self.dialect == "mysql":
            return connect_mysql(self.url)
        import psycopg

        return psycopg.connect(self.url)

    def sql(self, statement):
        connection = self.connect()
        try:
            cursor = connection.cursor()
            cursor.execute(statement)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else None
            connection.commit()
            return rows
        finally:
            connection.close()

    def rows(self):
        return [n for (n,) in self.sql(f"SELECT n FROM {self.table} ORDER BY n")]

    def outbox_size(self):
        return self.sql(f"SELECT COUNT(*) FROM {self.store.prefix}_outbox")[0][0]

    def engine_url(self, is_async=False):
        drivers = {
            "sqlite": ("sqlite", "sqlite+aiosqlite"),
            "postgres": ("postgresql+psycopg", "postgresql+asyncpg"),
            "mysql": ("mysql+pymysql", None),
        }
        return f"{drivers[self.dialect][is_async]}://{self.url.partition('://')[2]}"


@contextmanager
def open_site(dialect, store, folder):
    if len(chosen([dialect, store])) < 2:
        pytest.skip("JOBKEEL_TEST_BACKENDS leaves it out")
    with ExitStack() as stack:
        backend = stack.enter_context(open_backend(store, folder, migrate=False))
        url = f"sqlite:///{folder}/site.db" if dialect == "sqlite" else backend.url
        if dialect not in ("sqlite", store):
            database = stack.enter_context(open_backend(dialect, folder, migrate=False))
            url, database.prefix = database.url, backend.prefix
        site = Site(dialect, url, backend)
        site.sql(f"CREATE TABLE {site.table} (n INTEGER PRIMARY KEY)")
        yield site


class Raw:
    """A driver's own connection. A worker learns of its database from `outbox=`."""

    is_async = is_installed = False

    def __init__(self, site, app):
        self.site, self.app = site, app

    async def open(self):
        self.tx = self.site.connect()

    async def execute(self, sql):
        await done(self.tx.cursor().execute(sql))

    async def write(self, n):
        await self.execute(f"INSERT INTO {self.site.table} VALUES ({n})")

    async def enqueue(self, work, **options):
        tx = None if self.is_installed else self.tx
        return await done((work.aenqueue if self.is_async else work.enqueue)(tx=tx, **options))

    async def enqueue_many(self, calls):
        send = self.app.aenqueue_many if self.is_async else self.app.enqueue_many
        return await done(send(calls, tx=None if self.is_installed else self.tx))

    async def savepoint(self):
        await self.execute("SAVEPOINT own")

    async def leave_savepoint(self, *, keep):
        await self.execute("RELEASE SAVEPOINT own" if keep else "ROLLBACK TO SAVEPOINT own")

    async def commit(self):
        await done(self.tx.commit())

    async def rollback(self):
        await done(self.tx.rollback())

    async def close(self):
        await done(self.tx.close())

    def before_hooks(self, action):
        """Have `action` be the first thing that happens after the commit."""


class AsyncPsycopg(Raw):
    is_async = True

    async def open(self):
        from psycopg import AsyncConnection
        from psycopg.rows import dict_row

        self.tx = await AsyncConnection.connect(self.site.url, row_factory=dict_row)


class Core(Raw):
    def __init__(self, site, app):
        from sqlalchemy import create_engine
        from sqlalchemy.ext.asyncio import create_async_engine

        super().__init__(site, app)
        create = create_async_engine if self.is_async else create_engine
        self.engine = create(site.engine_url(self.is_async))

    async def open(self):
        self.tx = await done(self.engine.connect())

    async def execute(self, sql):
        from sqlalchemy import text

        await done(self.tx.execute(text(sql)))

    async def savepoint(self):
        self.nested = await done(self.tx.begin_nested())

    async def leave_savepoint(self, *, keep):
        await done(self.nested.commit() if keep else self.nested.rollback())

    async def close(self):
        await super().close()
        await done(self.engine.dispose())


class AsyncCore(Core):
    is_async = True


class Session(Core):
    def __init__(self, site, app):
        from sqlalchemy.ext.asyncio import async_sessionmaker
        from sqlalchemy.orm import sessionmaker

        from jobkeel.sqlalchemy import install

        super().__init__(site, app)
        self.maker = (async_sessionmaker if self.is_async else sessionmaker)(self.engine)
        if self.is_installed:
            install(app, self.maker)

    async def open(self):
        self.tx = self.maker()

    def before_hooks(self, action):
        from sqlalchemy import event

        event.listen(getattr(self.tx, "sync_session", self.tx), "after_commit", lambda _: action())


class AsyncSession(Session):
    is_async = True


class Installed(Session):
    is_installed = True


class AsyncInstalled(Session):
    is_installed = is_async = True
