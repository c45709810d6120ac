"""The thread that writes outcomes and progress to one connection, as many at once as there are."""

from collections.abc import Callable
from itertools import filterfalse
from operator import attrgetter
from time import monotonic

from jobkeel.errors import Conflict, SchemaError, StoreError, StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record
from jobkeel.policy import lifecycle, runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.services.recent_chains import RecentChains
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob

LARGEST_WRITE = 4000  # more than a claim, so that a writer that is behind can catch up
GATHER, FEW = 0.06, 20  # the seconds for which outcomes gather while there are few
PATIENCE = 0.5  # after this long in conflict over some jobs, the others get a turn
TEMPORARY = (StoreUnavailable, SchemaError, Conflict)  # errors that are no outcome's fault
_RECORD = attrgetter("record")
Rule = Callable[[UnitOfWork, ClaimedJob], object]


class Writer:
    def __init__(self, services: Services, functions: FailureFunctions) -> None:
        self._services = services
        self._functions = functions
        self._chains = RecentChains()
        self._gather_until = 0.0

    def step(self) -> None:
        state, worker = self._services.state, self._services.worker
        if not state.finished and not state.progressed:
            state.to_write.wait(self._functions.next_look)
        self._gather()
        state.to_write.clear()
        was_behind = state.unwritten_bytes > 0 or len(state.finished) >= FEW
        jobs, unrecorded = state.begin_write(LARGEST_WRITE)
        self._gather_until = monotonic() + GATHER if len(jobs) < FEW else 0.0
        unwritten = set(jobs)
        try:
            if (writable := self._functions.writable(jobs)) is not jobs:
                jobs, unwritten = writable, set(writable)
            # Jobs that share nothing go first, so that a busy batch or key does not delay them.
            shared = [j for j in jobs if (r := j.record).places or r.key]
            plain = list(filterfalse(set(shared).__contains__, jobs)) if shared else jobs
            for part in (plain, shared):
                self._write_outcomes(part, unwritten)
            if unrecorded:
                self._write_progress(unrecorded)
                unrecorded = []
        finally:
            self._functions.forget(jobs, unwritten)
            state.end_write(jobs, unwritten, unrecorded)
            if (state.has_more and (was_behind or not state.held)) or state.released:
                state.to_claim.set()
            if not state.held and (worker.stop_reason or worker.options.stop_when_empty):
                worker.wake_claimers()
                worker.wake()

    def _gather(self) -> None:
        """Behind a backlog, let outcomes that no other job waits for share a write."""
        state, worker = self._services.state, self._services.worker
        pause = self._gather_until - monotonic()
        if pause > 0 and state.has_more and len(state.finished) < FEW and not worker.stop_reason:
            state.to_write_now.wait(pause)
        state.to_write_now.clear()

    def _write_outcomes(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        """If the write is refused, halve the batch, so that one bad outcome blocks no other."""
        if not jobs or self._try_to_conclude(jobs) is None:
            unwritten.difference_update(jobs)
        elif half := len(jobs) // 2:
            with self._services.surviving("write"):
                self._write_outcomes(jobs[:half], unwritten)
            self._write_outcomes(jobs[half:], unwritten)
        else:
            # First write the job unchanged. If that fails too, the store is at fault, and this
            # raises. Only if the outcome is then refused again is the job failed for it.
            self._commit(jobs, lambda unit, job: unit.edit(job.record))
            if (error := self._try_to_conclude(jobs)) is not None:
                self._fail_instead(jobs[0], error)
            unwritten.difference_update(jobs)

    def _try_to_conclude(self, jobs: list[ClaimedJob]) -> Exception | None:
        try:
            self._commit(jobs, self._conclude)
        except TEMPORARY:
            raise
        except Exception as error:
            if not isinstance(error, StoreError):
                self._services.report(error, "The worker's write failed.")
            return error
        return None

    def _fail_instead(self, job: ClaimedJob, error: Exception) -> None:
        refused = job.outcome
        assert refused is not None
        if isinstance(error, StoreError):
            kind, cause = "UnstorableOutcome", f"the store refused its outcome: {error}"
        else:
            kind = "WorkerError"
            cause = f"the worker met {type(error).__name__} as it wrote the outcome. See its log"
        why, started, finished = ErrorRecord(kind, cause[:500]), refused.started, refused.finished
        job.outcome = Outcome(Ending.FAILED, started, finished, error=why, final=True)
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
        def decide(unit: UnitOfWork) -> UnitOfWork:
            unit.writer = self._services.worker.worker_id
            unit.hooks_for = self._functions.hooks_for(unit.hooks_for)
            self._chains.recall(unit, map(_RECORD, jobs))
            _apply(unit, jobs, rule)
            return unit

        committed = self._services.connection.transact(decide, patience=PATIENCE)
        self._chains.remember(committed)
        return committed.after


def _apply(unit: UnitOfWork, jobs: list[ClaimedJob], rule: Rule) -> None:
    """Apply a rule to the jobs that are still this worker's, and skip the others."""
    if outdated := [job for job in jobs if job.outdated]:
        # This read may be stale: a lost claim stays lost, and the commit checks the other jobs.
        current = unit.stale_jobs(job.record.id for job in outdated)
        lost = {j for j in outdated if not runs.is_same_run(j.record, current.get(j.record.id))}
        for job in set(outdated) - lost:
            job.record = current[job.record.id]
        jobs = [job for job in jobs if job not in lost]
    lifecycle.preload(unit, map(_RECORD, jobs))
    after = unit.after
    for job in jobs:
        # A job that was lost and claimed again can be here twice. If the stale claim comes
        # first, the commit conflicts, and the next try leaves that one out.
        edited = after.get(job.record.id)
        if edited is None or runs.is_same_run(job.record, edited):
            rule(unit, job)
        job.outdated = True  # if this commit fails, the next try must look again


def _record_progress(unit: UnitOfWork, job: ClaimedJob) -> None:
    started = (job.began or 0) + job.source.connection.store_clock.offset
    runs.record_progress(unit, job.record, started, job.progress)
