"""Looking at stored jobs, and acting on them. `App` inherits these methods."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Unpack

from jobkeel.client.quotas import LimitInfo, limits_named, read
from jobkeel.definitions.registry import Registry
from jobkeel.engine.asyncify import asyncify
from jobkeel.engine.connection import Connection, distinct
from jobkeel.errors import ConfigurationError, JobNotFound, WrongState
from jobkeel.handles import lookup
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.selection import Action, Filters, Selection, cancel_selected, refuse_incomplete
from jobkeel.model import checks
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import NO_LIMIT, Cell
from jobkeel.model.checks import Duration
from jobkeel.model.records import FINISHED, UNFINISHED, Limit, Record, State
from jobkeel.policy import groups, journals, operations, quotas, retention
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord

PRUNABLE = (State.SUCCEEDED, State.CANCELLED, State.SKIPPED)


def live_workers(connection: Connection) -> list[WorkerRecord]:
    cells = connection.read(lambda store: store.scan_cells(WORKER, NO_LIMIT))
    now, workers = connection.clock.now(), [cell_value(cell, WorkerRecord) for cell in cells]
    return [worker for worker in workers if not worker.lost and worker.expires > now]


def _not_found(job_id: str) -> JobNotFound:
    return JobNotFound(f"There is no job {job_id!r}. It may have been pruned or deleted.")


def _as_of_now(connection: Connection, cell: Cell) -> groups.Batch:
    batch = cell_value(cell, groups.Batch)
    is_counting = batch.is_wide and batch.finished is None
    return (lookup.read_batch(connection, cell.key) if is_counting else None) or batch


def _prune(unit: UnitOfWork, job: Record) -> None:
    if job.finished is None or job.abandoned_by is not None:
        raise WrongState(f"Job {job.id} may yet run.")
    if retention.is_needed(unit, job):
        raise WrongState(f"The workflow of job {job.id} may yet need its result.")
    operations.delete(unit, job)


class Operations(ABC):
    registry: Registry

    @abstractmethod
    def connections(self, name: str | None = None) -> list[Connection]: ...

    def run_inline_jobs(self) -> None:
        for connection in self.connections():
            if connection.inline:
                connection.inline.drain()

    def _find(self, job_id: str) -> tuple[Connection, Record]:
        for connection in self.connections() if checks.is_name(job_id) else ():
            for record in connection.read(lambda store: store.jobs([job_id])):
                return connection, record
        raise _not_found(job_id)

    def get(self, job_id: str) -> JobInfo:
        for connection in self.connections() if checks.is_name(job_id) else ():
            if info := lookup.find_job(connection, self.registry, job_id):
                return info
        raise _not_found(job_id)

    def _select(self, filters: Filters, default: tuple[State, ...]) -> list[Selection]:
        if not isinstance(name := filters.get("connection"), str | None):
            raise ConfigurationError(f"connection must be a connection's name, got {name!r:.80}")
        return [Selection(filters, default, each) for each in distinct(self.connections(name))]

    def jobs(self, *, limit: int | None = 100, **filters: Unpack[Filters]) -> list[JobInfo]:
        """Matching jobs, newest first."""
        most = NO_LIMIT if limit is None else checks.whole_number(limit, "limit", 0)
        found = []
        selections = self._select(filters, tuple(State))
        for each in selections:
            found += [JobInfo(job, self.registry, each.connection.name) for job in each.read(most)]
        if len(selections) > 1:
            found.sort(key=lambda info: info.created, reverse=True)
        refuse_incomplete(selections, found[:most])
        return found[:most]

    def queues(self, connection: str | None = None) -> dict[str, dict[State, int]]:
        """For each queue that has jobs, their number by state."""
        totals: dict[str, dict[State, int]] = {}
        for each in distinct(self.connections(connection)):
            for (queue, state), count in each.read(lambda store: store.counts()).items():
                totals.setdefault(queue, dict.fromkeys(State, 0))[state] += count
        return dict(sorted(totals.items()))

    def counts(self, queue: str | None = None, connection: str | None = None) -> dict[str, int]:
        """The number of jobs in each state."""
        totals: Counter[str] = Counter(dict.fromkeys(State, 0))
        for name, counts in self.queues(connection).items():
            if queue in (None, name):
                totals.update(counts)
        return {str(state): count for state, count in totals.items()}

    def _act(self, job_id: str, action: Action) -> None:
        lookup.act_on_job(self._find(job_id)[0], job_id, action)

    def retry(self, job_id: str, *, from_step: str | int | None = None) -> None:
        """Run a failed or cancelled job again, with all its tries. Its chain or batch resumes.

        Its saved steps stay saved, except `from_step` (a name, or a step's number) and later ones.
        """
        if from_step is None:
            self._act(job_id, operations.retry)
        else:
            connection, job = self._find(job_id)
            number = connection.read(lambda store: journals.find_step(store, job, from_step))
            retry = partial(operations.retry_from, number=number)
            while not lookup.act_on_job(connection, job_id, retry):
                pass
        self.run_inline_jobs()

    def cancel(self, job_id: str) -> None:
        """Cancel an unfinished job. A running one is stopped, within about a second."""
        self._act(job_id, operations.cancel)

    def run_now(self, job_id: str) -> None:
        """End a job's delay or backoff, so that the next free worker takes it."""
        self._act(job_id, operations.run_now)
        self.run_inline_jobs()

    def forget(self, job_id: str) -> None:
        """Delete a job that is not running."""
        self._act(job_id, operations.delete)

    def _act_on_all(self, filters: Filters, default: tuple[State, ...], action: Action) -> int:
        selections = self._select(filters, default)
        count = sum(each.act(action) for each in selections)
        refuse_incomplete(selections, count)
        return count

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retry the matching failed jobs, and return how many."""
        count = self._act_on_all(filters, (State.FAILED,), operations.retry)
        self.run_inline_jobs()
        return count

    def cancel_all(self, **filters: Unpack[Filters]) -> int:
        selections = self._select(filters, UNFINISHED)
        count = sum(map(cancel_selected, selections))
        refuse_incomplete(selections, count)
        return count

    def forget_all(self, **filters: Unpack[Filters]) -> int:
        """Delete the matching jobs: by default, finished ones. Running ones are left."""
        return self._act_on_all(filters, FINISHED, operations.delete)

    def prune(self, **filters: Unpack[Filters]) -> int:
        """Delete finished jobs early. Failed ones stay, as do the parts of an open workflow."""
        return self._act_on_all(filters, PRUNABLE, _prune)

    def get_batch(self, batch_id: str) -> BatchInfo:
        return lookup.find_batch(self.connections(), batch_id)[1]

    def batches(self, limit: int = 100, before: str | None = None) -> list[BatchInfo]:
        """Batches whose ids sort below `before`, highest first. Generated ids sort by time."""
        checks.whole_number(limit, "limit", 0)
        if before and not checks.is_name(before):
            return []  # no batch has such an id, and some stores cannot even look for it
        end = groups.BATCH + before if before else None
        found = [
            BatchInfo.of(cell.key, _as_of_now(connection, cell), connection.name)
            for connection in distinct(self.connections())
            for cell in connection.read(lambda store: store.scan_cells(groups.BATCH, limit, end))
        ]
        return sorted(found, key=lambda batch: batch.id, reverse=True)[:limit]

    def cancel_batch(self, batch_id: str) -> None:
        """Cancel every unfinished member. If this process dies halfway, workers do the rest."""
        lookup.cancel_batch(self.connections(), batch_id)

    def retry_batch(self, batch_id: str) -> int:
        """Retry the failed members, and return how many."""
        return self.retry_all(batch=batch_id, connection=self.get_batch(batch_id).connection)

    def _order(self, give: Callable[[UnitOfWork], None], connection: str | None) -> None:
        for each in self.connections(connection):
            each.transact(give)

    def pause(
        self,
        queue: str | None = None,
        connection: str | None = None,
        *,
        limit: str | None = None,
        duration: Duration | None = None,
    ) -> None:
        """Start no more jobs of a queue, of a limit's key, or at all. Enqueues go on."""
        seconds = None if duration is None else checks.seconds(duration, "duration")
        if limit is not None:
            limits = self._limits_named(limit, queue)
            self._order(partial(quotas.pause, limits=limits, seconds=seconds), connection)
        else:
            name = None if queue is None else checks.queue_name(queue)
            self._order(partial(operations.pause, queue=name, seconds=seconds), connection)

    def resume(
        self, queue: str | None = None, connection: str | None = None, *, limit: str | None = None
    ) -> None:
        if limit is not None:
            self._order(partial(quotas.resume, limits=self._limits_named(limit, queue)), connection)
            self.run_inline_jobs()
        else:
            self._order(partial(operations.resume, queue=queue), connection)

    def _limits_named(self, key: str, queue: str | None = None) -> list[Limit]:
        if queue is not None:
            raise ConfigurationError("Give queue or limit, not both")
        return limits_named(key, self.registry.limits)

    def set_limit(self, key: str, count: int | None, connection: str | None = None) -> None:
        """Give a key's concurrency limit or rate another count than the code's, until None."""
        count = None if count is None else checks.whole_number(count, "A limit's count", 0)
        self._order(
            partial(quotas.override, limits=self._limits_named(key), count=count), connection
        )
        self.run_inline_jobs()

    def limits(self, connection: str | None = None) -> list[LimitInfo]:
        """Each key that is in use or has orders, those with the most waiters first."""
        found = [info for each in distinct(self.connections(connection)) for info in read(each)]
        return sorted(found, key=lambda info: (-info.waiting, info.key, info.kind or ""))

    def restart(self) -> None:
        """Have every worker finish its jobs and start again, on the code that is there now."""
        self._order(operations.restart, None)

    def paused(self, connection: str | None = None) -> operations.Control:
        orders = [operations.control(each.unit_of_work()) for each in self.connections(connection)]
        queues = {queue for order in orders for queue in order.paused}
        until = {queue: at for order in orders for queue, at in order.until.items()}
        return operations.Control(queues, any(order.all_paused for order in orders), until=until)

    def workers(self, connection: str | None = None) -> list[WorkerRecord]:
        """The workers whose leases are live."""
        found = {
            worker.id: worker
            for each in self.connections(connection)
            for worker in live_workers(each)
        }
        return sorted(found.values(), key=lambda worker: worker.started)

    aget = asyncify(get)
    ajobs = asyncify(jobs)
    aqueues = asyncify(queues)
    acounts = asyncify(counts)
    aretry = asyncify(retry)
    acancel = asyncify(cancel)
    arun_now = asyncify(run_now)
    aforget = asyncify(forget)
    aretry_all = asyncify(retry_all)
    acancel_all = asyncify(cancel_all)
    aforget_all = asyncify(forget_all)
    aprune = asyncify(prune)
    aget_batch = asyncify(get_batch)
    abatches = asyncify(batches)
    acancel_batch = asyncify(cancel_batch)
    aretry_batch = asyncify(retry_batch)
    apause = asyncify(pause)
    aresume = asyncify(resume)
    aset_limit = asyncify(set_limit)
    alimits = asyncify(limits)
    arestart = asyncify(restart)
    apaused = asyncify(paused)
    aworkers = asyncify(workers)
