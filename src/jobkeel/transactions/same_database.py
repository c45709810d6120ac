"""Storing jobs on a caller's connection to the store's own database."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from jobkeel.engine.connection import Connection
from jobkeel.errors import Conflict
from jobkeel.model.plans import Receipt, Submission, drafts
from jobkeel.policy import submission as submitting
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores.sql.database import Session
from jobkeel.stores.sql.store import SqlStore
from jobkeel.transactions.joined_store import JoinedStore

PATIENCE = 4.0  # for an open transaction that holds the same key


def submit(
    connection: Connection, store: SqlStore, session: Session, submission: Submission
) -> tuple[list[Receipt], UnitOfWork]:
    """Store it in the caller's transaction, locking no row that a worker may need."""
    joined = JoinedStore(store, session)
    try:
        return _submit(connection, joined, submission)
    finally:
        joined.leave()


def _submit(
    connection: Connection, joined: JoinedStore, submission: Submission
) -> tuple[list[Receipt], UnitOfWork]:
    keys = [draft.key for draft in drafts(submission.plans) if draft.key]
    joined.view.may_conflict = bool(keys or submission.key or not submission.fresh)
    deadline = time.monotonic() + PATIENCE
    while not any(key.mode == "debounce" for key in keys) and time.monotonic() < deadline:
        try:
            unit = _unit_of_work(connection, joined)
            receipts = submitting.submit(unit, submission)
            connection.finish(unit)
            changes = unit.changes()
            if changes.old_cells or changes.replaced or changes.deleted:
                break
            # A check would lock the key of a job that is found to be there, until the caller
            # commits. The enqueue counts as a duplicate at the moment of the read.
            changes.read_jobs, changes.read_cells = {}, {}
            if changes:
                joined.commit(changes)
            return receipts, unit
        except Conflict:
            time.sleep(0.02)
    unit, joined.view.may_conflict = _unit_of_work(connection, joined), False
    submitting.defer(unit, replace(submission, fresh=False, keep_duplicates=True))
    connection.finish(unit)
    joined.commit(unit.changes())
    return [Receipt(plan.id, None) for plan in submission.plans], unit


def _unit_of_work(connection: Connection, joined: JoinedStore) -> UnitOfWork:
    unit = connection.unit_of_work(reader=joined)
    unit.joined = True
    return unit


def announce_committed(connection: Connection, units: Sequence[UnitOfWork]) -> list[bool]:
    """Announce those that the store shows."""
    marks = [next(iter(unit.after), None) or unit.changed_cells[0] for unit in units]
    stored = {job.id for job in connection.read(lambda store: store.jobs(marks))}
    if cells := [mark for mark, unit in zip(marks, units, strict=True) if not unit.after]:
        stored.update(cell.key for cell in connection.read(lambda store: store.cells(cells)))
    for mark, unit in zip(marks, units, strict=True):
        if mark in stored:
            connection.committed(unit)
    return [mark in stored for mark in marks]
