"""The one way in which optional features and frameworks take part in an App's work."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Raw

from jobkeel.engine.transaction import Transaction
from jobkeel.model.plans import Submission
from jobkeel.model.records import Record
from jobkeel.policy.unit_of_work import UnitOfWork

if TYPE_CHECKING:
    from jobkeel.engine.connection import Connection
    from jobkeel.policy.cell_kinds import CellKind  # it loads all of policy/


class WorkerServices(Protocol):
    """What a worker offers to extensions, for one of its connections."""

    connection: "Connection"
    closing: Event

    @property
    def queues(self) -> Sequence[str]: ...  # empty if it serves all
    def start(self, name: str, step: Callable[[], object]) -> None: ...  # repeats it in a thread
    def surviving(self, task: str) -> AbstractContextManager[None]: ...  # logs any exception
    def warn(self, topic: str, message: str) -> None: ...
    def hint(self) -> None: ...


class Extension:
    """A subclass overrides what it needs, and an instance goes in one of two lists.

    `connection.extensions` take part in that connection's commits. `app.extensions` take part in
    enqueues, steps and callers' transactions. A worker calls `serve` for both.
    """

    cell_kinds: "tuple[CellKind, ...]" = ()

    @staticmethod
    def copy_cell(value: Raw) -> Raw:
        """The value of one of its cells in a restored store, if the original store stays in use."""
        return value

    @staticmethod
    def read_file(value: Raw) -> Iterable[bytes]:
        """For a backup: the file that one of its cells points to, if any, in pieces."""
        return ()

    @staticmethod
    def restore_file(
        connection: "Connection", place: str, key: str, pieces: Iterable[bytes]
    ) -> None:
        """Store that file for the restored cell. A restore that died calls this again."""

    def serve(self, worker: WorkerServices) -> None:
        """A worker is starting, and can run threads for it."""

    # Used only if it is in `connection.extensions`

    carries_hints = False  # it wakes workers itself, so the store need not

    def before_commit(self, unit: UnitOfWork) -> None:
        """Add to a decision, or raise to refuse it. After a conflict it is called again."""

    def after_commit(self, unit: UnitOfWork) -> None:
        """Hear of a commit that this process made. `policy/events.py` lists what happened in it.

        It runs in the committing thread, so it must be quick. An exception is only logged, and a
        crash just after the commit skips the call.
        """

    def lag(self) -> float:
        """For how many seconds its oldest message has waited to be sent."""
        return 0.0

    def close(self) -> None:
        """The store is about to close."""

    # Used only if it is in `app.extensions`

    offload: Callable[[Callable[[], Any]], Awaitable[Any]] | None = None  # in place of `in_thread`

    def around_enqueue(self, submission: Submission) -> AbstractContextManager[object] | None:
        return None

    def around_step(self, job: Record, step: str) -> AbstractContextManager[object] | None:
        """Wrap a step's code and its save. Not called for a step that an earlier run saved."""
        return None

    def open_transactions(self) -> Iterable[Transaction]:
        """Those of its framework that an enqueue from this task or thread could join."""
        return ()

    def thread_transactions(self) -> Iterable[Transaction]:
        """The same, for those that async code can find only through `offload`."""
        return ()

    def refuse_inherited(self) -> None:
        """Raise if this task or thread was started inside a transaction that it cannot join."""

    def outbox_urls(self) -> Mapping[str, bool]:
        """Its framework's databases, and whether `migrate` may change each."""
        return {}


class AfterCommit(Extension):
    """Calls a function after each commit."""

    def __init__(self, callback: Callable[[UnitOfWork], object]) -> None:
        self._callback = callback

    def after_commit(self, unit: UnitOfWork) -> None:
        self._callback(unit)
