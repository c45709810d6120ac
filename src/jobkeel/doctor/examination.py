"""Running every check on an App."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from jobkeel.app.application import App
from jobkeel.app.operations import live_workers
from jobkeel.backup.restoring import refuse_if_restoring
from jobkeel.connection import Connection
from jobkeel.doctor import servers
from jobkeel.doctor.findings import Finding, Level
from jobkeel.encryption import seal_text
from jobkeel.errors import JobkeelError, SchemaError
from jobkeel.model.changes import Query
from jobkeel.model.lanes import SCHEDULED, ReadyLane, parse_ready_lane, ready_lane
from jobkeel.model.records import UNFINISHED, State
from jobkeel.policy import operations
from jobkeel.policy.consequences import CHUNK
from jobkeel.policy.leases import WorkerRecord

LONGEST_LAG = 60.0


def examine(app: App, long_transaction: float) -> list[Finding]:
    findings: list[Finding] = []
    for name in app.targets:
        for finding in _guarded("store", partial(_connection, app, name, long_transaction)):
            finding.connection = name
            findings.append(finding)
    findings += _guarded("outbox", partial(_outboxes, app))
    for job in app.registry:
        findings += _guarded("definition", partial(_silent, job.signature.check))
    if app.broker:
        findings += _guarded("broker", partial(_broker, app))
    if any(job.encrypted for job in app.registry):
        findings += _guarded("encryption", _keys)
    return findings


def _guarded(
    name: str, check: Callable[[], Iterable[Finding]], level: Level = "trouble"
) -> Iterator[Finding]:
    """A check's error is its finding, and the other checks go on."""
    try:
        yield from check()
    except JobkeelError as error:
        yield Finding("migration" if isinstance(error, SchemaError) else name, level, str(error))


def _silent(check: Callable[[], None]) -> list[Finding]:
    """A check that has nothing to say unless it raises."""
    check()
    return []


def _connection(app: App, name: str, long_transaction: float) -> Iterator[Finding]:
    connection = app.connection(name)
    if connection.inline:
        yield Finding("store", "warning", "sync:// runs jobs in the caller, and stores nothing.")
        return
    yield from servers.file_system(connection.store)
    connection.store.now()  # it refuses a store that is unmigrated, or set up to lose jobs
    yield Finding("store", "ok", f"{connection.store.description} answers.")
    yield Finding("migration", "ok", "None is pending.")
    server_checks = partial(servers.examine, connection.store, long_transaction)
    yield from _guarded("server", server_checks, "warning")
    yield from _guarded("restore", partial(_silent, partial(refuse_if_restoring, connection)))
    workers = live_workers(connection)
    yield from _queues(connection, workers)
    yield from list(_unknown_jobs(app, connection, workers)) or [
        Finding("jobs", "ok", "None was found with an unknown name or argument.")
    ]


def _serving(workers: list[WorkerRecord], queue: str) -> list[WorkerRecord]:
    return [worker for worker in workers if worker.serves(queue)]


def _queues(connection: Connection, workers: list[WorkerRecord]) -> Iterator[Finding]:
    counts, control = connection.store.counts(), operations.control(connection.ledger())
    is_served = True
    for queue in sorted({queue for queue, _ in counts}):
        unfinished = sum(counts.get((queue, state), 0) for state in UNFINISHED)
        has = f"Queue {queue!r} has {unfinished:,} unfinished job(s)"
        if unfinished and not _serving(workers, queue):
            is_served = False
            cure = "Start one for it with: jobkeel work"
            yield Finding("workers", "trouble", f"{has} and no worker. {cure}")
        if unfinished and control.is_paused(queue):
            yield Finding("pause", "warning", f"{has} and is paused. To go on: jobkeel resume")
    if is_served and workers:
        yield Finding("workers", "ok", f"{len(workers)} live; every queue with jobs has one.")
    elif is_served:
        yield Finding("workers", "warning", "None is running, and no job is waiting for one.")
    if failed := sum(count for (_, state), count in counts.items() if state is State.FAILED):
        yield Finding("failures", "warning", f"{failed:,} failed job(s). See: jobkeel failed")


def _kinds_of_work(connection: Connection) -> list[ReadyLane]:
    """All that is ready, with a sample of what is to come."""
    store = connection.store
    coming = store.lane(SCHEDULED, CHUNK) + store.search(
        Query(states=(State.WAITING,), limit=CHUNK)
    )
    lanes = {head.lane for head in store.heads(1)} | set(map(ready_lane, coming))
    return list(dict.fromkeys(parse_ready_lane(lane)._replace(care="") for lane in sorted(lanes)))


def _unknown_jobs(
    app: App, connection: Connection, workers: list[WorkerRecord]
) -> Iterator[Finding]:
    for lane in _kinds_of_work(connection):
        job, serving = app.registry.get(lane.name), _serving(workers, lane.queue)
        what = f"{lane.name!r} in queue {lane.queue!r}"
        if not (any(lane.name in worker.names for worker in serving) if serving else job):
            cure = (
                "This code does, so run: jobkeel restart"
                if job
                else "Deploy the code that has it, add the name to a job's aliases, or cancel them."
            )
            yield Finding("jobs", "trouble", f"No worker knows the job {what}. {cure}")
        elif job and not app.registry.able_to_run(lane):
            extra = ", ".join(sorted(lane.parameters - job.signature.parameters.keys()))
            cure = "Deploy code that takes it, or cancel them."
            message = f"Jobs of {what} have an argument that this code does not take: {extra}."
            yield Finding("jobs", "trouble", f"{message} {cure}")


def _outboxes(app: App) -> Iterator[Finding]:
    for outbox in app.outboxes(to_migrate=True):
        what = f"The outbox in {outbox.description}"
        if not outbox.exists():
            if outbox.dialect != "sqlite":  # there, the first enqueue makes it
                yield Finding("migration", "trouble", f"{what} has no table. Run: jobkeel migrate")
        elif (lag := outbox.lag()) > LONGEST_LAG:
            message = f"{what} has held a job for {lag:,.0f} s. Start a worker that reaches it."
            yield Finding("outbox", "trouble", message)
        else:
            yield Finding("outbox", "ok", f"{what} keeps up.")


def _broker(app: App) -> Iterator[Finding]:
    from jobkeel.broker import relay

    relay.check(app)
    yield Finding("broker", "ok", "It answers.")


def _keys() -> Iterator[Finding]:
    seal_text("")
    yield Finding("encryption", "ok", "JOBKEEL_KEYS holds usable keys.")
