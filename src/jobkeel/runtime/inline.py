"""Running jobs in the caller, on a virtual clock: the `sync://` store and the test kit."""

import contextvars
import math
import time
from collections.abc import Sequence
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
from jobkeel.model.lanes import SCHEDULED, parameter_names, parse_ready_lane, ready_lane_of
from jobkeel.model.plans import Outcome, Submission, drafts
from jobkeel.model.records import Ending, ErrorRecord, Record, State
from jobkeel.policy import bulk, gates, runs, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.fairness import Fairness, fair_of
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
        elif lane := worker.next_lane():
            for claimed in worker.claim(lane):
                ran += _run(app, connection, worker, claimed)
        elif _skip_ahead(connection, until):
            # Due jobs are admitted only once nothing is ready, so a released job runs after the
            # rest.
            connection.transact(timers.admit_due)
        else:
            return ran


class InlineWorker:
    """Claims jobs and their permits for the caller, and keeps no permit between jobs."""

    lease: float | None = None
    slots = 1
    name = WORKER  # on the jobs that it claims

    def __init__(self, app: Host, connection: Connection) -> None:
        self.id = f"{WORKER}-{new_id()}"
        self._app, self._connection = app, connection
        self._permits = Permits(connection, self)
        self._fairness = Fairness()
        self.others: dict[str, Sequence[Record]] = {}  # by the job that leads a bulk call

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

    def next_lane(self) -> str | None:
        heads = self.open_heads()
        fair = self._fairness.in_turn(head for head in heads if fair_of(head.lane))
        others = [head for head in heads if not fair_of(head.lane)]
        if (first := min(self._fairness.alternate(fair, others), default=None)) is None:
            return None
        self._fairness.charge(first.lane, first.rank, 1)
        return first.lane

    def claim(self, lane: str, count: int = 1) -> list[Record]:
        """Those of the lane's first jobs that may start. A bulk call counts as one."""
        connection, registry = self._connection, self._app.registry
        parsed = parse_ready_lane(ready_lane_of(lane))
        size = bulk.call_size(registry[parsed.name].bulk_size, parsed)
        claimed = connection.store.claim(self.name, {lane: count * size}, math.inf)
        return self.allowed(sorted(claimed, key=lambda job: (job.rank, job.serial)), size)

    def allowed(self, claimed: list[Record], size: int = 1) -> list[Record]:
        """Those that may start, in calls of up to `size` jobs. The others have been put back."""
        registry = self._app.registry
        calls = [[job] for job in claimed]
        if size > 1:
            calls = bulk.calls([job for job in claimed if self._may_start(job)], size)
        requests = [Request(j, registry[j.name].own_limits(j), rest) for j, *rest in calls]
        limited = [request for request in requests if request.job.limits]
        granted = self._permits.visit(limited, len(limited), keeps_spare=False).granted
        granted += [request for request in requests if not request.job.limits]
        self.others |= {each.job.id: each.others for each in granted if each.others}
        allowed = [each.job for each in granted if size > 1 or self._may_start(each.job)]
        return sorted(allowed, key=lambda job: (job.rank, job.serial))

    def _may_start(self, job: Record) -> bool:
        if not (may_start := self._connection.transact(partial(runs.recheck, claimed=job))):
            self.ended(job, Ending.RETURNED)
        return may_start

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


def _run(app: Host, connection: Connection, worker: InlineWorker, claimed: Record) -> list[Record]:
    job, call = app.registry[claimed.name], [claimed, *worker.others.pop(claimed.id, ())]
    whole, *others = connection.whole(call)
    context = Context(app, whole, connection.name)
    context.others, started = others, connection.clock.now()
    try:
        for each in (whole, *others):
            app.listeners.emit_started(each, context.connection)
        outcome = app.registry.carried.without().run(_execute, job, context, connection)
    except KeyboardInterrupt:
        stopped = Outcome(Ending.CANCELLED, started)
        for each in call:
            connection.transact(partial(_conclude, claimed=each, outcome=stopped, retry=Retry()))
        worker.ended(claimed, stopped.ending)
        raise
    outcome.started, outcome.finished = started, connection.clock.now()
    retry, ran = options.retry_policy(job.options, options.Defaults()), []
    outcomes = bulk.outcomes(outcome, len(call)) if others else [outcome]
    for each, its_outcome in zip(call, outcomes, strict=True):
        _stop_if_endless(each, its_outcome)
        conclude = partial(_conclude, claimed=each, outcome=its_outcome, retry=retry)
        ran.append(connection.transact(conclude))
    worker.ended(claimed, Ending.INTERRUPTED if outcomes[0].bulk_size else outcome.ending)
    return [next(connection.whole([after]), after) for after in ran]


def _stop_if_endless(job: Record, outcome: Outcome) -> None:
    is_endless = job.failures + job.releases >= MOST_RERUNS
    if is_endless and outcome.ending in (Ending.FAILED, Ending.RELEASED):
        endless = ErrorRecord("TooManyRuns", f"still not done after {MOST_RERUNS} reruns")
        outcome.ending, outcome.final, outcome.error = Ending.FAILED, True, outcome.error or endless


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
