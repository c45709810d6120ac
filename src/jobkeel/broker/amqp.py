"""The broker's queues, and the two kinds of connection to it. Only this module imports pika."""

import codecs
import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pika

from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.model.ids import digest
from jobkeel.stores.url_errors import redact, scrub

TIMEOUT = 5.0
CONFIRM_TIMEOUT = 15.0
HEARTBEAT = 10
PREFETCH = 200
HINTS = "amq.direct"  # every broker has it, and nobody can delete it
MOST_MESSAGES = 100_000
UNUSED_FOR = 24 * 3600 * 1000  # milliseconds
DEAD_LETTER_QUEUE = {"x-max-length": MOST_MESSAGES}
# With no dead-letter exchange: a ticket that overflows is no loss, and must not look like one.
TICKET_QUEUE = {"x-max-length": MOST_MESSAGES, "x-expires": UNUSED_FOR}

# Looking up a host would import this in the sender's thread. After a fork at that moment, the
# copy would wait for ever in every look-up of its own.
codecs.lookup("idna")


class BrokerError(JobkeelError):
    """The broker did not answer, or refused."""


class Message(NamedTuple):
    queue: str
    body: bytes
    headers: dict[str, Any] | None = None


class Delivery(NamedTuple):
    tag: int
    queue: str
    body: bytes


class Broker:
    """An address, and the names that one connection of an App uses there."""

    def __init__(self, url: str, namespace: str) -> None:
        self.description = redact(url)
        self.namespace = namespace
        self.dead_letters = self._name("dead")
        self.hints = self._name("hints")
        self._url = url
        self._parameters = _parameters(url)
        # pika logs every connection, and a traceback for every failed attempt.
        if (logger := logging.getLogger("pika")).level == logging.NOTSET:
            logger.setLevel(logging.CRITICAL)

    def _name(self, ending: str) -> str:
        name = f"{self.namespace}.{ending}"
        return name if len(name.encode()) <= 255 else f"{name[:50]}.{digest(name)}"

    def tickets(self, job_queue: str) -> str:
        return self._name(f"jobs.{job_queue}")

    def inbox(self, token: str) -> str:
        return self._name(f"worker.{token}")

    def connect(self) -> pika.Connection:
        with self.translating():
            return pika.Connection(self._parameters, timeout=2 * TIMEOUT)

    def declare(self, channel: Any, name: str) -> None:
        arguments = DEAD_LETTER_QUEUE if name == self.dead_letters else TICKET_QUEUE
        channel.queue_declare(name, durable=True, arguments=arguments, timeout=TIMEOUT)

    def error(self, cause: str) -> BrokerError:
        cause = scrub(cause, self._url)
        return BrokerError(f"The broker {self.description} is not usable: {cause}.")

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except BrokerError:
            raise
        except Exception as error:  # pika's have no common base, and some are plain exceptions
            raise self.error(repr(error)) from None


def _parameters(url: str) -> pika.URLParameters:
    cure = "Write it as amqp://user:password@host:5672/vhost, with special characters escaped"
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("amqp", "amqps") or not parts.hostname:
            raise ValueError("it needs amqp:// or amqps:// and a host")
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError("it has an @ after the host")
        parameters = pika.URLParameters(url)
    except (ValueError, TypeError, AttributeError, SyntaxError, OSError) as error:
        reason = scrub(str(error), url)
        raise ConfigurationError(f"{redact(url)!r} is not a broker URL: {reason}. {cure}") from None
    if parts.path.startswith("//"):  # as in Celery, the name is "/" or starts with it
        parameters.virtual_host = unquote(parts.path[1:])
    if parameters.heartbeat is None:
        parameters.heartbeat = HEARTBEAT
    return parameters


class Session:
    """One connection with one channel. After any trouble it is closed, never repaired."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._trouble: str | None = None
        self._connection = broker.connect()
        try:
            with broker.translating():
                self._channel = self._connection.channel(timeout=TIMEOUT)
                self._prepare()
        except BrokerError:
            self.close()
            raise

    def _prepare(self) -> None:
        raise NotImplementedError

    def _check(self) -> None:
        if self._trouble or self._channel.is_closed:
            raise self._broker.error(self._trouble or "the connection was closed")

    def close(self) -> None:
        self._connection.abort(timeout=1.0)


@dataclass
class _Shipment:
    receipts: list[str]
    unconfirmed: int
    sent: float


class Publisher(Session):
    """Publishes without waiting, and tells later which shipments the broker has taken."""

    def _prepare(self) -> None:
        self._lock = threading.Lock()
        self._declared: set[str] = set()
        self._last_tag = 0
        self._in_flight: dict[int, _Shipment] = {}
        self._confirmed: list[str] = []
        self._channel.add_on_return_callback(self._on_return)
        self._channel.confirm_delivery(self._on_confirm, timeout=TIMEOUT)

    def publish(self, messages: list[Message], receipts: list[str]) -> None:
        shipment = _Shipment(receipts, len(messages), monotonic())
        with self._broker.translating():
            for name in {message.queue for message in messages} - self._declared:
                self._broker.declare(self._channel, name)
                self._declared.add(name)
            for message in messages:
                self._last_tag += 1
                with self._lock:
                    self._in_flight[self._last_tag] = shipment
                properties = pika.BasicProperties(delivery_mode=2, headers=message.headers)
                self._channel.basic_publish("", message.queue, message.body, properties, True)

    def hint(self) -> None:
        """Ask every worker that is connected to look at the store."""
        self._last_tag += 1
        with self._broker.translating():
            self._channel.basic_publish(HINTS, self._broker.hints, b"")

    def confirmed(self) -> list[str]:
        """The receipts of the shipments that were confirmed whole since the last call."""
        with self._lock:
            receipts, self._confirmed = self._confirmed, []
            oldest = next(iter(self._in_flight.values()), None)
        if oldest is not None and monotonic() - oldest.sent > CONFIRM_TIMEOUT:
            self._trouble = "it confirms nothing, and may be short of memory or disk"
        if not receipts:
            self._check()
        return receipts

    def _on_return(self, channel: object, method: Any, properties: object, body: bytes) -> None:
        # A returned message is confirmed too, just after this.
        self._trouble = f"the queue {method.routing_key} is gone"

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        if isinstance(method, pika.spec.Basic.Nack):
            self._trouble = "it refused a message"
        if self._trouble:
            return
        with self._lock:
            last = method.delivery_tag
            for tag in [t for t in self._in_flight if t <= last] if method.multiple else [last]:
                if shipment := self._in_flight.pop(tag, None):
                    shipment.unconfirmed -= 1
                    if not shipment.unconfirmed:
                        self._confirmed += shipment.receipts


class Subscriber(Session):
    """Receives tickets, which workers share, and hints, which each worker gets."""

    def __init__(self, broker: Broker, token: str, on_delivery: Callable[[], None]) -> None:
        """`on_delivery` is called in pika's thread, before `receive` can return that delivery."""
        self.inbox = broker.inbox(token)
        self._on_delivery = on_delivery
        self._deliveries: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._consumers: dict[str, str] = {}
        super().__init__(broker)

    def _prepare(self) -> None:
        channel = self._channel
        channel.add_on_cancel_callback(self._on_cancel)
        channel.basic_qos(prefetch_count=PREFETCH, timeout=TIMEOUT)
        self._broker.declare(channel, self._broker.dead_letters)
        arguments = {"x-max-length": 1}
        channel.queue_declare(self.inbox, exclusive=True, arguments=arguments, timeout=TIMEOUT)
        channel.queue_bind(self.inbox, HINTS, self._broker.hints, timeout=TIMEOUT)
        self._consume(self.inbox)

    def _on_cancel(self, frame: object) -> None:
        self._trouble = "one of its queues was deleted"

    def _consume(self, name: str) -> str:
        def deliver(channel: object, method: Any, properties: object, body: bytes) -> None:
            self._on_delivery()
            self._deliveries.put(Delivery(method.delivery_tag, name, body))

        return self._channel.basic_consume(name, deliver, timeout=TIMEOUT)

    def follow(self, job_queues: Iterable[str]) -> None:
        """Take the tickets of these queues, and of no others."""
        names = set(map(self._broker.tickets, job_queues))
        with self._broker.translating():
            for name in names - self._consumers.keys():
                self._broker.declare(self._channel, name)
                self._consumers[name] = self._consume(name)
            for name in self._consumers.keys() - names:
                self._channel.basic_cancel(self._consumers.pop(name), timeout=TIMEOUT)

    def receive(self, timeout: float) -> list[Delivery]:
        self._check()
        try:
            first = self._deliveries.get(timeout=timeout)
        except queue.Empty:
            return []
        return [first, *(self._deliveries.get() for _ in range(self._deliveries.qsize()))]

    def acknowledge(self, last: Delivery) -> None:
        """Acknowledge this delivery and all before it."""
        with self._broker.translating():
            self._channel.basic_ack(last.tag, multiple=True)
