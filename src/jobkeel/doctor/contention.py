"""The checks that workers do not get in each other's way, and store outcomes promptly."""

from collections import Counter
from collections.abc import Iterator

from jobkeel.app.application import App
from jobkeel.client.operations import live_workers
from jobkeel.doctor.findings import Finding, abridged
from jobkeel.engine.connection import Connection
from jobkeel.model.lanes import SEPARATOR
from jobkeel.policy import gates, groups, keys, rollups, schedules
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WorkerRecord
from jobkeel.wording import counted, duration

LONGEST_UNWRITTEN = 10.0
LIMIT_KINDS = {"concurrency": "concurrency limit", "rate": "rate", "breaker": "circuit breaker"}
FEWER_WORKERS = "Fewer workers with more slots each conflict less."


def examine(app: App, connection: Connection) -> Iterator[Finding]:
    workers, unit = live_workers(connection), connection.unit_of_work()
    hot = Counter(worker.hot_cell for worker in workers if worker.hot_cell)
    unit.load_cells(hot)
    yield from abridged(
        Finding(
            "contention",
            "warning",
            f"Writes of {counted(count, 'worker')} keep conflicting over "
            f"{_in_words(app, unit, key)}. {FEWER_WORKERS}",
        )
        for key, count in hot.most_common()
    )
    late = [worker for worker in workers if worker.unwritten_for > LONGEST_UNWRITTEN]
    yield from abridged(map(_unwritten, late))


def _unwritten(worker: WorkerRecord) -> Finding:
    message = (
        f"The worker on {worker.host} (pid {worker.pid}) has not stored the outcome of a job that "
        f"ended {duration(worker.unwritten_for)} ago. If it dies, the job runs again. See its log."
    )
    return Finding("outcomes", "trouble", message)


def _in_words(app: App, unit: UnitOfWork, key: str) -> str:
    """What a cell stands for, by the name that the user's code gave it."""
    if key.startswith(groups.COUNTS):
        key = key.removeprefix(groups.COUNTS).partition(SEPARATOR)[0]
    elif key.startswith(groups.STEPS):
        key = key.removeprefix(groups.STEPS).rpartition(":")[0]
    if key.startswith(gates.GATE):
        if (gate := unit.stale_cell(key, gates.Gate)) is None:
            return "a limit that is idle just now"
        kind, label = LIMIT_KINDS[gate.limit.kind], gate.limit.label
        return f"the {kind} {label!r}" if label else f"the {kind} of an encrypted job"
    if key.startswith(groups.BATCH):
        batch, batch_id = unit.stale_cell(key, groups.Batch), key.removeprefix(groups.BATCH)
        name = batch and batch.name
        return f"the batch {name!r} ({batch_id})" if name else f"the batch {batch_id}"
    if key.startswith(groups.CHAIN):
        return f"the chain {key.removeprefix(groups.CHAIN)}"
    if key.startswith(keys.KEY):
        holder = unit.stale_cell(key, keys.Holder)
        job = unit.job(holder.job) if holder else None
        return f"the unique or debounce key of {repr(job.name) if job else 'a job'}"
    if key.startswith(schedules.SCHEDULE):
        names = (each.name for each in app.schedules if schedules.cursor_key(each.identity) == key)
        return next((f"the schedule {name!r}" for name in names), "a schedule")
    if key.startswith(rollups.ROLLUP):
        return "the counts of runs behind the charts and metrics"
    return f"jobkeel's own record {key!r}"
