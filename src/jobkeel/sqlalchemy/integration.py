"""`install`: one App's use of one sessionmaker."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Engine, event, inspect
from sqlalchemy.exc import DisconnectionError, UnboundExecutionError
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_session,
    async_sessionmaker,
)
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkeel.app.application import App
from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.connection import log
from jobkeel.engine.extension import Extension
from jobkeel.engine.transaction import Transaction
from jobkeel.errors import ConfigurationError, Fail
from jobkeel.model.codec import Unstorable
from jobkeel.runtime.context import Context, Host, current, running
from jobkeel.runtime.context_managers import Manager
from jobkeel.sqlalchemy.address import url_of
from jobkeel.sqlalchemy.loading import load_models
from jobkeel.sqlalchemy.origins import refuse_stranger, remember_origins
from jobkeel.sqlalchemy.scope import JobScope
from jobkeel.sqlalchemy.tracking import Tracker, note_writes
from jobkeel.sqlalchemy.transaction import DIALECTS, is_in_memory

Maker = (
    sessionmaker[Any] | async_sessionmaker[Any] | scoped_session[Any] | async_scoped_session[Any]
)


def install(app: App, maker: Maker, *, url: str | None = None) -> None:
    """Join enqueues to the transactions of `maker`'s sessions, and pass its models by key.

    jobkeel reaches the database as the engine does. Give `url` where it cannot.
    """
    if all(other.maker is not maker for other in _installed(app)):
        Integration(app, maker, url)
    if len(installed := _installed(app)) > 1:
        for each in installed:
            remember_origins(each.session_class)


def _installed(app: Host) -> "list[Integration]":
    return [orm for orm in app.orms if isinstance(orm, Integration)]


def _for_kind(app: Host, is_async: bool) -> "Integration":
    """The first installation that is sync or async as the job is, if there is one."""
    installed = _installed(app)
    if not installed:
        raise ConfigurationError("Call jobkeel.sqlalchemy.install(app, sessionmaker) first")
    return next((each for each in installed if each.scope.is_async == is_async), installed[0])


def job_session() -> Any:
    """For `Depends`: the job's session, which its model arguments belong to. Commit it yourself."""
    integration, is_async = _for_running_job()
    scope = integration.scope

    def provide() -> Iterator[Any]:
        with nullcontext() if scope.sessions.get() is not None else scope.sync():
            yield scope.session(is_async=False)

    async def aprovide() -> AsyncIterator[Any]:
        async with nullcontext() if scope.sessions.get() is not None else scope.concurrent():
            yield scope.session(is_async=True)

    return aprovide() if is_async else provide()


def _for_running_job() -> "tuple[Integration, bool]":
    """The job's installation, and whether the job is async."""
    context = current()
    job = context.app.registry.get(context.name)
    is_async = bool(job and job.is_async)
    chosen = _for_kind(context.app, is_async)
    if chosen.scope.is_async and not is_async:
        raise Fail("Its session is async, so make the job async def")
    return chosen, is_async


class Integration(Extension):
    def __init__(self, app: App, maker: Maker, url: str | None) -> None:
        self.maker: Any = maker
        self._app, self._url = app, url
        self._engine: Engine | None = None
        self._engine_folder = app.folder
        factory: Any = getattr(maker, "session_factory", maker)
        if not isinstance(factory, sessionmaker | async_sessionmaker):
            raise ConfigurationError(
                f"install takes a sessionmaker or an async_sessionmaker, got {type(maker).__name__}"
            )
        self.factory: Any = factory
        self.scope = JobScope(maker, factory)
        target: Any = factory
        if self.scope.is_async:  # events attach to a class, and the default one is shared
            base = factory.kw.get("sync_session_class") or factory.class_.sync_session_class
            target = type(base.__name__, (base,), {})
            factory.configure(sync_session_class=target)
        self.session_class = target if self.scope.is_async else factory.class_
        self._tracker = Tracker(target)
        app.extensions.append(self)
        app.middleware.append(self._around_job)
        app.orms.append(self)
        self._find_engine()

    def _find_engine(self) -> Engine | None:
        """A sessionmaker may get its engine after `install`."""
        if self._engine is None:
            with suppress(UnboundExecutionError):
                self._engine = engine = self.factory().get_bind().engine
                self._engine_folder = Path.cwd()  # an engine fixes its path when it is made
                note_writes(engine)
                event.listen(engine, "checkout", self._refuse_dead_connection)
        return self._engine

    def open_transactions(self) -> Iterable[Transaction]:
        return self._tracker.find()

    def refuse_inherited(self) -> None:
        self._tracker.refuse_inherited()

    def outbox_urls(self) -> dict[str, bool]:
        if self._url is not None:
            return {self._url: True}
        engine = self._find_engine()
        if engine is None:
            log.warning("The sessionmaker has no engine here, so give install() its url=")
        if engine is None or engine.name not in DIALECTS or is_in_memory(engine):
            return {}
        if engine.name == "sqlite":
            file = self._engine_folder / (engine.url.database or "").removeprefix("file:")
            return {f"sqlite:///{file}": True}
        # With App(outbox=), the program has already said how to reach its database.
        with suppress(*(ConfigurationError,) if self._app.outbox else ()):
            self._url = url_of(engine)
        return {self._url: True} if self._url else {}

    def _refuse_dead_connection(self, connection: Any, *_: object) -> None:
        """The server may have closed the connection while the worker was idle."""
        if running.get() is not None and self._engine is not None:
            try:
                self._engine.dialect.do_ping(connection)
            except Exception as error:
                raise DisconnectionError from error

    def _around_job(self, context: Context) -> Manager[None]:
        self._find_engine()
        is_async = self._app.registry[context.name].is_async
        return self.scope.concurrent() if is_async else self.scope.sync()

    # Models

    def owns(self, model: type) -> bool:
        return hasattr(model, "__mapper__")

    def key_names(self, model: type) -> Sequence[str]:
        mapper: Any = inspect(model)
        return [mapper.get_property_by_column(column).key for column in mapper.primary_key]

    def key_of(self, instance: Any, *, is_async: bool) -> object:
        state = inspect(instance)
        loader = _for_kind(self._app, is_async).factory()
        refuse_stranger(state, getattr(loader, "sync_session", loader))
        if state.session is not None:
            self._tracker.follow_model(state.session)
        if state.pending and async_session(state.session) is None:
            state.session.flush()
        if state.identity is None:
            cure = "await session.flush()" if state.pending else "add it to a session"
            raise Unstorable(f"is a {type(instance).__name__} that is not saved. First {cure}")
        key = msgspec.to_builtins(list(state.identity))
        return key[0] if len(key) == 1 else key

    def load(self, model: type, keys: Sequence[Any]) -> list[Any]:
        return load_models(_for_running_job()[0].scope.session(is_async=False), model, keys)

    async def aload(self, model: type, keys: Sequence[Any]) -> list[Any]:
        session = _for_running_job()[0].scope.session(is_async=True)
        if isinstance(session, AsyncSession):
            return await session.run_sync(load_models, model, keys)
        return await in_thread(load_models, session, model, keys)
