"""A summary of each queue: its jobs, and how long they have waited for a worker."""

from collections.abc import Iterable

from msgspec import Struct

from jobkeel.client.operations import Operations
from jobkeel.engine.connection import Connection
from jobkeel.model.records import State

MOST_PRIORITIES = 200  # of one job name; each costs a read
Counts = dict[str, dict[State, int]]


class QueueSummary(Struct):
    name: str
    counts: dict[State, int]
    wait: float | None  # None if no job is ready
    paused: bool
    workers: int


def longest_waits(connection: Connection) -> dict[str, float]:
    """For each queue, the longest that the first job of some name and priority has been ready."""
    waits: dict[str, float] = {}
    lanes = [head.lane for head in connection.read(lambda store: store.ready_heads())]
    for job in connection.store.rank_heads(lanes, MOST_PRIORITIES):
        waits[job.queue] = max(waits.get(job.queue, 0.0), connection.clock.now() - job.due)
    return waits


def queue_summaries(
    app: Operations,
    connection: str | None = None,
    names: Iterable[str] = (),
    counts: Counts | None = None,
) -> list[QueueSummary]:
    """The named queues, or else those that have jobs or are paused."""
    counts = app.queues(connection) if counts is None else counts
    control, workers = app.paused(connection), app.workers(connection)
    waits = [longest_waits(each) for each in app.connections(connection)]
    return [
        QueueSummary(
            name,
            counts.get(name) or dict.fromkeys(State, 0),
            max((each[name] for each in waits if name in each), default=None),
            control.is_paused(name),
            sum(worker.serves(name) for worker in workers),
        )
        for name in dict.fromkeys(names) or sorted(counts.keys() | control.paused)
    ]
