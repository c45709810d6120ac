"""The one path by which calls and workflows reach a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

from msgspec.structs import replace

from jobkeel.app.context import correlation_id
from jobkeel.app.options import CallOptions
from jobkeel.app.twins import in_thread
from jobkeel.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.ids import new_ids
from jobkeel.model.plans import Plan, Receipt, Submission
from jobkeel.model.records import Record

if TYPE_CHECKING:
    from jobkeel.app.application import App

H = TypeVar("H")
Wrapper = Callable[[Sequence["Enqueueable[Any]"], Submission], AbstractContextManager[object]]


class PlanBuilder:
    """Gives ids to the parts of one enqueue, and sees that they go to one connection."""

    def __init__(self, app: "App") -> None:
        self.app = app
        self.ids = new_ids()
        self.connections: dict[str | None, str] = {}  # with the name of a job that goes there
        self._correlation_id = correlation_id.get()

    def draft(self, app: "App", template: Record, connection: str | None) -> Record:
        if app is not self.app:
            raise ConfigurationError(f"{template.name} belongs to another App")
        draft = replace(template)
        draft.id = next(self.ids)
        draft.correlation_id = self._correlation_id
        self.connections[connection] = draft.name
        return draft

    def connection(self) -> Connection:
        used = {self.app.connection(name): job for name, job in self.connections.items()}
        if len(used) > 1:
            where = " and ".join(f"{job} to {each.name!r}" for each, job in used.items())
            raise ConfigurationError(
                "A workflow or a bulk enqueue is one atomic write, so it must stay on one "
                f"connection, but this sends {where}. Pass connection=, or split it."
            )
        return next(iter(used)) if used else self.app.connection()


class Enqueueable(ABC, Generic[H]):
    """A call, a chain or a batch."""

    __slots__ = ()
    app: "App"

    @abstractmethod
    def with_options(self, **options: Unpack[CallOptions]) -> Self: ...

    @abstractmethod
    def plan(self, builder: PlanBuilder) -> Plan: ...

    @abstractmethod
    def handle(self, connection: Connection, receipt: Receipt) -> H: ...

    def enqueue(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        """Store it. A second enqueue with the same `id` stores nothing."""
        return self.app.producer.send([self], options, tx, id)[0]

    async def aenqueue(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        return (await self.app.producer.asend([self], options, tx, id))[0]

    def enqueue_if(
        self,
        condition: object,
        *,
        id: str | None = None,
        tx: object = None,
        **options: Unpack[CallOptions],
    ) -> H | None:
        return self.enqueue(id=id, tx=tx, **options) if condition else None

    async def aenqueue_if(
        self,
        condition: object,
        *,
        id: str | None = None,
        tx: object = None,
        **options: Unpack[CallOptions],
    ) -> H | None:
        return await self.aenqueue(id=id, tx=tx, **options) if condition else None


def enqueueables(items: Iterable[Enqueueable[H]]) -> list[Enqueueable[H]]:
    listed = list(items)
    for kind in set(map(type, listed)):
        if not issubclass(kind, Enqueueable):
            raise ConfigurationError(
                f"Expected a call, a chain or a batch, got {kind.__name__}. "
                "Make a call with job.bind(...)"
            )
    return listed


class Producer:
    def __init__(self, app: "App") -> None:
        self._app = app
        self.wrappers: list[Wrapper] = []  # entered around each enqueue, such as for a trace

    def prepare(
        self, items: Sequence[Enqueueable[H]], options: CallOptions, given_id: str | None = None
    ) -> tuple[Connection, Submission]:
        builder = PlanBuilder(self._app)
        chosen = [item.with_options(**options) for item in items] if options else items
        plans = [item.plan(builder) for item in chosen]
        if given_id is not None:
            plans[0].id = checks.name(given_id, "An id", 128)
        return builder.connection(), Submission(plans, fresh=given_id is None)

    def send(
        self,
        items: Sequence[Enqueueable[H]],
        options: CallOptions,
        tx: object = None,
        given_id: str | None = None,
    ) -> list[H]:
        connection, submission = self.prepare(items, options, given_id)
        return self.submit(items, connection, submission, tx)

    async def asend(
        self,
        items: Sequence[Enqueueable[H]],
        options: CallOptions,
        tx: object = None,
        given_id: str | None = None,
    ) -> list[H]:
        return await in_thread(self.send, items, options, tx, given_id)

    def submit(
        self,
        items: Sequence[Enqueueable[H]],
        connection: Connection,
        submission: Submission,
        tx: object = None,
    ) -> list[H]:
        if self.wrappers:
            with ExitStack() as stack:
                for wrapper in self.wrappers:
                    stack.enter_context(wrapper(items, submission))
                receipts = self._store(connection, submission, tx)
        else:
            receipts = self._store(connection, submission, tx)
        if connection.inline:
            from jobkeel.app.inline import run_submitted

            run_submitted(self._app, connection, submission)
        return [item.handle(connection, r) for item, r in zip(items, receipts, strict=True)]

    def _store(self, connection: Connection, submission: Submission, tx: object) -> list[Receipt]:
        if tx is not None:
            raise ConfigurationError("tx= is not supported")
        return connection.submit(submission)
