"""Workers' leases, and the rescue of the jobs of a worker whose lease ran out."""

from jobkeel.model.changes import NO_LIMIT, Query
from jobkeel.model.lanes import ALONE_IN_WORKER
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record, State
from jobkeel.policy import lifecycle, runs, shares
from jobkeel.policy.retry import CRASH_BUDGET, Retry
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord

WORKER_LOST = "WorkerLost"
# Seconds from a rescue to the next search for that worker's jobs, which finds late claims.
SECOND_LOOK = 10.0
# Seconds between checks that a worker which holds permits is still alive.
SHARES_LOOK = 30.0


def renew(unit: UnitOfWork, worker: WorkerRecord, lease: float) -> float:
    worker.renewed, worker.expires = unit.now, unit.now + lease
    unit.save_cell(WORKER + worker.id, worker)
    return worker.expires


def end(unit: UnitOfWork, worker_id: str) -> None:
    unit.load_cells([WORKER + worker_id, shares.SHARES + worker_id])
    unit.delete_cell(WORKER + worker_id)
    shares.free_all(unit, worker_id)


def held_by(unit: UnitOfWork, worker_id: str) -> list[Record]:
    # The search may miss a claim that is under way. `rescue` and `disown` both run again later, and
    # find it then.
    return unit.stale_search(Query(states=(State.RUNNING,), worker=worker_id, limit=NO_LIMIT))


def disown(unit: UnitOfWork, worker_id: str, known: set[tuple[str, int]]) -> None:
    """Put back the jobs that the store lists as this worker's, but that are not in `known`.

    That happens when the reply to a claim is lost. The worker never started them, so they spend
    nothing.
    """
    for job in held_by(unit, worker_id):
        if (job.id, job.claim) not in known:
            runs.conclude(unit, job, Outcome(Ending.RETURNED), Retry())


def rescue(unit: UnitOfWork, worker_id: str, by: float | None = None) -> list[Record]:
    """Put back the jobs of a worker whose lease had run out `by` then, or by now.

    A renewal that comes first makes this conflict.
    """
    key = WORKER + worker_id
    worker = unit.cell(key, WorkerRecord)
    if worker is None or worker.expires > (by or unit.now):
        return []
    held = held_by(unit, worker_id)
    lifecycle.preload(unit, held)
    for job in held:
        runs.conclude(unit, job, _loss(job, len(held), worker_id), Retry())
    shares.free_all(unit, worker_id)
    if worker.lost and not held:
        unit.delete_cell(key)
    else:
        # A claim that began just before the expiry may not be visible yet.
        worker.lost, worker.expires = True, unit.now + SECOND_LOOK
        unit.save_cell(key, worker)
    return [unit.after[job.id] for job in held]


def on_shares_timers(unit: UnitOfWork, keys: list[str]) -> None:
    """Free the permits of workers that are gone, where no rescue will do it.

    A worker may have taken them after it was rescued, or they may have come with a restored backup.
    """
    workers = {key: key.removeprefix(shares.SHARES) for key in keys}
    unit.load_cells(WORKER + worker_id for worker_id in workers.values())
    for key, worker_id in workers.items():
        # A worker that renews just now finds its permits gone at its next visit, as after a rescue.
        worker = unit.stale_cell(WORKER + worker_id, WorkerRecord)
        if worker is None or worker.lost:
            shares.free_all(unit, worker_id)
        else:
            unit.save_cell(key, unit.cell(key, shares.Held), unit.now + SHARES_LOOK)


def _loss(job: Record, held: int, worker_id: str) -> Outcome:
    """The outcome for one job of a dead worker, which held `held` jobs in all.

    CRASHED blames the job for the death, and counts toward CRASH_BUDGET. LOST blames nobody. A
    job's first loss is never blamed on it, as most are deploys and dead hosts. A later one is, if
    the worker held no other job.
    """
    error = ErrorRecord(WORKER_LOST, f"worker {worker_id} stopped renewing its lease")
    # A job that has been lost ALONE_IN_WORKER times is a prime suspect. A worker holds only one of
    # those at a time, so it is the likely cause even if other jobs ran beside it. But a guess must
    # not fail a job, so this never gives it its last crash: see `needs_whole_worker`.
    is_likely = job.lost_runs >= ALONE_IN_WORKER and job.crashes < CRASH_BUDGET - 1
    is_culprit = is_likely or (job.lost_runs > 0 and held == 1)
    return Outcome(Ending.CRASHED if is_culprit else Ending.LOST, error=error, lost_runs=1)


def needs_whole_worker(prime_suspect: Record) -> bool:
    """Whether the job must run with no other job in its worker.

    That is so if its last run ended with a dead worker, and one more crash would fail it. If the
    worker then dies, no other job can have been the cause.
    """
    error = prime_suspect.attempts[-1].error if prime_suspect.attempts else None
    is_last_chance = prime_suspect.crashes >= CRASH_BUDGET - 1
    return is_last_chance and error is not None and error.type == WORKER_LOST
