"""An enqueue in a caller's transaction: where it is written, and what follows the commit."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from jobkeel.engine.clock import with_second_try
from jobkeel.engine.connection import Connection
from jobkeel.engine.transaction import Run, Transaction
from jobkeel.errors import ConfigurationError, SchemaError, StoreUnavailable
from jobkeel.model.plans import Receipt, Submission
from jobkeel.stores.sql.caller import CallerSession
from jobkeel.stores.sql.database import Session
from jobkeel.stores.sql.store import SqlStore
from jobkeel.transactions import same_database
from jobkeel.transactions.outbox import Outbox
from jobkeel.transactions.targets import OwnTarget
from jobkeel.transactions.watcher import Settle, settle_quietly, watcher
from jobkeel.wording import command

Destination = SqlStore | Outbox
_turns: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()
_finding_turn = threading.Lock()


class Joiner:
    """Joins enqueues to transactions, for one connection."""

    def __init__(self, connection: Connection, outboxes: Callable[[], list[Outbox]]) -> None:
        self._outboxes = outboxes
        self.connection = connection
        self._destinations: WeakKeyDictionary[Any, Destination] = WeakKeyDictionary()
        self._announce = partial(same_database.announce_committed, connection)
        self._target = OwnTarget(connection)
        self._forwarders: dict[Outbox, Settle] = {}
        self._unforwarded: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()

    def close(self) -> None:
        watcher.give_up([self._announce, *self._forwarders.values()])

    def submit(
        self, transaction: Transaction, run: Run | None, submission: Submission
    ) -> list[Receipt] | None:
        """None if there is no transaction to join after all. Only async code passes `run`."""
        if run is not None:
            return self._submit(transaction, run, submission)
        # Threads that share a connection take turns, as tasks do in `async_bridge`.
        with _finding_turn:
            turn = _turns.setdefault(id(transaction.connection), threading.RLock())
        with turn:
            return self._submit(transaction, transaction.run, submission)

    def _submit(
        self, transaction: Transaction, run: Run, submission: Submission
    ) -> list[Receipt] | None:
        connection, session = self.connection, CallerSession(run)
        is_empty = not (submission.plans or submission.signal or submission.schedule)
        if not transaction.is_open or is_empty:
            return None
        if transaction.has_hook and (self._is_in_memory() or not transaction.is_durable):
            later = replace(submission, keep_duplicates=True)
            transaction.on_commit(partial(self._store_now, later))
            return [Receipt(plan.id, None) for plan in submission.plans]
        if self._is_in_memory():
            return None
        destination = self._destination(transaction, session)
        if isinstance(destination, Outbox):
            row_id = destination.write(session, self._target.get(), submission)
            self._forward_later(transaction, destination, row_id)
            return [Receipt(plan.id, None) for plan in submission.plans]
        receipts, unit = same_database.submit(connection, destination, session, submission)
        if transaction.has_hook:
            transaction.on_commit(partial(connection.committed, unit))
        elif unit.after or unit.changed_cells:
            watcher.watch(transaction, self._announce, unit)
        return receipts

    def _store_now(self, submission: Submission) -> None:
        self.connection.submit(submission)
        if self.connection.inline:
            self.connection.inline.run_submitted(submission)

    def _is_in_memory(self) -> bool:
        return isinstance(store := self.connection.store, SqlStore) and store.database.is_in_memory

    def _forward(self, outbox: Outbox, ids: Sequence[str]) -> list[bool]:
        moved = outbox.forward(self.connection, ids)
        if any(moved):  # so the store answers, and may have been made anew since the last look
            self._target.refresh()
        return moved

    def _forward_later(self, transaction: Transaction, outbox: Outbox, row_id: str) -> None:
        forward = self._forwarders.setdefault(outbox, partial(self._forward, outbox))
        if not transaction.has_hook:
            watcher.watch(transaction, forward, row_id)
            return
        # The first callback forwards all that the transaction wrote, in a few round trips.
        owner = transaction.connection
        self._unforwarded.setdefault(owner, []).append(row_id)

        def forward_all() -> None:
            if ids := self._unforwarded.pop(owner, None):
                settle_quietly(forward, ids)

        transaction.on_commit(forward_all)

    def _destination(self, transaction: Transaction, session: Session) -> Destination:
        if transaction.source in self._destinations:
            return self._destinations[transaction.source]
        found = self._find(transaction, session)
        if not found.database.is_file:  # cheap to ask, and its connections take no weak references
            self._destinations[transaction.source] = found
        return found

    def _find(self, transaction: Transaction, session: Session) -> Destination:
        store, dialect = self.connection.store, transaction.dialect
        outage: StoreUnavailable | None = None
        if isinstance(store, SqlStore) and store.database.dialect == dialect:
            try:
                if self._is_in_store(store, session):
                    return store
            except StoreUnavailable as error:
                outage = error  # an outbox does without the store
        for outbox in self._outboxes():
            if outbox.database.dialect == dialect:
                theirs = outbox.database.identity(outbox.table, session)
                try:
                    ours = with_second_try(partial(outbox.database.identity, outbox.table))
                except StoreUnavailable as error:
                    outage = outage or error
                    continue
                if theirs.database == ours.database and ours.table is None:
                    raise SchemaError(
                        f"{outbox.description} has no {outbox.table} table. Run: jobkeel migrate "
                        "(in Django: manage.py migrate)"
                    )
                if theirs == ours:
                    return outbox
        raise outage or ConfigurationError(
            f"This transaction is not in the store's database ({store.description}), and no worker "
            "would look for jobs in it. Name its database with App(outbox=URL) or JOBKEEL_OUTBOX, "
            f"then run: {command('migrate')}"
        )

    def _is_in_store(self, store: SqlStore, session: Session) -> bool:
        database = store.database
        theirs = database.identity(database.live, session)
        if not database.is_file:
            self.connection.read(lambda store: store.now())  # it refuses one that is not migrated
        is_same = theirs == database.identity(database.live)
        if is_same and database.is_file:
            raise ConfigurationError(
                f"{theirs.database} is jobkeel's own file, which no other connection may write. "
                "Keep your data in another file, and name that with App(outbox=URL)"
            )
        return is_same
