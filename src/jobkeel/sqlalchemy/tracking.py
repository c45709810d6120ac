"""Knowing which session's transaction a plain enqueue belongs to."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction, SessionTransactionOrigin

from jobkeel.errors import ConfigurationError
from jobkeel.sqlalchemy.transaction import Hooks, InSession, is_own_use
from jobkeel.transactions.base import Transaction

_listened: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
_WROTE = "jobkeel_wrote"
_WRITES = re.compile(
    r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(?:"
    r"(?:insert|update|delete|merge|replace|create|alter|drop|truncate|call|copy|do)\b"
    r"|with\b.*?[()]\s*(?:insert|update|delete|merge)\b)",
    re.IGNORECASE | re.DOTALL,
)


def _user() -> object:
    """The running task, else the thread."""
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


def _is_pooled(user: object) -> bool:
    return isinstance(user, threading.Thread) and type(user).__module__.startswith("anyio.")


class Use:
    """One transaction of a session, and who used it last."""

    def __init__(self, session: Session) -> None:
        self.session = ref(session)
        self.user: object = None
        self.connections: list[dict[Any, Any]] = []  # the `info` of each
        self.is_over = False
        self.awaits_rollback = False  # a flush has failed


class Tracker:
    """A transaction belongs to the task or thread that used it last, within that one's context.

    The context keeps apart two requests that a pool runs on one thread. The task keeps apart the
    tasks that inherit one context.
    """

    def __init__(self, target: Any) -> None:
        self._used: ContextVar[tuple[ReferenceType[Use], ...]] = ContextVar("sessions", default=())
        event.listen(target, "after_transaction_create", self._created)
        event.listen(target, "after_transaction_end", self._ended)
        event.listen(target, "after_soft_rollback", self._rolled_back)
        event.listen(target, "after_begin", self._began)
        event.listen(target, "do_orm_execute", self._executing)
        for name in ("after_attach", "before_flush"):
            event.listen(target, name, self._touch)

    def _created(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            session.info[self] = Use(session)
        self._touch(session)

    def _ended(self, session: Session, transaction: SessionTransaction) -> None:
        if use := session.info.get(self):
            use.awaits_rollback = False
            if transaction.parent is None:
                session.info.pop(self).is_over = True

    def _rolled_back(self, session: Session, transaction: SessionTransaction) -> None:
        if use := session.info.get(self):
            use.awaits_rollback = not session.is_active

    def _began(
        self, session: Session, transaction: SessionTransaction, connection: Connection
    ) -> None:
        note_writes(connection.engine)
        if transaction.parent is None and (use := session.info.get(self)):
            connection.info[_WROTE] = False
            use.connections.append(connection.info)
        self._touch(session)

    def _executing(self, state: ORMExecuteState) -> None:
        self._touch(state.session)

    def _touch(self, session: Session, *_: object) -> None:
        if (use := session.info.get(self)) and not is_own_use.get():
            use.user, uses = _user(), self._uses()
            if use not in uses:
                self._used.set(tuple(map(ref, (*uses, use))))

    def follow_model(self, session: Session) -> None:
        """FastAPI loads a model in one thread of its pool, and hands it on with its session."""
        use, user = session.info.get(self), _user()
        if use and _is_pooled(use.user) and (_is_pooled(user) or isinstance(user, asyncio.Task)):
            self._touch(session)

    def _uses(self) -> list[Use]:
        return [use for each in self._used.get() if (use := each()) and not use.is_over]

    def find(self) -> Iterator[Transaction]:
        user = _user()
        for use in self._uses():
            session = use.session()
            if use.user is not user or session is None:
                continue
            if use.awaits_rollback:
                raise ConfigurationError(
                    "A flush of the open session has failed, so no job can commit with it. "
                    "Roll back first, or pass tx=False"
                )
            if _will_commit(session, use):
                yield InSession(session)


def listen_once(target: Any, name: str, listener: Callable[..., None], **options: Any) -> None:
    # Not event.contains: it goes by id(), and so can mistake a new target for a collected one.
    if name not in (names := _listened.setdefault(target, set())):
        names.add(name)
        event.listen(target, name, listener, **options)


def note_writes(engine: Engine) -> None:
    listen_once(engine, "before_cursor_execute", _note_write)


def _note_write(connection: Connection, cursor: object, statement: str, *_: object) -> None:
    if connection.info.get(_WROTE) is False and _WRITES.match(statement):
        connection.info[_WROTE] = True


def _will_commit(session: Session, use: Use) -> bool:
    """A transaction that only read is usually rolled back, and the job must not go with it."""
    transaction = session.get_transaction()
    if transaction is None or not transaction.is_active:
        return False
    return bool(
        transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
        or any(info.get(_WROTE) for info in use.connections)
        or (Hooks in session.info and session.info[Hooks].pending)
        or session.new
        or session.deleted
        or any(map(session.is_modified, session.dirty))
    )
