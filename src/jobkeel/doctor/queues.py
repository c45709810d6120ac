"""The checks that every unfinished job has a worker that will run it."""

from collections.abc import Iterator

from jobkeel.app.application import App
from jobkeel.client.backlog import longest_waits, ready_lanes, worker_counter
from jobkeel.client.operations import live_workers
from jobkeel.doctor.findings import Finding, abridged
from jobkeel.engine.connection import Connection
from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.lanes import SCHEDULED, ReadyLane, parse_ready_lane, ready_lane
from jobkeel.model.records import UNFINISHED, State
from jobkeel.policy import operations
from jobkeel.policy.workers import WorkerRecord
from jobkeel.spawn.lock import START_ALLOWANCE
from jobkeel.wording import command

CRON_ALLOWANCE = 120.0  # time for spawn mode's cron line to run twice
Counts = dict[tuple[str, State], int]


def examine(app: App, connection: Connection) -> Iterator[Finding]:
    counts, workers = connection.store.counts(), live_workers(connection)
    control = operations.control(connection.unit_of_work())
    unfinished = _unfinished(counts)
    has = {name: f"Queue {name!r} has {n:,} unfinished job(s)" for name, n in unfinished.items()}
    serving = worker_counter(workers)
    unserved = [queue for queue in unfinished if not serving(queue)]
    cure = f"Start one for it with: {command('work')}"
    if app.spawn:
        overdue = _overdue(connection, counts)
        unserved = [each for each in unserved if each in overdue and not control.is_paused(each)]
        cure = "Spawn mode should have started one. Check its worker.log, and the cron line."
    yield from abridged(
        Finding("workers", "trouble", f"{has[queue]} and no worker. {cure}") for queue in unserved
    )
    if not unserved:
        yield _no_worker_missing(app, workers)
    yield from abridged(
        Finding("pause", "warning", f"{has[queue]} and is paused. To go on: {command('resume')}")
        for queue in filter(control.is_paused, unfinished)
    )
    if failed := sum(count for (_, state), count in counts.items() if state is State.FAILED):
        yield Finding("failures", "warning", f"{failed:,} failed job(s). See: {command('failed')}")
    yield from list(abridged(_unknown_jobs(app, connection, workers))) or [
        Finding("jobs", "ok", "None was found with an unknown name or argument.")
    ]


def _unfinished(counts: Counts) -> dict[str, int]:
    totals = {
        queue: sum(counts.get((queue, state), 0) for state in UNFINISHED)
        for queue, _ in sorted(counts)
    }
    return {queue: total for queue, total in totals.items() if total}


def _overdue(connection: Connection, counts: Counts) -> set[str]:
    """The queues that a spawned worker should be serving by now."""
    missed = connection.clock.now() - CRON_ALLOWANCE
    return {
        *(queue for (queue, state), count in counts.items() if count and state is State.RUNNING),
        *(queue for queue, wait in longest_waits(connection).items() if wait > START_ALLOWANCE),
        *(job.queue for job in connection.store.lane(SCHEDULED, CHUNK) if job.due < missed),
    }


def _no_worker_missing(app: App, workers: list[WorkerRecord]) -> Finding:
    if app.spawn:
        return Finding("workers", "ok", f"{len(workers)} live; spawn mode starts one when needed.")
    if workers:
        return Finding("workers", "ok", f"{len(workers)} live; every queue with jobs has one.")
    return Finding("workers", "warning", "None is running, and no job is waiting for one.")


def _kinds_of_work(connection: Connection) -> list[ReadyLane]:
    """The lanes of all ready jobs, and of a sample of the scheduled and waiting ones."""
    store = connection.store
    coming = store.lane(SCHEDULED, CHUNK) + store.search(
        Query(states=(State.WAITING,), limit=CHUNK)
    )
    lanes = set(map(ready_lane, coming)).union(*ready_lanes(connection))
    return list(
        dict.fromkeys(parse_ready_lane(lane)._replace(isolation="") for lane in sorted(lanes))
    )


def _unknown_jobs(
    app: App, connection: Connection, workers: list[WorkerRecord]
) -> Iterator[Finding]:
    # Most workers run the same code on the same queues, so each such kind is asked once.
    kinds = {(frozenset(worker.queues), frozenset(worker.names)) for worker in workers}
    for lane in _kinds_of_work(connection):
        job = app.registry.get(lane.name)
        serving = [names for queues, names in kinds if not queues or lane.queue in queues]
        what = f"{lane.name!r} in queue {lane.queue!r}"
        if not (any(lane.name in names for names in serving) if serving else job):
            cure = (
                f"This code does, so run: {command('restart')}"
                if job
                else "Deploy the code that has it, add the name to a job's aliases, or cancel them."
            )
            yield Finding("jobs", "trouble", f"No worker knows the job {what}. {cure}")
        elif job and not app.registry.able_to_run(lane):
            extra = ", ".join(sorted(name for name in lane.parameters if not job.accepts([name])))
            cure = "Deploy code that takes it, or cancel them."
            message = f"Jobs of {what} have an argument that this code does not take: {extra}."
            yield Finding("jobs", "trouble", f"{message} {cure}")
