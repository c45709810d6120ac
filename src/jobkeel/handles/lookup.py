"""Finding one job or batch. Only the given connections are searched, as ids may repeat."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from jobkeel.engine.connection import Connection
from jobkeel.errors import BatchNotFound, JobNotFound
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.known import KnownJobs
from jobkeel.model import checks
from jobkeel.model.records import Record, State
from jobkeel.policy import gates, groups, operations, turns
from jobkeel.policy.unit_of_work import UnitOfWork

T = TypeVar("T")


def act_on_job(connection: Connection, job_id: str, action: Callable[[UnitOfWork, Record], T]) -> T:
    def decide(unit: UnitOfWork) -> T:
        if (record := unit.job(job_id)) is None:
            raise JobNotFound(f"Job {job_id!r} has just been deleted.")
        return action(unit, record)

    return connection.transact(decide)


def find_job(connection: Connection, registry: KnownJobs, job_id: str) -> JobInfo | None:
    for record in connection.whole(connection.read(lambda store: store.jobs([job_id]))):
        info = JobInfo(record, registry, connection.name)
        if record.turns and record.state is State.READY:
            fronts = turns.Fronts(unit := connection.unit_of_work(), [record])
            for limit in reversed(record.limits):
                is_behind = fronts.ahead_of(record, limit.gate, partial(_in_queue, record.queue))
                if is_behind and gates.look(unit, limit).count <= 1:  # an operator may raise it
                    info.wait_at(limit)
        return info
    return None


def _in_queue(queue: str, turn: turns.Turn) -> bool:
    return turn.queue == queue


def read_batch(connection: Connection, key: str) -> groups.Batch | None:
    return connection.read(lambda _: connection.transact(partial(groups.current_batch, key=key)))


def find_batch(connections: list[Connection], batch_id: str) -> tuple[Connection, BatchInfo]:
    key = groups.BATCH + str(batch_id)
    for connection in connections if checks.is_name(batch_id) else ():
        if batch := read_batch(connection, key):
            return connection, BatchInfo.of(key, batch, connection.name)
    raise BatchNotFound(f"There is no batch {batch_id!r}. It may have been pruned.")


def cancel_batch(connections: list[Connection], batch_id: str) -> None:
    connection = find_batch(connections, batch_id)[0]
    cancel_some = partial(operations.cancel_batch, batch_id=batch_id)
    while connection.transact(cancel_some, patience=60).sweep is not None:
        pass
