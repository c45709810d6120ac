"""Running jobs in the caller, on a virtual clock: the `sync://` store and the test kit."""

import contextvars
import math
import time
from functools import partial

from jobkeel.definitions import options
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.clock import VirtualClock
from jobkeel.engine.connection import Connection
from jobkeel.engine.permits import Permits
from jobkeel.handles.handles import failure_of
from jobkeel.handles.info import JobInfo
from jobkeel.model.changes import CHUNK, Position
from jobkeel.model.ids import new_id
from jobkeel.model.lanes import SCHEDULED, parameter_names, parse_ready_lane
from jobkeel.model.plans import Outcome, Submission, drafts
from jobkeel.model.records import Ending, ErrorRecord, Record, State
from jobkeel.policy import gates, runs, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.retry import Retry
from jobkeel.policy.turns import Turn
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.visits import Request
from jobkeel.runtime import execution, rekeying
from jobkeel.runtime.context import Context, Host
from jobkeel.runtime.steps.run import inside_step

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
        for job in [*connection.whole(own), *ran]:
            if job.state is State.FAILED and job.parent is None:  # a parent may catch that
                raise failure_of(JobInfo(job, app.registry, connection.name))


def drain(app: Host, connection: Connection, until: float = math.inf) -> list[Record]:
    """Run jobs until none can run by `until`. Return each run's job, as the run left it."""
    ran = []
    worker = InlineWorker(app, connection)
    connection.transact(timers.admit_due)
    while True:
        if due := connection.store.due_cells(connection.clock.now(), CHUNK, TIMED):
            connection.transact(partial(timers.fire_timers, keys=[cell.key for cell in due]))
        elif position := min(worker.open_heads(), default=None):
            for claimed in worker.claim(position.lane):
                ran.append(_run(app, connection, worker, claimed))
        elif _skip_ahead(connection, until):
            connection.transact(timers.admit_due)  # late, so a released job runs after the rest
        else:
            return ran


class InlineWorker:
    """Claims jobs and their permits for the caller, and keeps no permit between jobs."""

    lease, slots = None, 1
    name = WORKER  # on the jobs that it claims

    def __init__(self, app: Host, connection: Connection) -> None:
        self.id = f"{WORKER}-{new_id()}"
        self._app, self._connection = app, connection
        self._permits = Permits(connection, self)

    def serves(self, lane: str) -> bool:
        return self._app.registry.able_to_run(parse_ready_lane(lane)) is not None

    def jobs_per_second(self, lane: str) -> float:
        return 1.0

    def can_start(self, turn: Turn) -> bool:
        job = self._app.registry.get(turn.name)
        return job is not None and job.accepts(parameter_names(turn.parameters))

    def open_heads(self) -> list[Position]:
        heads = [head for head in self._connection.store.ready_heads() if self.serves(head.lane)]
        for head in heads:
            lane = parse_ready_lane(head.lane)
            if rekeying.lacks_keys(job := self._app.registry[lane.name], lane):
                while rekeying.rekey_front(self._app, self._connection, job, head.lane):
                    pass
                return self.open_heads()
        return heads

    def claim(self, lane: str, count: int = 1) -> list[Record]:
        """Those of the lane's first jobs that may start."""
        connection, registry = self._connection, self._app.registry
        claimed = connection.store.claim(self.name, {lane: count}, math.inf)
        claimed.sort(key=lambda job: (job.rank, job.serial))
        requests = [Request(j, registry[j.name].own_limits(j)) for j in claimed if j.limits]
        granted = self._permits.visit(requests, count, keeps_spare=False).granted
        refused = {job.id for job, _ in requests} - {job.id for job, _ in granted}
        allowed = []
        for job in (job for job in claimed if job.id not in refused):
            if connection.transact(partial(runs.recheck, claimed=job)):
                allowed.append(job)
            else:
                self.ended(job, Ending.RETURNED)
        return allowed

    def started(self, job: Record) -> None:
        self._permits.started(job, self._connection.clock.now())
        self._permits.visit(keeps_spare=False)

    def ended(self, job: Record, ending: Ending) -> None:
        if job.limits:
            self._permits.ended(job, ending, self._connection.clock.now())
            self._permits.visit(keeps_spare=False)


def _skip_ahead(connection: Connection, until: float) -> bool:
    store, now = connection.store, connection.clock.now()
    moments = [head.rank for head in store.heads(1, [SCHEDULED])]
    cells = store.due_cells(min(until, 1e18), CHUNK, [gates.GATE, gates.RECHECK])
    for cell in cells:
        # A full page may hide gates that have waiters.
        if cell.due is not None and (len(cells) == CHUNK or gates.may_move_jobs(cell, now)):
            moments.append(cell.due)
    if not moments or min(moments) > until or not isinstance(connection.clock, VirtualClock):
        return False
    connection.clock.advance_to(min(moments))
    return True


def _run(app: Host, connection: Connection, worker: InlineWorker, claimed: Record) -> Record:
    job, [whole] = app.registry[claimed.name], connection.whole([claimed])
    context = Context(app, whole, connection.name)
    started = connection.clock.now()
    try:
        app.listeners.emit_started(context.record, context.connection)
        outcome = app.registry.carried.without().run(_execute, job, context, connection)
    except KeyboardInterrupt:
        stopped = Outcome(Ending.CANCELLED, started)
        connection.transact(partial(_conclude, claimed=claimed, outcome=stopped, retry=Retry()))
        worker.ended(claimed, stopped.ending)
        raise
    outcome.started, outcome.finished = started, connection.clock.now()
    is_endless = claimed.failures + claimed.releases >= MOST_RERUNS
    if is_endless and outcome.ending in (Ending.FAILED, Ending.RELEASED):
        endless = ErrorRecord("TooManyRuns", f"still not done after {MOST_RERUNS} reruns")
        outcome.ending, outcome.final, outcome.error = Ending.FAILED, True, outcome.error or endless
    retry = options.retry_policy(job.options, options.Defaults())
    after = connection.transact(partial(_conclude, claimed=claimed, outcome=outcome, retry=retry))
    worker.ended(claimed, outcome.ending)
    return next(connection.whole([after]), after)


def _conclude(unit: UnitOfWork, claimed: Record, outcome: Outcome, retry: Retry) -> Record:
    job = unit.job(claimed.id) or claimed  # it may have cancelled itself
    runs.conclude(unit, job, outcome, retry)
    return unit.after[job.id]


def _execute(job: AnyJob, context: Context, connection: Connection) -> Outcome:
    _draining.set((*_draining.get(), connection))
    execution.enter_context(context)
    inside_step.set(False)  # a step's code may be waiting for this job
    if job.is_async:
        outcome = context.app.complete(partial(execution.arun, job, context))
    else:
        outcome = execution.run(job, context)
    if outcome.error is not None and outcome.error.type == "KeyboardInterrupt":
        raise KeyboardInterrupt  # here it comes from the person at the keyboard
    return outcome
