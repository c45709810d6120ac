"""The one path by which calls and workflows reach a store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from jobkeel.client import by_name
from jobkeel.client.after_response import current_response, hold_back
from jobkeel.definitions.enqueueable import Items, PlanBuilder
from jobkeel.definitions.options import CallOptions
from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import Extension
from jobkeel.engine.transaction import Run, Transaction
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.carried import Carried
from jobkeel.model.plans import Receipt, Submission

if TYPE_CHECKING:
    from jobkeel.transactions.joining import Joiner
    from jobkeel.transactions.outbox import Outbox

H = TypeVar("H")


class Producer:
    def __init__(
        self,
        connection: Callable[[str | None], Connection],
        extensions: list[Extension],
        outboxes: "Callable[[], list[Outbox]]",
        from_framework: Callable[[object], Transaction | None],
        carried: Carried,
    ) -> None:
        self.carried = carried
        self.connection, self._extensions = connection, extensions
        self._outboxes, self._from_framework = outboxes, from_framework
        self._joiners: dict[str, Joiner] = {}
        self._declared: dict[Connection, by_name.Declared] = {}
        self.has_enqueued = False

    def prepare(
        self, items: Items[H], options: CallOptions, given_id: str | None = None
    ) -> tuple[Connection, Submission]:
        builder = PlanBuilder(self)
        chosen = [item.with_options(**options) for item in items] if options else items
        plans = [item.plan(builder) for item in chosen]
        if given_id is not None:
            plans[0].id = checks.name(given_id, "An id", 128)
        connection = builder.connection()
        if builder.by_name:
            if connection not in self._declared:
                self._declared[connection] = by_name.Declared(connection)
            self._declared[connection].seal(builder.by_name)
        return connection, Submission(plans, fresh=given_id is None)

    def send(
        self,
        items: Items[H],
        options: CallOptions,
        tx: object = None,
        given_id: str | None = None,
        hold: bool = False,
        run: Run | None = None,
    ) -> list[H]:
        connection, submission = self.prepare(items, options, given_id)
        self.has_enqueued = True
        response = current_response.get() if hold else None
        held = hold_back(submission.plans) if response and not response.is_sent else None
        if self._extensions:  # an App that has none is spared the cost of a `with`
            with self.wrapped(submission):
                receipts, is_stored = self.store(connection, submission, tx, run)
        else:
            receipts, is_stored = self.store(connection, submission, tx, run)
        if is_stored and connection.inline:
            connection.inline.run_submitted(submission)
        if response and held is not None and not any(each.duplicate for each in receipts):
            response.waiting.setdefault(connection, []).extend(held)
        return [item.handle(connection, r) for item, r in zip(items, receipts, strict=True)]

    async def asend(
        self, items: Items[H], options: CallOptions, tx: object, id: str | None, hold: bool
    ) -> list[H]:
        send = partial(self.send, items, options, given_id=id, hold=hold)
        sent: list[H] = await self.in_sync_code(send, tx)
        return sent

    async def in_sync_code(self, send: Callable[..., H], tx: object) -> H:
        """Call `send` with the transaction to join, without blocking the event loop."""
        transaction = self._transaction(tx, lambda each: each.open_transactions())
        if transaction is None or transaction.is_bound_to_thread:
            refusal = None
            try:
                self._refuse_inherited(tx)
            except ConfigurationError as error:
                refusal = error  # unless sync code finds a transaction that it can join

            def in_other_thread() -> H:
                found = self._transaction(tx, lambda each: each.thread_transactions())
                if found is None and refusal is not None:
                    raise refusal
                return send(found or False)

            offload = next((each.offload for each in self._extensions if each.offload), None)
            sent: H = await (offload or in_thread)(in_other_thread)
            return sent
        from jobkeel.transactions import async_bridge

        return await async_bridge.serve(transaction, lambda run: send(transaction, run=run))

    @contextmanager
    def wrapped(self, submission: Submission) -> Iterator[None]:
        with ExitStack() as stack:
            for extension in self._extensions:
                if manager := extension.around_enqueue(submission):
                    stack.enter_context(manager)
            yield

    def store(
        self, connection: Connection, submission: Submission, tx: object, run: Run | None
    ) -> tuple[list[Receipt], bool]:
        """Return the receipts, and whether it is stored already."""
        if (tx is not None or self._extensions) and (transaction := self._to_join(tx)):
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

        joiner = self._joiners[connection.name] = Joiner(connection, self._outboxes)
        return joiner

    def close(self) -> None:
        for joiner in list(self._joiners.values()):
            joiner.close()

    def has_transaction(self, tx: object) -> bool:
        return self._to_join(tx) is not None

    def _to_join(self, tx: object) -> Transaction | None:
        found = self._transaction(tx, lambda e: (*e.open_transactions(), *e.thread_transactions()))
        if found is None:
            self._refuse_inherited(tx)
        return found

    def _refuse_inherited(self, tx: object) -> None:
        for extension in self._extensions if tx is None else ():
            extension.refuse_inherited()

    def _transaction(
        self, tx: object, find: Callable[[Extension], Iterable[Transaction]]
    ) -> Transaction | None:
        if tx is False:
            return None
        if tx is not None:
            from jobkeel.transactions.drivers import adapt

            return adapt(tx, self._from_framework)
        found = [transaction for each in self._extensions for transaction in find(each)]
        if len(found) > 1:
            raise ConfigurationError(
                f"{len(found)} transactions are open here, and a job can commit with only one. "
                "Say which: job.bind(...).enqueue(tx=...), or tx=False for none"
            )
        return found[0] if found else None
