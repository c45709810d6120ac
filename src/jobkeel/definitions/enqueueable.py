"""What calls, chains and batches share: the ways to enqueue them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from inspect import isawaitable
from typing import Generic, Protocol, Self, TypeVar, Unpack

from msgspec.structs import replace

from jobkeel.definitions.options import CallOptions
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.model.carried import Carried, passed_on
from jobkeel.model.encryption import seal
from jobkeel.model.ids import new_ids
from jobkeel.model.plans import Plan, Receipt, Submission
from jobkeel.model.records import NULL, Record

H = TypeVar("H")
correlation_id: ContextVar[str | None] = ContextVar("jobkeel_correlation_id", default=None)


class Sender(Protocol):
    """The App's producer, which stores what is enqueued. `hold` is for `after_response`."""

    connection: Callable[[str | None], Connection]
    carried: Carried

    def prepare(self, items: "Items[H]", options: CallOptions) -> tuple[Connection, Submission]: ...

    def send(
        self, items: "Items[H]", options: CallOptions, tx: object, id: str | None, hold: bool, /
    ) -> list[H]: ...

    async def asend(
        self, items: "Items[H]", options: CallOptions, tx: object, id: str | None, hold: bool, /
    ) -> list[H]: ...


class PlanBuilder:
    """Gives ids to the parts of one enqueue, and sees that they go to one connection."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self.ids = new_ids()
        self.connections: dict[str | None, str] = {}  # with the name of a job that goes there
        self.by_name: list[Record] = []  # the drafts of jobs whose code this program lacks
        self._correlation_id = correlation_id.get()
        carried = sender.carried
        self.context = carried.capture() if carried.variables or passed_on.get() else NULL

    def draft(self, sender: Sender, template: Record, connection: str | None) -> Record:
        if sender is not self._sender:
            raise ConfigurationError(f"{template.name} belongs to another App")
        draft = replace(template)
        draft.id = next(self.ids)
        draft.correlation_id = self._correlation_id
        if self.context is not NULL:
            draft.context = seal(bytes(self.context)) if draft.encrypted else self.context
        self.connections[connection] = draft.name
        return draft

    def connection(self) -> Connection:
        if len(self.connections) <= 1:
            return self._sender.connection(next(iter(self.connections), None))
        used = {self._sender.connection(name): job for name, job in self.connections.items()}
        if len(used) > 1:
            where = " and ".join(f"{job} to {each.name!r}" for each, job in used.items())
            raise ConfigurationError(
                "A workflow or a bulk enqueue is one atomic write, so it must stay on one "
                f"connection, but this sends {where}. Pass connection=, or split it."
            )
        return next(iter(used))


class Enqueueable(ABC, Generic[H]):
    """A call, a chain or a batch."""

    __slots__ = ()
    sender: Sender

    @abstractmethod
    def with_options(self, **options: Unpack[CallOptions]) -> Self: ...

    @abstractmethod
    def with_defaults(self, options: CallOptions) -> Self:
        """The same with these options, wherever it has none of its own."""

    @abstractmethod
    def plan(self, builder: PlanBuilder) -> Plan: ...

    @abstractmethod
    def handle(self, connection: Connection, receipt: Receipt) -> H: ...

    def enqueue(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        """Store it. A second enqueue with the same `id` stores nothing.

        It joins `tx`, else the open transaction of a framework. `tx=False` joins none.
        """
        return self.sender.send([self], options, tx, id, False)[0]

    async def aenqueue(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        return (await self.sender.asend([self], options, tx, id, False))[0]

    def after_response(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        """Store it now, and make it ready once the present request's response is sent."""
        return self.sender.send([self], options, tx, id, True)[0]

    async def aafter_response(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        return (await self.sender.asend([self], options, tx, id, True))[0]

    def enqueue_if(
        self,
        condition: object,
        *,
        id: str | None = None,
        tx: object = None,
        **options: Unpack[CallOptions],
    ) -> H | None:
        return self.enqueue(id=id, tx=tx, **options) if _holds(condition) else None

    async def aenqueue_if(
        self,
        condition: object,
        *,
        id: str | None = None,
        tx: object = None,
        **options: Unpack[CallOptions],
    ) -> H | None:
        return await self.aenqueue(id=id, tx=tx, **options) if _holds(condition) else None


Items = Sequence[Enqueueable[H]]


def _holds(condition: object) -> bool:
    if callable(condition) or isawaitable(condition):
        raise ConfigurationError(
            f"enqueue_if takes a value, and {condition!r:.80} would always count as true. "
            "Call it or await it first"
        )
    return bool(condition)


def enqueueables(items: Iterable[Enqueueable[H]]) -> list[Enqueueable[H]]:
    if isinstance(items, Enqueueable):
        raise ConfigurationError(f"Expected a list of calls, got only {items!r:.80}")
    listed = list(items)
    for kind in set(map(type, listed)):
        if not issubclass(kind, Enqueueable):
            is_list = issubclass(kind, Iterable) and kind is not str
            cure = "Spread it with *" if is_list else "Make a call with job.bind(...)"
            raise ConfigurationError(
                f"Expected a call, a chain or a batch, got {kind.__name__}. {cure}"
            )
    return listed
