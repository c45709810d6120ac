"""Workers' leases, and the rescue of the jobs of a worker whose lease ran out."""

from msgspec import Struct

from jobkeel.model.changes import NO_LIMIT, Query
from jobkeel.model.lanes import ALONE_IN_WORKER
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record, State
from jobkeel.policy import lifecycle, runs, shares
from jobkeel.policy.retry import CRASH_BUDGET, Retry
from jobkeel.policy.unit_of_work import UnitOfWork

WORKER = "worker:"
WORKER_LOST = "WorkerLost"
SECOND_LOOK = 10.0
SHARES_LOOK = 30.0


class WorkerRecord(Struct, kw_only=True):
    id: str
    host: str
    pid: int
    started: float
    renewed: float = 0.0
    expires: float = 0.0
    polled: float = 0.0  # when it last looked for work, or had no room for more
    queues: list[str] = []  # empty for all
    names: list[str] = []  # the jobs that it knows
    parameters: dict[str, list[str]] = {}  # of those that have a limit of 1
    processes: int = 0
    slots: int = 0
    unready: float = 0.0  # for how many seconds some kind of job has had no child to run it
    running: int = 0
    completed: int = 0
    conflicts: int = 0  # commits that it had to make again
    hot_cell: str | None = None  # what most of its recent conflicts were about, if they were many
    unwritten_for: float = 0.0  # the age of its oldest outcome that is not stored yet
    stopping: bool = False
    lost: bool = False  # its jobs have been rescued

    def serves(self, queue: str) -> bool:
        return not self.queues or queue in self.queues

    def can_run(self, queue: str, name: str, parameters: frozenset[str]) -> bool:
        """Fields inside arguments are not listed, so a job that names one counts as unknown."""
        known = self.parameters.get(name)
        is_known = name in self.names and (known is None or parameters.issubset(known))
        return is_known and self.serves(queue) and not (self.lost or self.stopping)


def renew(unit: UnitOfWork, worker: WorkerRecord, lease: float) -> float:
    worker.renewed, worker.expires = unit.now, unit.now + lease
    unit.save_cell(WORKER + worker.id, worker)
    return worker.expires


def end(unit: UnitOfWork, worker_id: str) -> None:
    unit.load_cells([WORKER + worker_id, shares.SHARES + worker_id])
    unit.delete_cell(WORKER + worker_id)
    shares.free_all(unit, worker_id)


def held_by(unit: UnitOfWork, worker_id: str) -> list[Record]:
    # A claim that this misses is found by a second look.
    return unit.stale_search(Query(states=(State.RUNNING,), worker=worker_id, limit=NO_LIMIT))


def disown(unit: UnitOfWork, worker_id: str, known: set[tuple[str, int]]) -> None:
    """Put back the worker's jobs whose (id, claim) it does not know, and so never started."""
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
    """Free the permits of workers that took them after their rescue, or that a backup brought."""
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
    error = ErrorRecord(WORKER_LOST, f"worker {worker_id} stopped renewing its lease")
    # A worker runs one prime suspect at a time. It takes the blame, but in company never fatally.
    is_likely = job.lost_runs >= ALONE_IN_WORKER and job.crashes < CRASH_BUDGET - 1
    is_culprit = is_likely or (job.lost_runs > 0 and held == 1)
    return Outcome(Ending.CRASHED if is_culprit else Ending.LOST, error=error, lost_runs=1)


def needs_whole_worker(prime_suspect: Record) -> bool:
    """Whether one more lost worker would fail the job, so that there must be no doubt of it."""
    error = prime_suspect.attempts[-1].error if prime_suspect.attempts else None
    is_last_chance = prime_suspect.crashes >= CRASH_BUDGET - 1
    return is_last_chance and error is not None and error.type == WORKER_LOST
