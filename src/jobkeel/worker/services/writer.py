"""The thread that writes outcomes and progress to one connection, as many at once as there are."""

from collections.abc import Callable
from itertools import filterfalse

from jobkeel.errors import Conflict, SchemaError, StoreError, StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record
from jobkeel.policy import lifecycle, runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob

LARGEST_WRITE = 2000
PATIENCE = 0.5  # after this long in conflict over some jobs, the others get a turn
TEMPORARY = (StoreUnavailable, SchemaError, Conflict)  # errors that are no outcome's fault
Rule = Callable[[UnitOfWork, ClaimedJob], None]


class Writer:
    def __init__(self, services: Services, functions: FailureFunctions) -> None:
        self._services = services
        self._functions = functions

    def step(self) -> None:
        state, worker = self._services.state, self._services.worker
        if not state.finished and not state.progressed:
            state.to_write.wait(self._functions.next_look)
        state.to_write.clear()
        jobs, unrecorded = state.begin_write(LARGEST_WRITE)
        unwritten = set(jobs)
        try:
            jobs = self._functions.writable(jobs)
            unwritten = set(jobs)
            # Jobs that share nothing go first, so that a busy batch or key does not delay them.
            shared = [j for j in jobs if (r := j.record).places or r.limits or r.key]
            plain = list(filterfalse(set(shared).__contains__, jobs)) if shared else jobs
            for part in (plain, shared):
                self._write_outcomes(part, unwritten)
            if unrecorded:
                self._write_progress(unrecorded)
                unrecorded = []
        finally:
            self._functions.forget(jobs, unwritten)
            state.end_write(jobs, unwritten, unrecorded)
            if state.has_more:
                state.to_claim.set()
            if not state.held and (worker.stop_reason or worker.options.stop_when_empty):
                worker.wake_claimers()
                worker.wake()

    def _write_outcomes(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        if not jobs:
            return
        try:
            self._commit(jobs, self._conclude)
        except TEMPORARY:
            raise
        except Exception as error:
            self._report_if_unexpected(error)
            self._find_unwritable(jobs, unwritten)
        else:
            unwritten.difference_update(jobs)

    def _report_if_unexpected(self, error: Exception) -> None:
        if not isinstance(error, StoreError):
            self._services.report(error, "The worker's write failed.")

    def _find_unwritable(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        """Halve the batch to find the outcome that cannot be written, so it blocks no other."""
        if len(jobs) > 1:
            half = len(jobs) // 2
            with self._services.surviving("write"):
                self._write_outcomes(jobs[:half], unwritten)
            self._write_outcomes(jobs[half:], unwritten)
            return
        job, refused = jobs[0], jobs[0].outcome
        assert refused is not None
        # The outcome is to blame only if the store takes the job without it, and not with it.
        self._commit(jobs, _rewrite)
        try:
            self._commit(jobs, self._conclude)
        except TEMPORARY:
            raise
        except Exception as error:
            self._report_if_unexpected(error)
            self._fail_instead(job, refused, error)
        unwritten.discard(job)

    def _fail_instead(self, job: ClaimedJob, refused: Outcome, error: Exception) -> None:
        if isinstance(error, StoreError):
            kind, cause = "UnstorableOutcome", f"the store refused its outcome: {error}"
        else:
            kind = "WorkerError"
            cause = f"the worker met {type(error).__name__} as it wrote the outcome. See its log"
        reason = ErrorRecord(kind, cause[:500])
        job.outcome = Outcome(
            Ending.FAILED, refused.started, refused.finished, error=reason, final=True
        )
        try:
            self._commit([job], self._conclude)
        except Exception:
            job.outcome = refused
            raise

    def _write_progress(self, jobs: list[ClaimedJob]) -> None:
        written = self._commit(jobs, _record_progress)
        for job in jobs:
            if runs.is_same_run(job.record, record := written.get(job.record.id)) and record:
                job.record, job.outdated = record, False

    def _conclude(self, unit: UnitOfWork, job: ClaimedJob) -> None:
        assert job.outcome is not None
        runs.conclude(unit, job.record, job.outcome, self._functions.retry(job))

    def _commit(self, jobs: list[ClaimedJob], rule: Rule) -> dict[str, Record]:
        def decide(unit: UnitOfWork) -> dict[str, Record]:
            unit.hooks_for = self._functions.hooks_for(unit.hooks_for)
            return _apply(unit, jobs, rule)

        return self._services.connection.transact(decide, patience=PATIENCE)


def _apply(unit: UnitOfWork, jobs: list[ClaimedJob], rule: Rule) -> dict[str, Record]:
    """Apply a rule to the jobs that are still this worker's, and skip the others."""
    if outdated := [job for job in jobs if job.outdated]:
        # This read may be stale: a lost claim stays lost, and the commit checks the other jobs.
        current = unit.stale_jobs(job.record.id for job in outdated)
        stale = {
            job for job in outdated if not runs.is_same_run(job.record, current.get(job.record.id))
        }
        for job in outdated:
            if job not in stale:
                job.record = current[job.record.id]
        jobs = [job for job in jobs if job not in stale]
    lifecycle.preload(unit, [job.record for job in jobs])
    for job in jobs:
        # A job that was lost and claimed again can be here twice. If the stale claim comes
        # first, the commit conflicts, and the next try leaves that one out.
        edited = unit.after.get(job.record.id)
        if edited is None or runs.is_same_run(job.record, edited):
            rule(unit, job)
        job.outdated = True  # if this commit fails, the next try must look again
    return unit.after


def _rewrite(unit: UnitOfWork, job: ClaimedJob) -> None:
    unit.edit(job.record)


def _record_progress(unit: UnitOfWork, job: ClaimedJob) -> None:
    started = (job.began or 0) + job.source.connection.store_clock.offset
    runs.record_progress(unit, job.record, started, job.progress)
