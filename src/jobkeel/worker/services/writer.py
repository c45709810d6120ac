"""The thread that writes outcomes and progress to one connection, as many at once as there are."""

from collections.abc import Callable
from itertools import filterfalse

from jobkeel.errors import Conflict, SchemaError, StoreError, StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record
from jobkeel.policy import lifecycle, runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.claims import ClaimedJob

LARGEST_WRITE = 2000
PATIENCE = 0.5  # after this long in conflict over some jobs, the others get a turn
PASSING = (StoreUnavailable, SchemaError, Conflict)
Rule = Callable[[UnitOfWork, ClaimedJob], None]


class Writer:
    def __init__(self, services: Services) -> None:
        self._services = services

    def step(self) -> None:
        services, worker = self._services, self._services.worker
        if not services.finished and not services.notes:
            services.to_write.wait(services.callbacks.next_look)
        services.to_write.clear()
        with worker.lock:
            jobs = services.finished[:LARGEST_WRITE]
            del services.finished[:LARGEST_WRITE]
            notes, services.notes = [job for job in services.notes if job.outcome is None], set()
            services.writing = len(jobs)
        unwritten = set(jobs)
        try:
            jobs = services.callbacks.writable(jobs)
            unwritten = set(jobs)
            # Jobs that share nothing go first, so that a busy batch or key does not delay them.
            shared = [j for j in jobs if (r := j.record).places or r.limits or r.key]
            plain = list(filterfalse(set(shared).__contains__, jobs)) if shared else jobs
            for part in (plain, shared):
                self._write_outcomes(part, unwritten)
            if notes:
                self._write_notes(notes)
        except BaseException:
            for job in notes:
                job.progress_queued = False  # so that the supervisor asks again
            raise
        finally:
            self._after_writing(jobs, unwritten)

    def _after_writing(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        services, worker = self._services, self._services.worker
        services.callbacks.forget(jobs, unwritten)
        with worker.lock:
            services.held.difference_update(jobs)
            if unwritten:
                services.held.update(unwritten)
                services.finished += [job for job in jobs if job in unwritten]
            services.writing, services.write_failing = 0, bool(unwritten)
        if services.has_more:
            services.to_claim.set()
        if not services.held and (worker.stop_reason or worker.options.stop_when_empty):
            for other in worker.links:
                other.to_claim.set()
            worker.wake()

    def _write_outcomes(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        if not jobs:
            return
        try:
            self._commit(jobs, _conclude)
        except PASSING:
            raise
        except Exception as error:
            self._report_if_unexpected(error)
            self._isolate(jobs, unwritten)
        else:
            unwritten.difference_update(jobs)

    def _report_if_unexpected(self, error: Exception) -> None:
        if not isinstance(error, StoreError):
            self._services.report("write", error)

    def _isolate(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        """Find the outcome that cannot be written, so that it blocks no other."""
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
            self._commit(jobs, _conclude)
        except PASSING:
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
            self._commit([job], _conclude)
        except Exception:
            job.outcome = refused
            raise

    def _write_notes(self, jobs: list[ClaimedJob]) -> None:
        written = self._commit(jobs, _note)
        for job in jobs:
            if runs.is_same_run(job.record, record := written.get(job.record.id)) and record:
                job.record, job.outdated = record, False

    def _commit(self, jobs: list[ClaimedJob], rule: Rule) -> dict[str, Record]:
        def decide(unit: UnitOfWork) -> dict[str, Record]:
            unit.hooks_for = self._services.callbacks.hooks_for(unit.hooks_for)
            return _apply(unit, jobs, rule)

        return self._services.connection.transact(decide, patience=PATIENCE)


def _apply(unit: UnitOfWork, jobs: list[ClaimedJob], rule: Rule) -> dict[str, Record]:
    """Apply a rule to the jobs that are still this worker's. A stale one changes nothing."""
    if outdated := [job for job in jobs if job.outdated]:
        # A claim that is lost stays lost, and the commit checks the jobs that it changes.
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


def _conclude(unit: UnitOfWork, job: ClaimedJob) -> None:
    assert job.outcome is not None
    runs.conclude(unit, job.record, job.outcome, job.services.callbacks.retry(job))


def _rewrite(unit: UnitOfWork, job: ClaimedJob) -> None:
    unit.edit(job.record)


def _note(unit: UnitOfWork, job: ClaimedJob) -> None:
    started = (job.began or 0) + job.services.connection.store_clock.offset
    runs.record_progress(unit, job.record, started, job.progress)
