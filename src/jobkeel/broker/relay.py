"""Joins a connection to the broker. Importing this needs no pika."""

import atexit
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from jobkeel.app.application import App
from jobkeel.broker import pending
from jobkeel.engine.connection import DEFAULT, Connection
from jobkeel.engine.extension import Extension, WorkerServices
from jobkeel.errors import ConfigurationError, JobkeelError, needing_extra
from jobkeel.model.records import State
from jobkeel.policy.cell_kinds import CellKind
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores import urls
from jobkeel.stores.sql.store import SqlStore

if TYPE_CHECKING:
    from jobkeel.broker.amqp import Broker
    from jobkeel.broker.sender import Sender


def attach(app: App, connection: Connection) -> None:
    if not isinstance(connection.store, SqlStore):
        if any(map(_is_sql, app.targets.values())):
            return  # the broker is for those; this store has hints of its own
        raise ConfigurationError(
            f"A broker needs an SQL store for its outbox, and {connection.store.description} is "
            "not one. Use SQLite, PostgreSQL or MySQL, or leave out the broker."
        )
    relay = Relay(broker_of(app, _first_name(app, connection)), connection)
    connection.extensions.append(relay)
    atexit.register(relay.close)


def _first_name(app: App, connection: Connection) -> str:
    """All names of one store share its queues at the broker, as a worker serves only one name."""
    for name, target in app.targets.items():
        if name == connection.name:
            break
        if _kind(target) == _kind(app.targets.get(connection.name)):  # to load no other driver
            with suppress(JobkeelError):
                if app.connection(name).address == connection.address:
                    return name
    return connection.name


def _kind(target: object) -> str | None:
    if isinstance(target, str):
        return urls.kind_of(target)
    return "sqlite" if target is None else None


def broker_of(app: App, connection_name: str = DEFAULT) -> "Broker":
    with needing_extra("A RabbitMQ broker", "rabbitmq"):
        from jobkeel.broker.amqp import Broker

    is_default = connection_name == DEFAULT
    return Broker(str(app.broker), app.prefix if is_default else f"{app.prefix}:{connection_name}")


def check(app: App) -> None:
    """Raise a `JobkeelError` that says why, if the App's broker cannot be reached."""
    broker_of(app).connect().abort(timeout=1.0)


def lag(connection: Connection) -> float:
    """The age in seconds of the oldest entry that the broker has not confirmed; 0 for none."""
    cells = connection.store.scan_cells(pending.PREFIX, 1)
    return max(0.0, connection.clock.now() - pending.written_at(cells[0])) if cells else 0.0


def _is_sql(target: object) -> bool:
    if isinstance(target, str):
        return urls.kind_of(target) in ("sqlite", "postgres", "mysql")
    return target is None or isinstance(target, SqlStore)


class Relay(Extension):
    cell_kinds = (CellKind(pending.PREFIX, pending.Stored, in_backup=False),)
    carries_hints = True
    before_commit = staticmethod(pending.record)

    def __init__(self, broker: "Broker", connection: Connection) -> None:
        self.broker = broker
        self.connection = connection
        self._sender = self._new_sender()

    def _new_sender(self) -> "Sender":
        from jobkeel.broker.sender import Sender

        return Sender(self.broker, self.connection)

    @property
    def sender(self) -> "Sender":
        # Not a fork hook: a server that forks in C, such as uWSGI, may run none.
        if self._sender.pid != os.getpid():
            self._sender = self._new_sender()
        return self._sender

    def after_commit(self, unit: UnitOfWork) -> None:
        entries = pending.added(unit)
        # What no ticket stands for, such as a delay, a cancel or a resume, goes to every worker.
        hint = unit.hints and (
            not entries or any(job.state is State.SCHEDULED for job in unit.after.values())
        )
        if entries or hint:
            self.sender.offer(entries, hint=hint)

    def serve(self, worker: WorkerServices) -> None:
        from jobkeel.broker.consumer import Consumer, Sweeper

        worker.start("consumer", Consumer(worker, self.broker, self.sender).step)
        worker.start("sweeper", Sweeper(worker, self.sender).step)

    def lag(self) -> float:
        return lag(self.connection)

    def close(self) -> None:
        self.sender.close()
