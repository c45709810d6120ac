"""A job's way in and its way out. Every ending, whatever its cause, passes through `finish`."""

from collections.abc import Iterable

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.model import failures
from jobkeel.model.lanes import SCHEDULED, ready_lane, step_lane
from jobkeel.model.records import ErrorRecord, Place, Record, State
from jobkeel.policy import gates, groups, keys, turns
from jobkeel.policy.unit_of_work import UnitOfWork

# The `arrived` of a job that had passed its gates in format 1. It sorts before any real time.
FIRST = 0.5
NO_ARGUMENTS = Raw(b"{}")
_FAILED = State.FAILED  # before Python 3.12, looking up a member is slow


def preload(unit: UnitOfWork, jobs: Iterable[Record]) -> None:
    """Read in one round trip the cells that these jobs' changes will need."""
    wanted: list[str] = []
    for job in jobs:
        if job.key is not None:
            wanted.extend(job.key.cells)
        if job.places:
            wanted.extend(place.group for place in job.places)
    if unit.writer:
        batches = {key for key in wanted if key.startswith(groups.BATCH)}
        wanted += [groups.own_counts_key(unit, key) for key in batches]
    unit.load_cells(wanted)


def admit(unit: UnitOfWork, job: Record) -> None:
    """Take the job as far toward ready as its chain and its due time allow."""
    if job.places and not job.runs:
        if held := groups.barrier(unit, job.places):
            _hold_back(unit, job, *held)
            return
        groups.take_input(unit, job)
    if job.delay:
        job.due, job.delay = unit.now + job.delay, 0
    elif job.due < unit.now:
        job.due = unit.now
    if job.due > unit.now:
        schedule(unit, job)
    else:
        make_ready(unit, job)


def _hold_back(unit: UnitOfWork, job: Record, place: Place, chain: groups.Chain) -> None:
    if chain.stopped:
        abandon(unit, job, place.group)
    else:
        job.state = State.WAITING
        unit.place(job, step_lane(place.group, place.step), 0)


def abandon(unit: UnitOfWork, job: Record, chain: str) -> None:
    """Skip a later step of a chain that has stopped. It is revived if the chain resumes."""
    job.abandoned_by = chain
    reason = ErrorRecord("ChainStopped", "an earlier step failed or was cancelled")
    finish(unit, job, State.SKIPPED, reason)


def schedule(unit: UnitOfWork, job: Record) -> None:
    """Leave the job for a worker's upkeep to admit, once it is due."""
    job.state, unit.hints = State.SCHEDULED, True
    unit.place(job, SCHEDULED, job.due)


def make_ready(unit: UnitOfWork, job: Record) -> None:
    """Put the job in its ready lane, and note its order of arrival if it has limits.

    The limits themselves are checked later, once a worker has claimed it.
    """
    if job.limits:
        job.arrived = job.arrived or (FIRST if job.permits else unit.arrivals.next(unit.now))
        turns.take(unit, job)
    job.state, unit.hints = State.READY, True
    job.lane = ready_lane(job)
    job.rank = -job.priority


def leave_limits(unit: UnitOfWork, job: Record) -> None:
    """Give up the job's place in the order at its limits.

    This frees no permits. The worker that ran the job holds them, and frees them itself.
    """
    job.permits = ()
    if not job.arrived:
        return
    turns.give_up(unit, job)
    if job.state is not State.RUNNING or job.cancelling:
        for limit in job.limits:  # others may be waiting behind it
            gates.recheck_soon(unit, limit)
    job.arrived = 0.0


def finish(unit: UnitOfWork, job: Record, state: State, error: ErrorRecord | None = None) -> None:
    if job.arrived:
        leave_limits(unit, job)
    if job.key is not None:
        keys.free(unit, job)
    job.state, job.error, job.finished = state, error, unit.now
    job.lane, job.rank, job.worker, job.cancelling = "", 0, None, False
    if job.places:
        groups.count(unit, job, pending=-1, ended=+1)
    if job.parent or job.journal:
        unit.relatives.append(job.id)
        job.journal = job.journal and replace(job.journal, wait=None, child_broke=False)
    if state is _FAILED:
        job.failure_group = failures.group_of(job)
        for hook in unit.hooks_for(job):
            if isinstance(hook, str):
                hook = Record("", hook, NO_ARGUMENTS, queue=job.queue)
            # A hook sees the job's arguments, so its own errors may quote them.
            hook = replace(hook, encrypted=hook.encrypted or job.encrypted, context=job.context)
            take_key_and_admit(unit, follow_up(unit, hook, job))
    elif job.abandoned_by is None:
        job.expires = unit.now + job.keep


def skip_duplicate(unit: UnitOfWork, job: Record, holder: str) -> None:
    finish(unit, job, State.SKIPPED, ErrorRecord("Duplicate", f"job {holder} has the same key"))


def take_key_and_admit(unit: UnitOfWork, job: Record) -> None:
    """Admit the job. If it is a duplicate, store it as skipped rather than dropping it."""
    if held := keys.holder(unit, job):
        skip_duplicate(unit, job, held.job)
    else:
        keys.take(unit, job)
        admit(unit, job)


def follow_up(unit: UnitOfWork, template: Record, failure: Record | None) -> Record:
    """Add a hook or a callback. It carries a copy of the failed job, which may be deleted."""
    draft = replace(template)
    draft.id = unit.new_id()
    job = unit.add(draft)
    if failure is not None:
        job.failure = unit.whole(failure)
        job.correlation_id = job.correlation_id or failure.correlation_id
        job.trace = job.trace or failure.trace
    return job


def join_workflow(unit: UnitOfWork, job: Record, places: tuple[Place, ...]) -> None:
    job.places = places
    groups.count(unit, job, pending=+1, ended=0)
    admit_to_workflow(unit, job, places)


def admit_to_workflow(unit: UnitOfWork, job: Record, entered: tuple[Place, ...]) -> None:
    """Admit a job, unless it has just entered a batch that is cancelled."""
    if groups.is_cancelled(unit, entered):
        finish(unit, job, State.CANCELLED)
    else:
        take_key_and_admit(unit, job)


def cancel(unit: UnitOfWork, stored: Record) -> None:
    """End a job that is not running. A running one keeps its slots until it has stopped."""
    if stored.state is not State.RUNNING:
        finish(unit, unit.edit(stored), State.CANCELLED)
    elif not stored.cancelling:
        unit.edit(stored).cancelling = True
        unit.hints = True


def reopen(unit: UnitOfWork, stored: Record) -> Record:
    """Make a finished job unfinished again. Its tries start afresh, and its history stays."""
    job = unit.edit(stored)
    groups.count(unit, job, pending=+1, ended=-1)
    job.state, job.failure_group = State.WAITING, ""
    job.finished = job.expires = job.error = job.abandoned_by = job.retrying_since = None
    job.progress = job.progress_message = job.retry_until = job.expiry = None
    job.permits = ()
    if job.journal:
        unit.relatives.append(job.id)
        job.journal = replace(job.journal, retried=unit.now)
    job.failures = job.releases = job.crashes = job.lost_runs = 0
    return job
