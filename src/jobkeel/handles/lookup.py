"""Finding one job or batch. Only the given connections are searched, as ids may repeat."""

from functools import partial

from jobkeel.engine.connection import Connection
from jobkeel.errors import BatchNotFound, JobNotFound
from jobkeel.handles.info import BatchInfo
from jobkeel.handles.selection import Action
from jobkeel.model import checks
from jobkeel.policy import groups, operations
from jobkeel.policy.unit_of_work import UnitOfWork, cell_value


def act_on_job(connection: Connection, job_id: str, action: Action) -> None:
    def decide(unit: UnitOfWork) -> None:
        if (record := unit.job(job_id)) is None:
            raise JobNotFound(f"Job {job_id!r} has just been deleted.")
        action(unit, record)

    connection.transact(decide)


def find_batch(connections: list[Connection], batch_id: str) -> tuple[Connection, BatchInfo]:
    key = groups.BATCH + str(batch_id)
    for connection in connections if checks.is_name(batch_id) else ():
        for cell in connection.read(lambda store: store.cells([key])):
            return connection, BatchInfo.of(key, cell_value(cell, groups.Batch), connection.name)
    raise BatchNotFound(f"There is no batch {batch_id!r}. It may have been pruned.")


def cancel_batch(connections: list[Connection], batch_id: str) -> None:
    connection = find_batch(connections, batch_id)[0]
    cancel_some = partial(operations.cancel_batch, batch_id=batch_id)
    while connection.transact(cancel_some, patience=60).sweep is not None:
        pass
