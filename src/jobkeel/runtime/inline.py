"""Running jobs in the caller, on a virtual clock: the `sync://` store and the test kit."""

import contextvars
import math
import time
from functools import partial

from jobkeel.definitions import options
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.clock import VirtualClock
from jobkeel.engine.connection import Connection
from jobkeel.handles.handles import failure_of
from jobkeel.handles.info import JobInfo
from jobkeel.model.changes import CHUNK, Position
from jobkeel.model.lanes import SCHEDULED, parse_ready_lane
from jobkeel.model.plans import Outcome, Submission, drafts
from jobkeel.model.records import Ending, ErrorRecord, Record, State
from jobkeel.policy import gates, runs, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.retry import Retry
from jobkeel.policy.unit_of_work import UnitOfWork, cell_value
from jobkeel.runtime import execution
from jobkeel.runtime.context import Context, Host

MOST_RERUNS = 100
WORKER = "inline"
_draining = contextvars.ContextVar[tuple[Connection, ...]]("jobkeel_draining", default=())


class Inline:
    def __init__(self, app: Host, connection: Connection) -> None:
        self._app, self._connection = app, connection

    def drain(self, *, inside_job: bool = False) -> None:
        """Run all that can run. In one of these jobs it does nothing, unless `inside_job`."""
        if inside_job or self._connection not in _draining.get():
            drain(self._app, self._connection)

    def run_submitted(self, submitted: Submission) -> None:
        """Run what was just enqueued, and raise the first failure."""
        app, connection = self._app, self._connection
        if connection in _draining.get():
            return  # what a job enqueues runs after it
        ids = [draft.id for draft in drafts(submitted.plans)]
        while True:
            ran = drain(app, connection)
            own = connection.store.jobs(ids)
            if not any(job.state is State.RUNNING for job in own):
                break
            time.sleep(0.001)  # another thread's drain took it
        for job in own + ran:
            if job.state is State.FAILED:
                raise failure_of(JobInfo(job, app.registry, connection.name))


def drain(app: Host, connection: Connection, until: float = math.inf) -> list[Record]:
    """Run jobs until none can run by `until`. Return each run's job, as the run left it."""
    ran = []
    connection.transact(timers.admit_due)
    while True:
        if due := connection.store.due_cells(connection.clock.now(), CHUNK, TIMED):
            connection.transact(partial(timers.fire_timers, keys=[cell.key for cell in due]))
        elif position := min(_runnable(app, connection), default=None):
            for claimed in connection.store.claim(WORKER, {position.lane: 1}, math.inf):
                if connection.transact(partial(runs.recheck, claimed=claimed)):
                    ran.append(_run(app, connection, claimed))
        elif _skip_ahead(connection, until):
            connection.transact(timers.admit_due)  # late, so a released job runs after the rest
        else:
            return ran


def _runnable(app: Host, connection: Connection) -> list[Position]:
    heads = connection.store.ready_heads()
    return [head for head in heads if app.registry.able_to_run(parse_ready_lane(head.lane))]


def _skip_ahead(connection: Connection, until: float) -> bool:
    store = connection.store
    moments = [head.rank for head in store.heads(1, [SCHEDULED])]
    cells = store.due_cells(min(until, 1e18), CHUNK, [gates.GATE])
    for cell in cells:
        # A full page may hide gates that have waiters.
        if cell.due is not None and (len(cells) == CHUNK or cell_value(cell, gates.Gate).waiters):
            moments.append(cell.due)
    if not moments or min(moments) > until or not isinstance(connection.clock, VirtualClock):
        return False
    connection.clock.advance_to(min(moments))
    return True


def _run(app: Host, connection: Connection, claimed: Record) -> Record:
    job = app.registry[claimed.name]
    context = Context(app, claimed, connection.name)
    started = connection.clock.now()
    try:
        app.listeners.emit_started(context.record, context.connection)
        outcome = contextvars.copy_context().run(_execute, job, context, connection)
    except KeyboardInterrupt:
        stopped = Outcome(Ending.CANCELLED, started)
        connection.transact(partial(_conclude, claimed=claimed, outcome=stopped, retry=Retry()))
        raise
    outcome.started, outcome.finished = started, connection.clock.now()
    if claimed.runs >= MOST_RERUNS and outcome.ending in (Ending.FAILED, Ending.RELEASED):
        endless = ErrorRecord("TooManyRuns", f"still not done after {MOST_RERUNS} reruns")
        outcome.ending, outcome.final, outcome.error = Ending.FAILED, True, outcome.error or endless
    retry = options.retry_policy(job.options, options.Defaults())
    return connection.transact(partial(_conclude, claimed=claimed, outcome=outcome, retry=retry))


def _conclude(unit: UnitOfWork, claimed: Record, outcome: Outcome, retry: Retry) -> Record:
    job = unit.job(claimed.id) or claimed  # it may have cancelled itself
    runs.conclude(unit, job, outcome, retry)
    return unit.after[job.id]


def _execute(job: AnyJob, context: Context, connection: Connection) -> Outcome:
    _draining.set((*_draining.get(), connection))
    execution.enter_context(context)
    if job.is_async:
        outcome = context.app.complete(partial(execution.arun, job, context))
    else:
        outcome = execution.run(job, context)
    if outcome.error is not None and outcome.error.type == "KeyboardInterrupt":
        raise KeyboardInterrupt  # here it comes from the person at the keyboard
    return outcome
