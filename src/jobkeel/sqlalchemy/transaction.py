"""SQLAlchemy's connections and sessions as transactions."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.transaction import Reply, Transaction, in_style
from jobkeel.errors import ConfigurationError

DIALECTS = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}
# An async enqueue may open the session's connection from a thread, which must not become its user.
is_own_use = ContextVar("jobkeel_own_use", default=False)


def adapt(tx: object) -> Transaction | None:
    if isinstance(tx, scoped_session | async_scoped_session):
        tx = tx()
    if isinstance(tx, AsyncSession):
        tx = tx.sync_session
    elif isinstance(tx, AsyncConnection):
        tx = tx.sync_connection
    if isinstance(tx, Session):
        return InSession(tx)
    return OnConnection(tx) if isinstance(tx, Connection) else None


def is_in_memory(engine: Engine) -> bool:
    url = engine.url
    is_nameless = (url.database or "").removeprefix("file:") in ("", ":memory:")
    return engine.name == "sqlite" and (is_nameless or url.query.get("mode") == "memory")


class Base(Transaction):
    def __init__(self, connection: Connection | Session, engine: Engine) -> None:
        if engine.name not in DIALECTS:
            raise ConfigurationError(
                f"jobkeel cannot join a transaction on {engine.name}. Enqueue after the commit"
            )
        self.connection = connection
        self.dialect = DIALECTS[engine.name]
        self.is_async = engine.dialect.is_async and not in_greenlet()
        self.is_durable = not is_in_memory(engine)
        self._engine = engine

    @property
    def source(self) -> Any:
        return self._engine

    def _connect(self) -> Connection:
        raise NotImplementedError

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        styled = in_style(sql, self._engine.dialect.paramstyle)
        result = self._connect().exec_driver_sql(styled, tuple(parameters))
        count = result.rowcount
        return Reply(result.fetchall() if result.returns_rows else (), count)

    async def arun(self, sql: str, parameters: Sequence[object]) -> Reply:
        if self._engine.dialect.is_async:
            return await greenlet_spawn(self.run, sql, parameters)
        if self.dialect == "sqlite":  # its connection may be bound to this thread
            return self.run(sql, parameters)
        return await super().arun(sql, parameters)


def _commits_by_itself(bind: Connection | Engine) -> bool:
    if bind.dialect.name == "sqlite":  # it gets one INSERT, which is atomic in any mode
        return False
    level = bind.get_execution_options().get("isolation_level")
    return (level or bind.dialect._on_connect_isolation_level) == "AUTOCOMMIT"


class OnConnection(Base):
    """Its "commit" event comes before the commit, so it has no hook."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, connection.engine)
        self.is_open = not _commits_by_itself(connection)
        self._began = connection.get_transaction()

    def _connect(self) -> Connection:
        connection: Connection = self.connection
        self._began = connection.get_transaction() or connection.begin()
        return connection

    def has_ended(self) -> bool:
        return self.connection.get_transaction() is not self._began


class InSession(Base):
    has_hook = True

    def __init__(self, session: Session) -> None:
        try:
            bind = session.get_bind()
        except UnboundExecutionError:
            raise ConfigurationError(
                "This session has no default engine, so say which connection the job commits "
                "with: tx=session.connection(bind_arguments={'mapper': Model})"
            ) from None
        super().__init__(session, bind.engine)
        self.is_open = not _commits_by_itself(bind)

    def _connect(self) -> Connection:
        token = is_own_use.set(True)
        try:
            connection: Connection = self.connection.connection()
        finally:
            is_own_use.reset(token)
        return connection

    def on_commit(self, callback: Callable[[], None]) -> None:
        session: Session = self.connection
        hooks = session.info.get(Hooks) or session.info.setdefault(Hooks, Hooks(session))
        root = session.get_transaction() or session.begin()
        hooks.pending.append((session.get_nested_transaction() or root, callback))


class Hooks:
    """A session's callbacks. Each belongs to the savepoint or transaction that it was added in."""

    def __init__(self, session: Session) -> None:
        self.pending: list[tuple[SessionTransaction, Callable[[], None]]] = []
        self._committed: SessionTransaction | None = None
        event.listen(session, "after_commit", self._note_commit)
        event.listen(session, "after_transaction_end", self._end)

    def _note_commit(self, session: Session) -> None:
        self._committed = session.get_nested_transaction() or session.get_transaction()

    def _end(self, session: Session, ended: SessionTransaction) -> None:
        own = [callback for owner, callback in self.pending if owner is ended]
        self.pending = [entry for entry in self.pending if entry[0] is not ended]
        if ended is not self._committed or not own:
            return
        if (outer := ended.parent) is not None:
            while outer.parent is not None and not outer.nested:
                outer = outer.parent
            self.pending += [(outer, callback) for callback in own]
        elif in_greenlet():  # an AsyncSession, whose loop must not wait
            await_only(in_thread(_call_all, own))
        else:
            _call_all(own)


def _call_all(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()
