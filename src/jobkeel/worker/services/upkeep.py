"""The threads that keep one connection in order. Every worker does this; none leads."""

import math
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic

from jobkeel.definitions.schedules import Schedule
from jobkeel.errors import Conflict
from jobkeel.model.changes import CHUNK, NO_LIMIT
from jobkeel.model.lanes import SCHEDULED
from jobkeel.model.records import Ending
from jobkeel.policy import leases, operations, retention, runs, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.submission import DEFERRED
from jobkeel.policy.unit_of_work import UnitOfWork, cell_value
from jobkeel.worker.services.lease import RENEWALS
from jobkeel.worker.services.threads import Services

IMPORTED = monotonic()  # the command imports the worker before the App
SHORTEST_ROUND = 0.05  # between rounds that hints ask for
CLAIM_FIRST = 0.005  # a hint wakes the claimer too, and a new job is waiting for that
CHECK_INTERVAL = 0.2
LONGEST_ROUND = 1.0
HOUSEKEEPING_INTERVAL = 3.0
CHORE_WAIT = 0.05  # then upkeep goes on, and leaves a timed chore to end by itself
FIRST_ROUND_WAIT = 10.0
TIMERS = 200  # in one round
_QUICK_TIMERS = [prefix for prefix in TIMED if prefix != DEFERRED]
Chore = Callable[[float], float]  # takes the store's time, and returns when it is due again


class Upkeep:
    """What is due at a certain time: delayed jobs, cells' timers, schedules, rescues, cancels."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = services.worker
        self._connection = services.connection
        self._began = services.connection.clock.now()
        control = operations.control(services.connection.unit_of_work())
        # An order that came while the App was loading may be for newer code than was loaded.
        is_recent = control.restarted > IMPORTED + services.connection.store_clock.offset
        self._restarts = control.restarts - is_recent
        address = services.connection.address  # a schedule may use another name for this store
        own = [s for s in services.worker.app.schedules if s.connection.address == address]
        timed: list[Chore] = [self._rescue, *(partial(self._fire, schedule) for schedule in own)]
        self._timed = dict.fromkeys(timed, 0.0)
        self._untried = set(timed)
        self._first_round_ends = monotonic() + FIRST_ROUND_WAIT
        self._checked = 0.0

    def step(self) -> None:
        services, clock = self._services, self._connection.clock
        services.to_upkeep.clear()
        began, due = monotonic(), math.inf
        for chore, at in self._timed.items():
            if at <= clock.now():
                self._start(chore, at)
        # Read first: what a chore makes due must be admitted before the round counts as whole.
        is_whole = not self._untried or monotonic() > self._first_round_ends
        for chore in (self._admit_due, self._fire_timers, self._check_orders):
            with services.surviving("upkeep"):
                due = min(due, chore(clock.now()))
        if is_whole and not services.kept_up:
            services.kept_up = True
            services.to_claim.set()
        wait = min(due, *self._timed.values()) - clock.now()
        if wait > 0 and services.to_upkeep.wait(
            min(wait, self._worker.options.sleep, LONGEST_ROUND)
        ):
            pause = max(CLAIM_FIRST, began + SHORTEST_ROUND - monotonic())
            services.closing.wait(max(0, min(due - clock.now(), pause)))

    def _start(self, chore: Chore, at: float) -> None:
        """Run it in a thread, as it may call the app's code: a time zone, or a hook's key."""
        services, left_at = self._services, monotonic() + CHORE_WAIT

        def run() -> None:
            again = at
            with services.surviving("upkeep"):
                again = chore(self._connection.clock.now())
            self._timed[chore] = again
            self._untried.discard(chore)
            if monotonic() >= left_at:
                services.to_upkeep.set()

        thread = threading.Thread(target=run, name="jobkeel-chore", daemon=True)
        self._timed[chore] = math.inf
        try:
            thread.start()
        except RuntimeError:  # the system allows no more threads
            run()
        else:
            thread.join(CHORE_WAIT)

    def _admit_due(self, now: float) -> float:
        first = min(
            (head.rank for head in self._services.store.heads(1, [SCHEDULED])), default=math.inf
        )
        if first <= now:
            self._connection.transact(timers.admit_due)
        return first

    def _fire_timers(self, now: float) -> float:
        services = self._services
        if services.store.due_cells(now, 1, [DEFERRED]):
            services.to_submit.set()
        cells = services.store.due_cells(now + LONGEST_ROUND, TIMERS, _QUICK_TIMERS)
        if due := [cell.key for cell in cells if cell.due is not None and cell.due <= now]:
            self._connection.transact(partial(timers.fire_timers, keys=due))
        return min((cell.due or now for cell in cells), default=math.inf)

    def _fire(self, schedule: Schedule, now: float) -> float:
        if self._worker.stop_reason:
            return math.inf
        upcoming = self._connection.transact(partial(schedule.fire, watched_since=self._began))
        return min(upcoming, now + 3600)

    def _rescue(self, now: float) -> float:
        services, lease = self._services, self._worker.app.lease
        is_in_touch = services.lease_expires - now > lease / 2
        if monotonic() < services.steady_from or not is_in_touch:
            return now + max(services.steady_from - monotonic(), 0.1)
        again = now + lease / RENEWALS
        for cell in services.store.scan_cells(leases.WORKER, NO_LIMIT):
            worker = cell_value(cell, leases.WorkerRecord)
            if worker.expires > now:
                again = min(again, worker.expires)
            elif worker.id != self._worker.worker_id:
                self._connection.transact(partial(leases.rescue, worker_id=worker.id, by=now))
        return again

    def _check_orders(self, now: float) -> float:
        """Stop the running jobs that were cancelled or lost, and follow_orders a restart."""
        if now < self._checked + CHECK_INTERVAL:
            return self._checked + CHECK_INTERVAL
        services, worker = self._services, self._worker
        unit = self._connection.unit_of_work()
        self._checked = now
        if operations.control(unit).restarts > self._restarts:
            worker.request_stop("restart")
        with worker.lock:
            running = [
                (c, job)
                for c in worker.children()
                for job in c.running()
                if job.services is services
            ]
        current = unit.jobs(job.record.id for _, job in running)
        with worker.lock:
            for child, job in running:
                record = current.get(job.record.id)
                if not runs.is_same_run(job.record, record):
                    child.stop(job, Ending.INTERRUPTED)
                elif record is not None and record.cancelling:
                    child.stop(job, Ending.CANCELLED)
        return math.inf


class Deferred:
    """Submits what callers' transactions left to a worker. One may wait long for a locked key."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def step(self) -> None:
        services = self._services
        services.to_submit.wait()
        services.to_submit.clear()
        if services.closing.is_set():
            return
        now = services.connection.clock.now()
        keys = [cell.key for cell in services.store.due_cells(now, TIMERS, [DEFERRED])]
        try:
            services.connection.transact(partial(timers.fire_timers, keys=keys), patience=0)
        except Conflict:
            for key in keys:
                with services.surviving("upkeep"):
                    services.connection.transact(
                        partial(timers.fire_timers, keys=[key]), patience=0
                    )


class Housekeeping:
    """What can wait, and may take long: pruning, and the store's own chores."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def step(self) -> None:
        services = self._services
        pruned = services.connection.transact(self._prune)
        services.store.tidy()
        services.closing.wait(0.01 if pruned == CHUNK else HOUSEKEEPING_INTERVAL)

    def _prune(self, unit: UnitOfWork) -> int:
        expired = self._services.store.expired(unit.now, CHUNK)
        retention.prune(unit, expired)
        return len(expired)
