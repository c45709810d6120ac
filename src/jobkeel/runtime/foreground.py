"""Running one stored job in this process, under a lease and the job's limits, with no timeout."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from jobkeel.definitions import options
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, Conflict, StoreError, WrongState
from jobkeel.handles import lookup
from jobkeel.model.lanes import is_line, parameter_names
from jobkeel.model.plans import Outcome
from jobkeel.model.records import BROKEN, Ending, ErrorRecord, Limit, Record, State
from jobkeel.policy import leases, operations, runs
from jobkeel.policy.rekeying import rekey
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WorkerRecord
from jobkeel.runtime import execution, rekeying
from jobkeel.runtime.context import Context, Host
from jobkeel.runtime.inline import InlineWorker

log = logging.getLogger("jobkeel")
RENEWALS = 5  # within one lease
# What Ctrl-C raises in a sync job and in an async one, and what `quit` raises in the debugger
_FROM_KEYBOARD = ("KeyboardInterrupt", "CancelledError", "BdbQuit")
OnError = Callable[[BaseException, Outcome], None]


def run(
    app: Host, connection: Connection, stored: Record, lease: float, on_error: OnError
) -> Ending | None:
    """Return how the run ended, or None if a limit or a deadline did not let it start."""
    job = app.registry.get(stored.name)
    if job is None or not job.accepts(parameter_names(stored.parameters)):
        raise ConfigurationError(f"This code has no job {stored.name}({stored.parameters})")
    limits = _missing_limits(app, connection, job, stored)
    worker = InlineWorker(app, connection)
    worker.lease = lease
    with _leased(connection, worker.id, lease):
        take = partial(_claim, worker=worker.id, job=job, limits=limits)
        claimed = lookup.act_on_job(connection, stored.id, take)
        if not worker.allowed([claimed]):
            return None
        worker.started(claimed)
        context = Context(app, next(connection.whole([claimed])), connection.name)
        context.on_error = on_error
        started = connection.clock.now()
        outcome = app.registry.carried.without().run(_execute, job, context)
        if stored.state in BROKEN:  # workers must not pick up a job that was only being examined
            outcome.final = True
        elif outcome.error is not None and outcome.error.type in _FROM_KEYBOARD:
            error = ErrorRecord("Interrupted", "it was stopped at the keyboard")
            outcome = Outcome(Ending.INTERRUPTED, error=error)
        outcome.started, outcome.finished = started, connection.clock.now()
        connection.transact(partial(_conclude, claimed=claimed, outcome=outcome, job=job))
        worker.ended(claimed, outcome.ending)
    return outcome.ending


def _missing_limits(
    app: Host, connection: Connection, job: AnyJob, stored: Record
) -> tuple[Limit, ...] | None:
    """The job's limits under this code, or None if its record has them all already."""
    if set(stored.sources.split("+")).issuperset(job.limit_sources):
        return None
    whole = next(connection.whole([stored]))
    made = app.registry.carried.without().run(rekeying.make, app, connection, job, whole)
    if isinstance(made, Outcome):
        cause = made.error or "it has fields that this code lacks"
        raise ConfigurationError(f"Cannot make the keys of the limits of {stored.id}: {cause}")
    return made


def _claim(
    unit: UnitOfWork, stored: Record, worker: str, job: AnyJob, limits: tuple[Limit, ...] | None
) -> Record:
    """One commit makes it ready and claims it, so that no worker gets it in between."""
    if stored.state in BROKEN:
        operations.retry(unit, stored)
    record = unit.edit(stored)
    if record.state is State.SCHEDULED:
        operations.run_now(unit, record)
    if record.state is State.WAITING and is_line(record.lane):
        raise WrongState(f"Job {record.id} is waiting for a limit, so it cannot run now.")
    if record.state is not State.READY:
        raise WrongState(f"Job {record.id} is {record.state}, so it cannot run now.")
    if limits is not None:
        rekey(unit, record, limits, set(job.limit_sources))
    record.state, record.worker, record.claim = State.RUNNING, worker, record.token
    record.started = unit.now
    return record


def _execute(job: AnyJob, context: Context) -> Outcome:
    execution.enter_context(context)
    context.app.listeners.emit_started(context.record, context.connection)
    if job.is_async:
        return asyncio.run(execution.arun(job, context))
    return execution.run(job, context)


def _conclude(unit: UnitOfWork, claimed: Record, outcome: Outcome, job: AnyJob) -> None:
    current = unit.job(claimed.id)
    if current is None or not runs.is_same_run(claimed, current):
        raise WrongState(f"The lease on job {claimed.id} ran out, so this run is not stored.")
    runs.conclude(unit, current, outcome, options.retry_policy(job.options, options.Defaults()))


@contextmanager
def _leased(connection: Connection, worker: str, lease: float) -> Iterator[None]:
    """A thread renews the lease, as a debugger may hold the job for hours."""
    host, started, is_done = socket.gethostname(), connection.clock.now(), threading.Event()

    def renew(unit: UnitOfWork) -> None:
        # It counts as stopping, since it takes no other job.
        record = WorkerRecord(
            id=worker, host=host, pid=os.getpid(), started=started, running=1, stopping=True
        )
        record.polled = unit.now
        leases.renew(unit, record, lease)

    def keep_renewing() -> None:
        while not is_done.wait(lease / RENEWALS):
            try:
                connection.transact(renew)
            except (StoreError, Conflict) as error:
                log.warning("Cannot renew the lease: %s", error)

    connection.transact(renew)
    thread = threading.Thread(target=keep_renewing, name="jobkeel-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()
        connection.transact(partial(_end_lease, worker=worker))


def _end_lease(unit: UnitOfWork, worker: str) -> None:
    if not leases.held_by(unit, worker):  # otherwise it must run out, so that the job is rescued
        leases.end(unit, worker)
