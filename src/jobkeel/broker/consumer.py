"""A worker's two threads toward the broker: one takes tickets, the other sends old entries."""

import math
from contextlib import suppress
from functools import partial
from time import monotonic

from msgspec import DecodeError, json

from jobkeel.broker import pending
from jobkeel.broker.amqp import Broker, BrokerError, Delivery, Subscriber
from jobkeel.broker.sender import RECONNECT_PAUSE, Sender, TicketBody
from jobkeel.engine.extension import WorkerServices
from jobkeel.errors import StoreError
from jobkeel.model.cells import cell_value
from jobkeel.model.ids import new_id
from jobkeel.model.lanes import lanes_of_queue, parse_ready_lane
from jobkeel.policy.unit_of_work import UnitOfWork

TIME_TO_CLAIM = 0.01  # before asking whether the claim left jobs behind. New tickets do not wait
DISCOVERY_INTERVAL = 1.0
DISCOVERY_PAGE = 1000  # lanes
MOST_QUEUES_CHECKED = 4  # for one set of tickets; with more, a hint is cheaper than the reads
FORGET_QUEUE_AFTER = 600.0
MOST_MALFORMED_BYTES = 64 * 1024
SWEEP_AFTER = 2.0  # a younger entry is most likely in the hands of the process that wrote it
SWEEP_INTERVAL = 1.0
SWEEP_PAGE = 500


class Consumer:
    """A ticket sets off the ordinary claim, and is acknowledged without waiting for the job."""

    def __init__(self, services: WorkerServices, broker: Broker, sender: Sender) -> None:
        self._services = services
        self._broker = broker
        self._sender = sender
        # Until when it takes each queue's tickets
        self._followed = dict.fromkeys(services.queues or ["default"], math.inf)
        self._job_queues: dict[str, str] = {}  # by the name of their queue at the broker
        self._looked, self._after = -math.inf, ""
        self._unsettled: list[Delivery] = []

    def step(self) -> None:
        services, began = self._services, monotonic()
        try:
            subscriber = Subscriber(self._broker, new_id(), on_delivery=services.hint)
            try:
                self._serve(subscriber)
            finally:
                subscriber.close()
        except BrokerError as error:
            services.warn("broker", f"{error} Polling the store, and trying again.")
            services.closing.wait(began + RECONNECT_PAUSE - monotonic())

    def _serve(self, subscriber: Subscriber) -> None:
        services = self._services
        self._unsettled = []
        self._follow(subscriber)
        services.hint()  # for whatever the broker lost meanwhile
        while not services.closing.is_set():
            if deliveries := subscriber.receive(0.1):
                self._unsettled += deliveries
                services.closing.wait(TIME_TO_CLAIM)
            # While the store is out, tickets stay unacknowledged.
            with suppress(StoreError):
                self._settle(subscriber)

    def _settle(self, subscriber: Subscriber) -> None:
        tickets = [each for each in self._unsettled if each.queue != subscriber.inbox]
        if tickets and self._may_have_work({ticket.queue for ticket in tickets}):
            # This worker is full, stopping or does not know the job, so the others must hear.
            self._sender.offer({}, hint=True)
        if monotonic() - self._looked >= DISCOVERY_INTERVAL:
            self._looked = monotonic()
            if not self._services.queues:
                self._discover_queues()
            self._follow(subscriber)
        if malformed := [ticket for ticket in tickets if not _is_ticket(ticket.body)]:
            self._services.connection.transact(partial(_set_aside, deliveries=malformed))
            where = f"from {malformed[0].queue} to {self._broker.dead_letters}"
            self._services.warn("malformed", f"Moved a malformed message {where}.")
        if self._unsettled:
            subscriber.acknowledge(self._unsettled[-1])
            self._unsettled = []

    def _follow(self, subscriber: Subscriber) -> None:
        self._job_queues = {self._broker.tickets(queue): queue for queue in self._followed}
        subscriber.follow(self._followed)

    def _may_have_work(self, at_broker: set[str]) -> bool:
        if len(at_broker) > MOST_QUEUES_CHECKED or not at_broker <= self._job_queues.keys():
            return True
        store = self._services.connection.store
        prefixes = [lanes_of_queue(self._job_queues[name]) for name in at_broker]
        return any(store.ready_heads(prefix, limit=1) for prefix in prefixes)

    def _discover_queues(self) -> None:
        """AMQP cannot list queues, so a worker for all of them goes round the store's lanes."""
        heads = self._services.connection.store.ready_heads(after=self._after, limit=DISCOVERY_PAGE)
        self._after = heads[-1].lane if len(heads) == DISCOVERY_PAGE else ""
        queues, now = {parse_ready_lane(head.lane).queue for head in heads}, monotonic()
        seen = dict.fromkeys(queues - {"default"}, now + FORGET_QUEUE_AFTER)
        self._followed = {q: until for q, until in self._followed.items() if until > now} | seen


def _is_ticket(body: bytes) -> bool:
    try:
        json.decode(body, type=TicketBody)
    except (DecodeError, UnicodeError, RecursionError):
        return False
    return True


def _set_aside(unit: UnitOfWork, deliveries: list[Delivery]) -> None:
    for delivery in deliveries:
        pending.add(unit, pending.Malformed(delivery.queue, delivery.body[:MOST_MALFORMED_BYTES]))


class Sweeper:
    """Relays the entries of processes that ended too soon or could not reach the broker."""

    def __init__(self, services: WorkerServices, sender: Sender) -> None:
        self._services = services
        self._sender = sender
        self._cursor: str | None = None

    def step(self) -> None:
        services = self._services
        cells = services.connection.store.scan_cells(pending.PREFIX, SWEEP_PAGE, self._cursor)
        cutoff = services.connection.clock.now() - SWEEP_AFTER
        old = [cell for cell in cells if pending.written_at(cell) <= cutoff]
        self._cursor = old[-1].key if len(old) == SWEEP_PAGE else None
        if entries := {cell.key: cell_value(cell, pending.Stored).entry for cell in old}:
            self._sender.offer(entries)
            if self._sender.failing:
                services.connection.transact(partial(pending.remove_outdated, entries=entries))
        services.closing.wait(0.05 if self._cursor else SWEEP_INTERVAL)
