"""What the broker must be told, kept in cells that commit together with the jobs. No AMQP."""

import os
from collections import defaultdict

from msgspec import Struct

from jobkeel.model.changes import Cell
from jobkeel.model.records import State
from jobkeel.policy.unit_of_work import UnitOfWork

PREFIX = "relay:"
MOST_IDS = 500  # in one entry, and in one message
_LAST_MICROSECOND = 10**17


class Ticket(Struct, tag="ticket", array_like=True):
    """These jobs became ready."""

    queue: str
    ids: list[str]


class Failure(Struct, tag="failure", array_like=True):
    """This job ended as failed."""

    id: str
    name: str
    queue: str


class Malformed(Struct, tag="malformed", array_like=True):
    """A message that is no ticket came from this queue of the broker."""

    source: str
    body: bytes


Entry = Ticket | Failure | Malformed


class Stored(Struct, array_like=True):
    entry: Entry


def record(unit: UnitOfWork) -> None:
    """Add an entry for each job that this decision makes ready or fails for good."""
    ready: dict[str, list[str]] = defaultdict(list)
    wanted = (State.READY, State.FAILED)
    for job in [job for job in unit.after.values() if job.state in wanted]:
        before = unit.before.get(job.id)
        if before is not None and before.state is job.state:
            continue
        if job.state is State.READY:
            ready[job.queue].append(job.id)
        else:
            add(unit, Failure(job.id, job.name, job.queue))
    for ticket in tickets(ready):
        add(unit, ticket)


def tickets(ids_by_queue: dict[str, list[str]]) -> list[Ticket]:
    return [
        Ticket(queue, ids[start : start + MOST_IDS])
        for queue, ids in ids_by_queue.items()
        for start in range(0, len(ids), MOST_IDS)
    ]


def add(unit: UnitOfWork, entry: Entry) -> None:
    # Time runs backward in the key, since a scan gives the highest key first.
    key = f"{PREFIX}{_LAST_MICROSECOND - int(unit.now * 1e6):017d}:{os.urandom(6).hex()}"
    unit.expect_new_cell(key)
    unit.save_cell(key, Stored(entry))


def written_at(cell: Cell) -> float:
    return (_LAST_MICROSECOND - int(cell.key.split(":")[1])) / 1e6


def added(unit: UnitOfWork) -> dict[str, Entry]:
    keys = [key for key in unit.changed_cells if key.startswith(PREFIX)]
    return {key: stored.entry for key in keys if (stored := unit.cell(key, Stored))}


def remove_outdated(unit: UnitOfWork, entries: dict[str, Entry]) -> None:
    """Drop what is no longer true, so that entries never outnumber the jobs that they are about."""
    claims = {
        key: (entry.ids[-1], State.READY) if isinstance(entry, Ticket) else (entry.id, State.FAILED)
        for key, entry in entries.items()
        if not isinstance(entry, Malformed)
    }
    # A job that comes back into its state gets a new entry.
    jobs = unit.stale_jobs({id for id, _ in claims.values()})
    states = {job.id: job.state for job in jobs.values()}
    unit.delete_cells([key for key, (id, state) in claims.items() if states.get(id) is not state])
