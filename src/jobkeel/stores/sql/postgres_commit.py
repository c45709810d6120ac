"""A small commit on PostgreSQL in one round trip, as a list of steps for the function `commit`.

The steps come in the order of `Commit`'s statements, so the two ways lock rows in the same order.
A large commit is left to `Commit`, whose bulk statements cost less for each row.
"""

from msgspec import json

from jobkeel.model.changes import Changes
from jobkeel.model.records import Record
from jobkeel.stores.sql.database import MOST_BYTES, Row
from jobkeel.stores.sql.rows import Rows

MOST_ITEMS, LARGEST = 150, 4 * MOST_BYTES


def is_small(changes: Changes) -> bool:
    jobs = len(changes.added) + len(changes.replaced) + len(changes.deleted)
    cells = max(len(changes.old_cells), len(changes.new_cells))
    return jobs + cells + len(changes.read_jobs) + len(changes.read_cells) <= MOST_ITEMS


def _exact(number: float | None) -> str | None:
    """JSON has no infinity."""
    return None if number is None else repr(float(number))


def arguments(changes: Changes, rows: Rows) -> tuple[str, bytes]:
    """The steps as JSON, and the bodies and values end to end. A step gives its own one's size."""
    steps: list[Row] = [("delete cell", *pair) for pair in rows.old_cells]
    parts: list[bytes] = []

    def insert(step: str, data: bytes, *columns: object) -> None:
        steps.append((step, len(data), *columns))
        parts.append(data)

    for key, version, due, value in rows.new_cells:
        insert("insert cell", value, key, version, _exact(due))
    steps += [("delete cell", *pair) for pair in rows.absent_cells]
    steps += [("delete live", job.id, job.token) for job in rows.old_live]
    steps += [("delete done", job.id, job.token) for job in rows.old_done]
    for serial, *names, rank, token, worker, body in rows.live:
        insert("insert live", body, *names, _exact(rank), token, worker, serial)
    for job, (*names, rank, token, worker, body) in zip(changes.added, rows.added, strict=True):
        insert("add", body, *names, _exact(rank), token, worker)
        if not changes.fresh:
            steps.append(("check id", job.id))
        steps += _after_adding(job)
    for *names, finished, expires, token, body in rows.done:
        insert("insert done", body, *names, _exact(finished), _exact(expires), token)
    steps += [("delete label", *pair) for pair in rows.old_labels]
    steps += [("label stored", *row) for row in rows.new_labels]
    steps += [("tally", *row) for row in rows.tallies]
    steps += [("tally failures", *row) for row in rows.failure_tallies]
    steps += [("check cell", *read) for read in changes.read_cells.items() if read[1] is not None]
    steps += [("check job", *read) for read in changes.read_jobs.items()]
    return json.encode(steps).decode(), b"".join(parts)


def _after_adding(job: Record) -> list[Row]:
    """Steps that use the serial of the job that was added last."""
    steps: list[Row] = [("label", label, job.id) for label in job.labels]
    if job.finished is not None:
        steps.append(("finish", job.id, _exact(job.finished), _exact(job.expires)))
    return steps
