"""What happens to a claimed job: before it starts, while it runs, and when its run ends."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobkeel.model.lanes import LONGEST_PARAMETERS, parameter_names
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Attempt, Bulk, Ending, ErrorRecord, Previous, Record, State
from jobkeel.policy import children, groups, keys, lifecycle, submission, waits
from jobkeel.policy.retry import CRASH_BUDGET, Retry
from jobkeel.policy.unit_of_work import UnitOfWork

KEPT_ATTEMPTS = 100
UNKNOWN_CODE_DELAY = 5.0
# Every run meets these, and before Python 3.12, looking up a member is slow.
_RETURNED, _SUCCESS, _SUCCEEDED = Ending.RETURNED, Ending.SUCCEEDED, State.SUCCEEDED
_FAILURES = (Ending.FAILED, Ending.TIMED_OUT)


def is_same_run(claimed: Record, current: Record | None) -> bool:
    """Whether a job, read again, is still on the claim that a worker holds."""
    return (
        current is not None and current.worker == claimed.worker and current.claim == claimed.claim
    )


def still_claimed(unit: UnitOfWork, claimed: Sequence[Record]) -> dict[str, Record]:
    """Jobs that have not started, as they are now. A conflict may mean that one has changed.

    One that has been cancelled since its claim ends here, and is left out.
    """
    if not unit.conflicts:
        return {job.id: job for job in claimed}
    current = unit.stale_jobs(job.id for job in claimed)  # parking one checks it
    own = [current[job.id] for job in claimed if is_same_run(job, current.get(job.id))]
    return {job.id: job for job in own if not job.cancelling or recheck(unit, job)}


def recheck(unit: UnitOfWork, claimed: Record) -> bool:
    """Whether a claimed job may start. If not, it has been put back."""
    if claimed.cancelling:
        conclude(unit, claimed, Outcome(Ending.RETURNED), Retry())
        return False
    if claimed.retry_until is not None and unit.now > claimed.retry_until:
        job = unit.edit(claimed)
        late = ErrorRecord("RetryTimeOver", "released, but retry_for ended before its next run")
        lifecycle.finish(unit, job, State.FAILED, job.error or late)
        return False
    if claimed.expiry is not None and unit.now > claimed.expiry.deadline(claimed.created):
        _expire(unit, claimed)
        return False
    if claimed.key is not None and claimed.key.mode == "started":
        keys.free(unit, claimed)
    return True


def _expire(unit: UnitOfWork, claimed: Record) -> None:
    job = unit.edit(claimed)
    job.claim = 0
    _complete(unit, job, State.SKIPPED, ErrorRecord("Expired", "it had not begun when it expired"))


def record_progress(
    unit: UnitOfWork, claimed: Record, started: float, progress: tuple[float, str | None] | None
) -> None:
    """Record that a job is under way, and how far it is."""
    job = unit.edit(claimed)
    job.started = started
    if progress is not None:
        job.progress, job.progress_message = progress


def conclude(unit: UnitOfWork, claimed: Record, outcome: Outcome, retry: Retry) -> None:
    """Turn a run's outcome into the job's next state."""
    job = unit.edit(claimed)
    # Steps or members that it added would continue the work that was cancelled, so drop them.
    if job.cancelling and outcome.additions:
        outcome = replace(outcome, ending=Ending.CANCELLED)
    ending = outcome.ending
    if ending is not _RETURNED:
        _record_attempt(unit, job, outcome)
    job.worker = job.started = None
    job.claim = 0
    if ending is _SUCCESS:
        job.result = outcome.result
        if outcome.additions:
            submission.add_from_job(unit, job, outcome.additions)
        _complete(unit, job, _SUCCEEDED, None)
    elif job.cancelling or ending is Ending.CANCELLED:
        is_for_parent = job.parent is not None and job.error == children.PARENT_ENDED
        lifecycle.finish(unit, job, State.CANCELLED, job.error if is_for_parent else None)
    elif outcome.wait is not None:
        waits.suspend(unit, job, outcome.wait)
    elif ending is Ending.SKIPPED:
        _complete(unit, job, State.SKIPPED, outcome.error)
    elif ending in _FAILURES:
        _after_failure(unit, job, outcome, retry)
    elif ending is Ending.RELEASED:
        _after_release(unit, job, outcome.delay, retry)
    else:
        _after_mishap(unit, job, outcome)


def _record_attempt(unit: UnitOfWork, job: Record, outcome: Outcome) -> None:
    finished = outcome.finished or unit.now
    job.runs, job.expiry = job.runs + 1, None
    started = outcome.started or job.started
    attempt = Attempt(job.runs, outcome.ending, job.worker or "", started, finished, outcome.error)
    job.attempts = (*job.attempts[1 - KEPT_ATTEMPTS :], attempt) if job.attempts else (attempt,)
    if outcome.progress is not None:
        job.progress, job.progress_message = outcome.progress


def _complete(unit: UnitOfWork, job: Record, state: State, reason: ErrorRecord | None) -> None:
    lifecycle.finish(unit, job, state, reason)
    if job.places:
        has_result = state is _SUCCEEDED
        result = Previous(job.name, job.result, job.encrypted) if has_result else None
        groups.hand_on(unit, job.places, job.id, result)


def _after_failure(unit: UnitOfWork, job: Record, outcome: Outcome, retry: Retry) -> None:
    job.failures += 1
    job.error = outcome.error
    is_final = outcome.final or (outcome.ending is Ending.TIMED_OUT and retry.fail_on_timeout)
    if not is_final and retry.has_tries(job):
        delay = outcome.delay if outcome.has_delay else retry.backoff(job.failures)
        if _run_again(unit, job, delay, retry):
            return
    lifecycle.finish(unit, job, State.FAILED, outcome.error)


def _after_release(unit: UnitOfWork, job: Record, delay: float, retry: Retry) -> None:
    job.releases += 1
    if not retry.has_releases(job):
        reason = f"released {job.releases} times, and max_releases is {retry.max_releases}"
        lifecycle.finish(unit, job, State.FAILED, ErrorRecord("TooManyReleases", reason))
    elif not _run_again(unit, job, delay, retry):
        reason = "released, but retry_for ends before its next run"
        lifecycle.finish(unit, job, State.FAILED, ErrorRecord("RetryTimeOver", reason))


def _run_again(unit: UnitOfWork, job: Record, delay: float, retry: Retry) -> bool:
    job.retrying_since = job.retrying_since or job.attempts[-1].started or unit.now
    job.retry_until = retry.last_start(job.retrying_since)
    if job.retry_until is not None and unit.now + delay > job.retry_until:
        return False
    lifecycle.leave_limits(unit, job)
    job.delay, job.due = delay, min(job.due, unit.now)  # the clock may have stepped back
    job.progress = job.progress_message = None
    if not delay and job.attempts[-1].outcome is Ending.RELEASED:
        # Made ready at once, it would keep its place in line, and never let the next job run.
        lifecycle.schedule(unit, job)
    else:
        lifecycle.admit(unit, job)
    return True


def _after_mishap(unit: UnitOfWork, job: Record, outcome: Outcome) -> None:
    """The run ended through no failure of the job's code. It keeps its turn."""
    job.lost_runs += outcome.lost_runs
    if outcome.bulk_size:
        job.bulk = Bulk(outcome.bulk_size, job.bulk.group if job.bulk else job.id)
    if outcome.ending is Ending.CRASHED:
        job.crashes += 1
        if job.crashes >= CRASH_BUDGET:
            reason = f"crashed {job.crashes} times; last: {outcome.error and outcome.error.message}"
            lifecycle.finish(unit, job, State.FAILED, ErrorRecord("Crashed", reason))
            return
    job.progress = job.progress_message = None
    delay = outcome.delay
    if outcome.unknown_fields and not _name_unknown_fields(job, outcome.unknown_fields):
        delay = UNKNOWN_CODE_DELAY  # or this worker would claim it again at once
    if delay:
        lifecycle.leave_limits(unit, job)
        job.delay = delay
        lifecycle.admit(unit, job)
    else:
        lifecycle.make_ready(unit, job)


def _name_unknown_fields(job: Record, fields: tuple[str, ...]) -> bool:
    """Put the fields in the job's lane, which workers that lack them pass over.

    Return whether that changed the lane.
    """
    names = parameter_names(job.parameters)
    for field in fields:
        longer = ",".join(filter(None, [job.parameters, field]))
        fits = len(longer.encode()) <= LONGEST_PARAMETERS
        if fits and field not in names and field.isprintable() and "," not in field:
            job.parameters = longer
            return True
    return False
