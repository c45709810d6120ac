"""Suspending a job, and waking it."""

from jobkeel.model import entries
from jobkeel.model.changes import KeyRange
from jobkeel.model.lanes import SCHEDULED, SUSPENDED
from jobkeel.model.records import Record, State, Wait
from jobkeel.policy import journals, lifecycle
from jobkeel.policy.unit_of_work import UnitOfWork


def suspend(unit: UnitOfWork, job: Record, wait: Wait) -> None:
    """Make the job wait, or wake it at once if what it waits for came during the run.

    A signal or a child's failure that comes after this look changes the job's token, so the commit
    conflicts and looks again.
    """
    journal = journals.of(job)
    lifecycle.leave_limits(unit, job)
    journals.change(unit, job, wait=wait, child_broke=False)
    job.retrying_since = job.retry_until = None  # `retry_for` does not count a wait
    queues = [KeyRange(entries.signals_prefix(journal.id, name)) for name in wait.signals]
    # Look at the queues rather than at `unreceived`. That count can be too low, as a signal from a
    # transaction may be received before it is counted.
    has_signal = journal.last_signal != 0 and any(unit.stale_scan(queues, 1))
    is_over = wait.until is not None and wait.until <= unit.now
    if has_signal or is_over or (wait.children and journal.child_broke):
        wake(unit, job)
        return
    job.state = State.WAITING
    if wait.until is None:
        unit.place(job, SUSPENDED, 0)
    else:
        job.due, unit.hints = wait.until, True
        unit.place(job, SCHEDULED, wait.until)
    if wait.children:
        unit.watching.append(job.id)


def wake(unit: UnitOfWork, stored: Record) -> None:
    job = journals.change(unit, stored, wait=None)
    job.due = unit.now
    lifecycle.make_ready(unit, job)


def wait_of(job: Record) -> Wait | None:
    return job.journal.wait if job.journal and job.state is State.WAITING else None
