"""Sending signals. They take the path of an enqueue, so they too can join a transaction."""

from collections.abc import Callable
from functools import partial

from msgspec import DecodeError, Raw, json

from jobkeel.client.producer import Producer
from jobkeel.engine.connection import Connection
from jobkeel.engine.transaction import Run
from jobkeel.errors import InvalidArguments
from jobkeel.handles.known import Sent
from jobkeel.model import checks, loose_values
from jobkeel.model.encryption import keyed_digests, seal
from jobkeel.model.ids import digest, new_id
from jobkeel.model.plans import Signal, Submission
from jobkeel.model.records import Record
from jobkeel.policy import signals
from jobkeel.policy.submission import replay


def _checked(given: Raw, what: str) -> Raw:
    """JSON as it was given, with its numbers exact, but without the spaces between its parts."""
    try:
        json.decode(given)
        return Raw(json.format(bytes(given), indent=-1))
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArguments(
            f'{what} needs JSON as its value, such as true, 7 or "text" in double quotes ({error})'
        ) from None


class Signals:
    def __init__(
        self, producer: Producer, connections: Callable[[], list[Connection]], max_size: int
    ) -> None:
        self._producer, self._connections, self._max_size = producer, connections, max_size

    def send(self, sent: Sent, tx: object, run: Run | None = None) -> None:
        name = checks.name(sent.name, "A signal's name")
        connection, job = self._find(sent)
        is_secret = job.encrypted if job else sent.is_secret
        what = f"The signal {name!r}"
        value = _checked(sent.value, what) if isinstance(sent.value, Raw) else sent.value
        data = loose_values.encode(value, what, self._max_size, secret=is_secret)
        signal = Signal(sent.job, name, seal(data) if is_secret else Raw(data), is_secret)
        # Without a key of the sender's, a fresh one keeps a second try from sending it twice.
        key = digest(sent.job, name, checks.name(sent.key or new_id(), "A signal's key", 255))
        # A fresh key never comes with another value, so it needs no digest of this one.
        fingerprint = digest(data.decode() if sent.key else "")
        fingerprint = " ".join(keyed_digests(fingerprint)) if is_secret else fingerprint
        submission = Submission([], key=f"signal:{key}", fingerprint=fingerprint, signal=signal)
        if sent.key and connection.transact(partial(replay, submission=submission)) is not None:
            return
        if job or not (sent.connection and self._producer.has_transaction(tx)):
            signals.check(sent.job, job)  # or else the same transaction may have enqueued it
        if self._producer.store(connection, submission, tx, run)[1] and connection.inline:
            connection.inline.drain()

    async def asend(self, sent: Sent, tx: object) -> None:
        await self._producer.in_sync_code(partial(self.send, sent), tx)

    def _find(self, sent: Sent) -> tuple[Connection, Record | None]:
        connections = [sent.connection] if sent.connection else self._connections()
        for connection in connections if checks.is_name(sent.job) else ():
            for job in connection.read(lambda store: store.jobs([sent.job])):
                return connection, job
        return connections[0], None
