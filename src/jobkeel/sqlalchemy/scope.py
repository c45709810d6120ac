"""The life of a job's session."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import scoped_session

from jobkeel.engine.asyncify import in_thread
from jobkeel.runtime.context import current


class JobScope:
    """Opens a job's session when it is first needed, and closes it with the job."""

    def __init__(self, maker: Any, factory: Any) -> None:
        self._maker, self._factory = maker, factory
        self.is_async = issubclass(factory.class_, AsyncSession)
        self.sessions: ContextVar[list[Any] | None] = ContextVar("job_sessions", default=None)

    def session(self, *, is_async: bool) -> Any:
        if self._maker is not self._factory and is_async == self.is_async:
            return self._maker()  # the one that the job's own code gets from the registry
        sessions = self.sessions.get()
        assert sessions is not None
        if not sessions:
            sessions.append(self._factory())
        return sessions[0]

    @contextmanager
    def _collecting(self) -> Iterator[list[Any]]:
        sessions: list[Any] = []
        token = self.sessions.set(sessions)
        try:
            yield sessions
        finally:
            self.sessions.reset(token)

    @contextmanager
    def sync(self) -> Iterator[None]:
        with self._collecting() as sessions:
            try:
                yield
            finally:
                for session in sessions:
                    session.close()
                if isinstance(self._maker, scoped_session) and not current().is_inline:
                    with suppress(RuntimeError):  # Flask's scope is a context, which has ended
                        self._maker.remove()

    @asynccontextmanager
    async def concurrent(self) -> AsyncIterator[None]:
        with self._collecting() as sessions:
            try:
                yield
            finally:
                for session in sessions:
                    await (session.close() if self.is_async else in_thread(session.close))
                if isinstance(self._maker, async_scoped_session) and not current().is_inline:
                    await self._maker.remove()
