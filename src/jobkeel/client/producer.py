"""The one path by which calls and workflows reach a store."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

from msgspec.structs import replace

from jobkeel.client.after_response import current_response, hold_back
from jobkeel.definitions.options import CallOptions
from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.ids import new_ids
from jobkeel.model.plans import Plan, Receipt, Submission
from jobkeel.model.records import Record
from jobkeel.runtime.context import correlation_id

if TYPE_CHECKING:
    from jobkeel.app.application import App
    from jobkeel.transactions.base import Run, Transaction
    from jobkeel.transactions.joining import Joiner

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
        if len(self.connections) <= 1:
            return self.app.connection(*self.connections)
        used = {self.app.connection(name): job for name, job in self.connections.items()}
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
    app: "App"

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
        return self.app.producer.send([self], options, tx, id)[0]

    async def aenqueue(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        return (await self.app.producer.asend([self], options, tx, id))[0]

    def after_response(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        """Store it now, and make it ready once the present request's response is sent."""
        return self.app.producer.send([self], options, tx, id, after_response=True)[0]

    async def aafter_response(
        self, *, id: str | None = None, tx: object = None, **options: Unpack[CallOptions]
    ) -> H:
        return (await self.app.producer.asend([self], options, tx, id, after_response=True))[0]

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


class Producer:
    def __init__(self, app: "App") -> None:
        self._app = app
        self.wrappers: list[Wrapper] = []  # entered around each enqueue, such as for a trace
        # Each gives its framework's transactions that an enqueue from here could join.
        self.finders: list[Callable[[], Iterable[Transaction]]] = []
        # How an async enqueue reaches sync code, where it asks `thread_finders` too.
        self.offload: Callable[..., Awaitable[Any]] = in_thread
        self.thread_finders: list[Callable[[], Iterable[Transaction]]] = []
        # Each raises if an enqueue that found no transaction was started inside one.
        self.guards: list[Callable[[], None]] = []
        self._joiners: dict[str, Joiner] = {}
        self.has_enqueued = False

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
        *,
        after_response: bool = False,
        run: "Run | None" = None,
    ) -> list[H]:
        connection, submission = self.prepare(items, options, given_id)
        response = current_response.get() if after_response else None
        if response is None or response.is_sent:
            return self.submit(items, connection, submission, tx, run)
        held = hold_back(submission.plans)
        handles = self.submit(items, connection, submission, tx, run)
        if not any(getattr(handle, "duplicate", False) for handle in handles):
            response.waiting.setdefault(connection, []).extend(held)
        return handles

    async def asend(
        self,
        items: Sequence[Enqueueable[H]],
        options: CallOptions,
        tx: object = None,
        given_id: str | None = None,
        *,
        after_response: bool = False,
    ) -> list[H]:
        send = partial(self.send, items, options, given_id=given_id, after_response=after_response)
        transaction = _transaction(tx, self.finders)
        if transaction is None or transaction.is_bound_to_thread:
            refusal = None
            try:
                _transaction(tx, (), self.guards)
            except ConfigurationError as error:
                refusal = error  # unless sync code finds a transaction that it can join

            def in_sync_code() -> list[H]:
                found = _transaction(tx, self.thread_finders)
                if found is None and refusal is not None:
                    raise refusal
                return send(found or False)

            handles: list[H] = await self.offload(in_sync_code)
            return handles
        from jobkeel.transactions import portal

        return await portal.serve(transaction, lambda run: send(transaction, run=run))

    def submit(
        self,
        items: Sequence[Enqueueable[H]],
        connection: Connection,
        submission: Submission,
        tx: object = None,
        run: "Run | None" = None,
    ) -> list[H]:
        self.has_enqueued = True
        if self.wrappers:
            with self.wrapped(items, submission):
                receipts, is_stored = self._store(connection, submission, tx, run)
        else:
            receipts, is_stored = self._store(connection, submission, tx, run)
        if is_stored:
            self.run_if_inline(connection, submission)
        return [item.handle(connection, r) for item, r in zip(items, receipts, strict=True)]

    @contextmanager
    def wrapped(self, items: Sequence[Enqueueable[H]], submission: Submission) -> Iterator[None]:
        with ExitStack() as stack:
            for wrapper in self.wrappers:
                stack.enter_context(wrapper(items, submission))
            yield

    def _store(
        self, connection: Connection, submission: Submission, tx: object, run: "Run | None"
    ) -> tuple[list[Receipt], bool]:
        """Return the receipts, and whether it is stored already."""
        may_join = tx is not None or self.finders or self.thread_finders
        if may_join and (
            transaction := _transaction(tx, self.finders + self.thread_finders, self.guards)
        ):
            if run is None and transaction.is_async:
                raise ConfigurationError(
                    "The open transaction is async, so use: await ....aenqueue(...)"
                )
            joiner = self._joiner(connection)
            receipts = joiner.submit(transaction, run, submission)
            if receipts is not None:
                return receipts, False
        return connection.submit(submission), True

    def _joiner(self, connection: Connection) -> "Joiner":
        if (joiner := self._joiners.get(connection.name)) and joiner.connection is connection:
            return joiner
        from jobkeel.transactions.joining import Joiner

        joiner = self._joiners[connection.name] = Joiner(self._app, connection)
        return joiner

    def close(self) -> None:
        for joiner in list(self._joiners.values()):
            joiner.close()

    def store_now(self, connection: Connection, submission: Submission) -> None:
        connection.submit(submission)
        self.run_if_inline(connection, submission)

    def run_if_inline(self, connection: Connection, submission: Submission) -> None:
        if connection.inline:
            from jobkeel.runtime.inline import run_submitted

            run_submitted(self._app, connection, submission)


def _transaction(
    tx: object,
    finders: "Iterable[Callable[[], Iterable[Transaction]]]",
    guards: Iterable[Callable[[], None]] = (),
) -> "Transaction | None":
    if tx is False:
        return None
    if tx is not None:
        from jobkeel.transactions.drivers import adapt

        return adapt(tx)
    found = [transaction for finder in finders for transaction in finder()]
    if len(found) > 1:
        raise ConfigurationError(
            f"{len(found)} transactions are open here, and a job can commit with only one. "
            "Say which: job.bind(...).enqueue(tx=...), or tx=False for none"
        )
    if found:
        return found[0]
    for guard in guards:
        guard()
    return None
