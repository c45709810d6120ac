"""A job's way in and its way out. Every ending, whatever its cause, passes through `finish`."""

from collections.abc import Iterable

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.model.lanes import SCHEDULED, ready_lane, step_lane
from jobkeel.model.records import ErrorRecord, Place, Record, State
from jobkeel.policy import gates, groups, keys
from jobkeel.policy.ledger import Ledger

NO_ARGUMENTS = Raw(b"{}")
_FAILED = State.FAILED  # before Python 3.12, looking up a member is slow


def preload(ledger: Ledger, jobs: Iterable[Record]) -> None:
    """Read in one round trip the cells that these jobs' changes will need."""
    wanted: list[str] = []
    for job in jobs:
        if job.key is not None:
            wanted.extend(job.key.cells)
        if job.limits:
            wanted.extend(limit.gate for limit in job.limits)
        if job.places:
            wanted.extend(place.group for place in job.places)
    ledger.load_cells(wanted)


def admit(ledger: Ledger, job: Record) -> None:
    """Take the job as far toward ready as its chain, its due time and its limits allow."""
    if job.places and not job.runs:
        if held := groups.barrier(ledger, job.places):
            _hold_back(ledger, job, *held)
            return
        groups.take_input(ledger, job)
    if job.delay:
        job.due, job.delay = ledger.now + job.delay, 0.0
    elif job.due < ledger.now:
        job.due = ledger.now
    # A caller's transaction must not lock a gate that workers need, so a worker admits it.
    if job.due > ledger.now or (ledger.joined and job.limits):
        schedule(ledger, job)
    else:
        make_ready(ledger, job)


def _hold_back(ledger: Ledger, job: Record, place: Place, chain: groups.Chain) -> None:
    if chain.stopped:
        abandon(ledger, job, place.group)
    else:
        job.state = State.WAITING
        ledger.place(job, step_lane(place.group, place.step), 0)


def abandon(ledger: Ledger, job: Record, chain: str) -> None:
    """Skip a later step of a chain that has stopped. It is revived if the chain resumes."""
    job.abandoned_by = chain
    reason = ErrorRecord("ChainStopped", "an earlier step failed or was cancelled")
    finish(ledger, job, State.SKIPPED, reason)


def schedule(ledger: Ledger, job: Record) -> None:
    """Leave the job for a worker's upkeep to admit, once it is due."""
    job.state, ledger.hints = State.SCHEDULED, True
    ledger.place(job, SCHEDULED, job.due)


def make_ready(ledger: Ledger, job: Record) -> None:
    if not job.limits or gates.pass_gates(ledger, job):
        job.state, ledger.hints = State.READY, True
        job.lane = ready_lane(job)
        job.rank = -job.priority


def finish(ledger: Ledger, job: Record, state: State, error: ErrorRecord | None = None) -> None:
    if job.limits:
        gates.leave(ledger, job)
    if job.key is not None:
        keys.free(ledger, job)
    job.state, job.error, job.finished = state, error, ledger.now
    job.lane, job.rank, job.worker, job.cancelling = "", 0, None, False
    if job.places:
        groups.count(ledger, job, pending=-1, ended=+1)
    if state is _FAILED:
        for hook in ledger.hooks_for(job):
            if isinstance(hook, str):
                hook = Record("", hook, NO_ARGUMENTS, queue=job.queue)
            # A hook sees the job's arguments, so its own errors may quote them.
            hook = replace(hook, encrypted=hook.encrypted or job.encrypted)
            take_key_and_admit(ledger, follow_up(ledger, hook, job))
    elif job.abandoned_by is None:
        job.expires = ledger.now + job.keep


def skip_duplicate(ledger: Ledger, job: Record, holder: str) -> None:
    finish(ledger, job, State.SKIPPED, ErrorRecord("Duplicate", f"job {holder} has the same key"))


def take_key_and_admit(ledger: Ledger, job: Record) -> None:
    """Admit a job that stays on record even if it is a duplicate."""
    if held := keys.holder(ledger, job):
        skip_duplicate(ledger, job, held.job)
    else:
        keys.take(ledger, job)
        admit(ledger, job)


def follow_up(ledger: Ledger, template: Record, failure: Record | None) -> Record:
    """Add a hook or a callback. It carries a copy of the failed job, which may be deleted."""
    draft = replace(template)
    draft.id = ledger.new_id()
    job = ledger.add(draft)
    if failure is not None:
        job.failure = replace(failure)
        job.correlation_id = job.correlation_id or failure.correlation_id
        job.trace = job.trace or failure.trace
    return job


def join_workflow(ledger: Ledger, job: Record, places: tuple[Place, ...]) -> None:
    job.places = places
    groups.count(ledger, job, pending=+1, ended=0)
    admit_to_workflow(ledger, job, places)


def admit_to_workflow(ledger: Ledger, job: Record, entered: tuple[Place, ...]) -> None:
    """Admit a job, unless it has just entered a batch that is cancelled."""
    if groups.is_cancelled(ledger, entered):
        finish(ledger, job, State.CANCELLED)
    else:
        take_key_and_admit(ledger, job)


def cancel(ledger: Ledger, stored: Record) -> None:
    """End a job that is not running. A running one keeps its slots until it has stopped."""
    if stored.state is not State.RUNNING:
        finish(ledger, ledger.edit(stored), State.CANCELLED)
    elif not stored.cancelling:
        ledger.edit(stored).cancelling = True
        ledger.hints = True


def reopen(ledger: Ledger, stored: Record) -> Record:
    """Make a finished job unfinished again, with whole budgets and its history."""
    job = ledger.edit(stored)
    groups.count(ledger, job, pending=+1, ended=-1)
    job.state = State.WAITING
    job.finished = job.expires = job.error = job.abandoned_by = job.retrying_since = None
    job.progress = job.progress_message = job.retry_until = None
    job.failures = job.releases = job.crashes = job.suspicion = 0
    return job
