"""Knowing which session's transaction a plain enqueue belongs to."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction, SessionTransactionOrigin

from jobkeel.engine.transaction import Transaction
from jobkeel.errors import ConfigurationError
from jobkeel.sqlalchemy.transaction import Hooks, InSession, is_own_use
from jobkeel.transactions import inheritance

_listened: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
_WROTE = "jobkeel_wrote"
_MOST_MADE = 32  # a context follows its latest sessions, so that an enqueue stays quick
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
    """One transaction of a session, and the tasks and threads that use it."""

    def __init__(self, tracker: "Tracker", session: Session, *, is_explicit: bool) -> None:
        self.tracker = tracker
        self.session = ref(session)
        self.users: WeakSet[Any] = WeakSet()
        self.owners: WeakSet[Any] = WeakSet()  # users that were not started inside it, or ended it
        self.loop: asyncio.AbstractEventLoop | None = None
        self.connections: list[dict[Any, Any]] = []  # the `info` of each
        self.had_work = is_explicit  # remembered, as a rollback erases the signs of it
        self.is_committed = self.is_over = False
        self.awaits_rollback = False  # a flush has failed
        self.bystanders: WeakSet[Any] = WeakSet()  # the other tasks that ran at its rollback

    @property
    def is_open(self) -> bool:
        return not self.is_over and self.session() is not None

    @property
    def is_undone(self) -> bool:
        return self.is_over and self.had_work and not self.is_committed

    def end(self) -> None:
        self.had_work |= any(info.get(_WROTE) for info in self.connections)
        self.is_over = True
        self.owners.add(_user())
        # A task that starts later may copy a context that still holds this, but is not inside it.
        if self.is_undone and self.loop is not None:
            self.bystanders.update(asyncio.all_tasks(self.loop).difference(self.owners))
        self.loop, self.connections = None, []


class Made:
    """A session, and the task or thread that made it."""

    def __init__(self, tracker: "Tracker", session: Session) -> None:
        self.tracker, self.session, self.maker = tracker, ref(session), ref(_user())

    @property
    def is_open(self) -> bool:
        return self.session() is not None

    def use_elsewhere(self) -> Use | None:
        """Its open transaction, if this context has not seen it."""
        session = self.session()
        use = None if session is None else session.info.get(self.tracker)
        return None if use in inheritance.used.get() else use

    def is_left(self, use: Use) -> bool:
        """Whether its users have all finished and left it open, as under `wait_for` or `gather`."""
        try:
            return all(self._has_finished(user, use) for user in use.users)
        except RuntimeError:  # it is getting a user at this moment
            return False

    def _has_finished(self, user: Any, use: Use) -> bool:
        if isinstance(user, asyncio.Task):
            return user.done()
        if _is_pooled(user):
            return use in (inheritance.in_request.get() or ())
        return not isinstance(user, threading.Thread) or inheritance.has_finished(user, self)


def _share_with_request(new: Use | Made) -> None:
    if _is_pooled(_user()) and (shared := inheritance.in_request.get()) is not None:
        shared[:] = [*(other for other in shared if other.is_open), new]


def _left_open() -> Iterator[Use]:
    """The transactions that other tasks and threads have left for this code to end."""
    for each in (*inheritance.made.get(), *(inheritance.in_request.get() or ())):
        if isinstance(each, Use):
            if each.is_open:
                yield each
        elif (use := each.use_elsewhere()) and each.is_left(use):
            yield use


def _uses() -> list[Use]:
    """The transactions that the running code uses, or was started inside."""
    user = _user()
    return list(
        dict.fromkeys(
            [
                *(use for use in inheritance.used.get() if use.is_open or user in use.bystanders),
                *_left_open(),
                *(
                    use
                    for use in inheritance.of_thread()
                    if isinstance(use, Use)
                    and (use.is_open or (use.is_undone and user not in use.owners))
                ),
            ]
        )
    )


class Tracker:
    """A transaction belongs to the tasks and threads that use it, each within its own context.

    The context keeps apart two requests that a pool runs on one thread. A task or thread that only
    was started inside it cannot join, as the session's user may be running a statement, or may
    have opened a savepoint, at that very moment. Its enqueue is refused.
    """

    def __init__(self, target: Any) -> None:
        inheritance.follow_threads(_uses)
        inheritance.follow_threads(inheritance.made.get)
        inheritance.follow_anyio()
        self._follow_making(getattr(target, "class_", target))
        event.listen(target, "after_transaction_create", self._created)
        event.listen(target, "after_commit", self._committed)
        event.listen(target, "after_transaction_end", self._ended)
        event.listen(target, "after_soft_rollback", self._rolled_back)
        event.listen(target, "after_begin", self._began)
        event.listen(target, "do_orm_execute", self._executing)
        event.listen(target, "transient_to_pending", self._changed)
        event.listen(target, "before_flush", self._changed)
        event.listen(target, "after_attach", self._touch)

    def _follow_making(self, session_class: Any) -> None:
        """SQLAlchemy has no event for a new session. The class is this sessionmaker's alone."""
        plain_init = session_class.__init__

        @wraps(plain_init)
        def init(session: Session, /, *args: Any, **kwargs: Any) -> None:
            plain_init(session, *args, **kwargs)
            kept = [each for each in inheritance.made.get() if each.is_open]
            inheritance.made.set((*kept[-_MOST_MADE:], made := Made(self, session)))
            _share_with_request(made)

        session_class.__init__ = init

    def _lent(self) -> Iterator[tuple[Made, Use]]:
        """The transactions that others began on the running code's own sessions."""
        for made in inheritance.made.get():
            if made.tracker is self and (use := made.use_elsewhere()) and made.maker() is _user():
                yield made, use

    def _created(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            is_explicit = transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
            session.info[self] = use = Use(self, session, is_explicit=is_explicit)
            _share_with_request(use)
        self._touch(session)

    def _committed(self, session: Session) -> None:
        if (use := session.info.get(self)) and not session.in_nested_transaction():
            use.is_committed = True

    def _ended(self, session: Session, transaction: SessionTransaction) -> None:
        if use := session.info.get(self):
            use.awaits_rollback = False
            if transaction.parent is None:
                session.info.pop(self).end()

    def _changed(self, session: Session, *_: object) -> None:
        if use := session.info.get(self):
            use.had_work = True
        self._touch(session)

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
        if not (use := session.info.get(self)) or is_own_use.get():
            return
        user, used = _user(), inheritance.used.get()
        if use not in used and use not in inheritance.of_thread():
            use.users.clear()  # the session was handed over, so earlier users must not join it
            use.owners.add(user)
        use.users.add(user)
        if isinstance(user, asyncio.Task):
            use.loop = user.get_loop()
        if use not in used:
            kept = (other for other in used if other.is_open or user in other.bystanders)
            inheritance.used.set((*kept, use))

    def follow_model(self, session: Session) -> None:
        """FastAPI loads a model in one thread of its pool, and hands it on with its session."""
        if use := session.info.get(self):
            user, is_from_pool = _user(), any(map(_is_pooled, use.users))
            if _is_pooled(user) or (is_from_pool and isinstance(user, asyncio.Task)):
                self._touch(session)

    def find(self) -> Iterator[Transaction]:
        for made, use in self._lent():
            if made.is_left(use) and (session := use.session()) is not None:
                self._touch(session)
        user = _user()
        for use in inheritance.used.get():
            session = use.session()
            if use.tracker is not self or use.is_over or session is None or user not in use.users:
                continue
            if use.awaits_rollback:
                raise ConfigurationError(
                    "A flush of the open session has failed, so no job can commit with it. "
                    "Roll back first, or pass tx=False"
                )
            if _will_commit(session, use):
                yield InSession(session)

    def refuse_inherited(self) -> None:
        """For an enqueue that has found no transaction of its own."""
        for use in _uses():
            is_own = use.is_open and use in inheritance.used.get() and _user() in use.users
            if use.tracker is self and not (is_own or use.is_committed) and _may_be_undone(use):
                raise inheritance.refusal("Pass tx=session while it is open, enqueue after commit")
        if any(_may_be_undone(use) for _, use in self._lent()):
            raise ConfigurationError(
                "Another task or thread is using a session that was made here, so this job would "
                "outlast its rollback. Wait for that work, or pass tx=session, or pass tx=False "
                "to store the job in any case"
            )


def _may_be_undone(use: Use) -> bool:
    if use.had_work or (session := use.session()) is None:
        return use.had_work
    try:
        return _will_commit(session, use)
    except RuntimeError:  # its own thread is changing its models at this moment
        return True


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
