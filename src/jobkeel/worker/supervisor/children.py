"""Tending the children and the jobs that they run. The main thread calls this, holding the lock."""

import logging
import selectors
from functools import partial

from jobkeel import system
from jobkeel.model.records import Ending
from jobkeel.worker.shared.child import Child, DoubtfulFailure
from jobkeel.worker.shared.connection_state import ClaimedJob
from jobkeel.worker.shared.pool import Pool
from jobkeel.worker.shared.worker_state import WorkerState

log = logging.getLogger("jobkeel")
RECORD_START_AFTER = 0.5  # a shorter run is written only once, when it ends
PROGRESS_INTERVAL = 0.2


class Children:
    def __init__(self, worker: WorkerState, selector: selectors.BaseSelector) -> None:
        self._worker = worker
        self._selector = selector
        self._selected: set[system.Pipe] = set()
        self._doubtful: list[DoubtfulFailure] = []
        self._progress_at = 0.0

    def select_pipes(self, child: Child) -> None:
        """Have the main thread wake for the child's news, and for room to send its orders."""
        self._select(child, child.news, 0 if child.hung_up else selectors.EVENT_READ)
        self._select(child, child.orders, selectors.EVENT_WRITE if child.unsent else 0)

    def _select(self, child: Child, pipe: system.Pipe, event: int) -> None:
        if event and pipe not in self._selected:
            self._selector.register(pipe.fileno(), event, child)
            self._selected.add(pipe)
        elif not event and pipe in self._selected:
            self._selector.unregister(pipe.fileno())
            self._selected.remove(pipe)

    def tend(self, now: float, *, worker_signalled: bool) -> None:
        worker = self._worker
        worker.start_isolated(now)
        for pool in worker.pools:
            for child in list(pool.children):
                was_ready, completed = child.ready, worker.completed
                child.watch(now)
                if child.process.poll() is not None:
                    self._remove(pool, child, now)
                if child.ready != was_ready or worker.completed != completed:
                    worker.wake_claimers()
            pool.return_late(now)
            self._resize(pool, now)
        for failure in list(self._doubtful):
            if outcome := failure.settle(now, worker_signalled=worker_signalled):
                self._doubtful.remove(failure)
                worker.done(failure.job, outcome)
                failure.job.source.to_claim.set()
        self._watch_running_jobs(now)

    def _resize(self, pool: Pool, now: float) -> None:
        try:
            if not self._worker.stop_reason:
                pool.resize(now, partial(Child, done=self._worker.done, doubtful=self._doubtful))
        except OSError as error:
            pool.pause_starts(now)
            self._worker.log.send(log.warning, "Cannot start a child: %s. Trying again.", error)
        if any(child.ready for child in pool.children):
            pool.unready_since = None
        elif pool.children:
            pool.unready_since = pool.unready_since or now

    def _remove(self, pool: Pool, child: Child, now: float) -> None:
        for pipe in (child.news, child.orders):
            self._select(child, pipe, 0)
        child.settle_jobs()
        pool.remove(child, now)
        if not child.ready and not self._worker.stop_reason:
            message = "A child %s before it was ready. Trying again."
            self._worker.log.send(log.warning, message, child.cause_of_death())

    def _watch_running_jobs(self, now: float) -> None:
        if is_progress_due := now - self._progress_at >= PROGRESS_INTERVAL:
            self._progress_at = now
        for child in self._worker.children():
            for job in child.running():
                age = now - (job.began or now)
                is_worth_it = age > RECORD_START_AFTER or job.progress is not None
                if is_progress_due and is_worth_it and not job.progress_queued:
                    job.progress_queued = True
                    job.source.progressed.add(job)
                # A concurrency limit promises no overlap, so its job must not outlive the lease.
                if now > job.source.lease.safe_until and _has_slot(job):
                    child.stop(job, Ending.INTERRUPTED)
                    child.kill()


def _has_slot(job: ClaimedJob) -> bool:
    return any(limit.kind == "concurrency" for limit in job.limits)
