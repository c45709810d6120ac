"""The thread that takes pending entries to the broker, and deletes them once they are confirmed."""

import logging
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from time import monotonic

from msgspec import Struct, json

from jobkeel.broker import pending
from jobkeel.broker.amqp import Broker, BrokerError, Message, Publisher
from jobkeel.broker.pending import Entry, Failure, Ticket
from jobkeel.engine.connection import Connection
from jobkeel.errors import StoreError

log = logging.getLogger("jobkeel")
MOST_HELD = 20_000  # entries in memory; the rest wait in the store for a worker's sweep
ROUND = 0.01  # tickets that come this soon after a message share the next one
STREAM, STREAMING_ROUND = 5, 0.04  # a steady stream gets longer rounds, for fewer messages
DELETE_INTERVAL = 0.2
RECONNECT_PAUSE = 1.0
IDLE_AFTER = 60.0
LAST_CALL = 1.0  # how long a process that ends waits for its entries to be confirmed


class TicketBody(Struct):
    ids: list[str]


class Sender:
    """Belongs to one process. It may drop any entry, as a worker finds it again in the store."""

    def __init__(self, broker: Broker, connection: Connection) -> None:
        self.pid = os.getpid()
        self.failing = False
        self._broker = broker
        self._connection = connection
        self._wake = threading.Event()
        self._lock = threading.Lock()
        # Under the lock
        self._thread: threading.Thread | None = None
        self._held: dict[str, Entry] = {}  # until its cell is deleted
        self._unsent: dict[str, Entry] = {}
        self._hint = False
        self._closing = False
        # The thread's own
        self._publisher: Publisher | None = None
        self._has_worked = False
        self._confirmed: list[str] = []
        self._deleted = self._used = 0.0

    def offer(self, entries: dict[str, Entry], *, hint: bool = False) -> None:
        """Never waits."""
        with self._lock:
            self._hint |= hint
            self._closing = False
            if len(self._held) < MOST_HELD:
                for key in entries:
                    if key not in self._held:
                        self._held[key] = self._unsent[key] = entries[key]
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="jobkeel-relay", daemon=True)
                thread.start()
                self._thread = thread
        if not self._wake.is_set():
            self._wake.set()

    def close(self) -> None:
        """Give what is held a moment to leave, then end the thread. A new offer starts another."""
        with self._lock:
            thread, self._closing = self._thread, True
        self._wake.set()
        if thread is not None and not self.failing:
            thread.join(LAST_CALL)

    def _run(self) -> None:
        self._used = monotonic()
        while not self._ends():
            self._wake.clear()
            try:
                if self._unsent or self._hint:
                    self._send_round()
                self._collect_confirms()
                self._delete_confirmed()
            except BrokerError as error:
                self._recover(error)
            except BaseException:
                log.exception("The relay to the broker failed")
                self._drop_all()
            self._wake.wait(self._pause())

    def _pause(self) -> float:
        """How long to wait for an offer. A confirm does not end the wait."""
        if self._unsent or self._hint:
            return 0.0
        if self._closing:
            return ROUND if self._held else 0.0
        return DELETE_INTERVAL if self._held else IDLE_AFTER

    def _ends(self) -> bool:
        with self._lock:
            is_over = self._closing or monotonic() - self._used >= IDLE_AFTER
            if not is_over or self._held or self._hint:
                return False
            publisher, self._publisher, self._thread = self._publisher, None, None
        if publisher is not None:
            publisher.close()
        return True

    def _send_round(self) -> None:
        """Send first and pause afterward, so that a lone entry waits for nothing."""
        self._used = monotonic()
        if self._publisher is None:
            self._has_worked = False
            self._publisher = Publisher(self._broker)
        with self._lock:
            entries, self._unsent = self._unsent, {}
            hint, self._hint = self._hint, False
        if entries:
            self._publisher.publish(self._messages(entries), list(entries))
        if hint:
            self._publisher.hint()
        time.sleep(STREAMING_ROUND if len(entries) > STREAM else ROUND)

    def _messages(self, entries: dict[str, Entry]) -> list[Message]:
        broker, messages = self._broker, []
        ready: dict[str, list[str]] = defaultdict(list)
        for entry in entries.values():
            if isinstance(entry, Ticket):
                ready[entry.queue] += entry.ids
            elif isinstance(entry, Failure):
                body = json.encode({"id": entry.id, "name": entry.name, "queue": entry.queue})
                messages.append(Message(broker.dead_letters, body, {"reason": "failed"}))
            else:
                headers = {"reason": "malformed", "source": entry.source}
                messages.append(Message(broker.dead_letters, entry.body, headers))
        for ticket in pending.tickets(ready):
            body = json.encode(TicketBody(ticket.ids))
            messages.append(Message(broker.tickets(ticket.queue), body))
        return messages

    def _collect_confirms(self) -> None:
        if self._publisher is None:
            return
        if confirmed := self._publisher.confirmed():
            self._confirmed += confirmed
            self._has_worked, self.failing = True, False
        elif not self._held:  # it sent only hints, and the broker has not objected
            self._has_worked = True

    def _delete_confirmed(self) -> None:
        if self._confirmed and (self._closing or monotonic() - self._deleted >= DELETE_INTERVAL):
            keys, self._confirmed = self._confirmed, []
            with suppress(StoreError):
                self._connection.transact(lambda unit: unit.delete_cells(keys), patience=0.5)
            self._deleted = monotonic()
            with self._lock:
                for key in keys:
                    self._held.pop(key, None)

    def _recover(self, error: BrokerError) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher is not None:
            publisher.close()
        if publisher is not None and self._has_worked:
            # A restart, or a queue that was deleted: a new connection mends both.
            with self._lock:
                unconfirmed = self._held.keys() - self._confirmed
                self._unsent = {key: self._held[key] for key in sorted(unconfirmed, reverse=True)}
                self._hint = True  # one may have been lost
            return
        if not self.failing:
            log.warning("%s Jobs are still stored, and workers find them by polling.", error)
        self.failing = True
        self._drop_all()

    def _drop_all(self) -> None:
        with self._lock:
            self._held, self._unsent, self._hint = {}, {}, False
        self._confirmed = []
        if not self._closing:
            time.sleep(RECONNECT_PAUSE)
