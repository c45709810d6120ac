"""A summary of each queue: its jobs, and how long they have waited for a worker."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from jobkeel.client.operations import Operations
from jobkeel.engine.connection import Connection, distinct
from jobkeel.model.lanes import READY_PREFIX, lanes_of_queue
from jobkeel.model.records import State
from jobkeel.policy.workers import WorkerRecord

MOST_PRIORITIES = 200  # of one job name; each costs a read
PAGE = 10_000  # lanes; few enough for one read to end well within the store's timeout
Counts = dict[str, dict[State, int]]


class QueueSummary(Struct):
    name: str
    counts: dict[State, int]
    wait: float | None  # None if no job is ready
    paused: bool
    workers: int


def ready_lanes(connection: Connection, prefix: str = READY_PREFIX) -> Iterator[list[str]]:
    """The lanes that have ready jobs, a page at a time."""

    def page_after(lane: str) -> list[str]:
        heads = connection.read(lambda store: store.ready_heads(prefix, lane, PAGE))
        return [head.lane for head in heads]

    page = page_after("")
    while page:
        yield page
        page = page_after(page[-1]) if len(page) == PAGE else []


def longest_waits(connection: Connection, queue: str | None = None) -> dict[str, float]:
    """For each queue, the longest that the first job of some name and priority has been ready."""
    waits: dict[str, float] = {}
    for lanes in ready_lanes(connection, READY_PREFIX if queue is None else lanes_of_queue(queue)):
        jobs, now = connection.store.rank_heads(lanes, MOST_PRIORITIES), connection.clock.now()
        for job in jobs:
            waits[job.queue] = max(waits.get(job.queue, 0.0), now - job.due)
    return waits


def waits_across(connections: Iterable[Connection], queue: str | None = None) -> dict[str, float]:
    waits: dict[str, float] = {}
    for connection in distinct(connections):
        for name, wait in longest_waits(connection, queue).items():
            waits[name] = max(waits.get(name, 0.0), wait)
    return waits


def worker_counter(workers: Sequence[WorkerRecord]) -> Callable[[str], int]:
    """A function that says how many of these workers serve a queue, without going through them."""
    for_all = sum(not worker.queues for worker in workers)
    by_queue = Counter(queue for worker in workers for queue in set(worker.queues))
    return lambda queue: for_all + by_queue.get(queue, 0)


def queue_summaries(
    app: Operations,
    connection: str | None = None,
    names: Iterable[str] = (),
    counts: Counts | None = None,
    waits: Mapping[str, float] | None = None,
) -> list[QueueSummary]:
    """The named queues, or else those that have jobs or are paused."""
    named = list(dict.fromkeys(names))
    counts = app.queues(connection) if counts is None else counts
    control, serving = app.paused(connection), worker_counter(app.workers(connection))
    if waits is None:
        # A name that has no jobs may be no valid name at all, so it is kept from the store.
        only = named[0] if len(named) == 1 and named[0] in counts else None
        waits = waits_across(app.connections(connection), only)
    return [
        QueueSummary(
            name,
            counts.get(name) or dict.fromkeys(State, 0),
            waits.get(name),
            control.is_paused(name),
            serving(name),
        )
        for name in named or sorted(counts.keys() | control.paused)
    ]
