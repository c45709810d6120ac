"""The thread that does what is due at a certain time: delayed jobs, timers, schedules, rescues.

Every worker does this for each of its connections. There is no leader.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic

from jobkeel.definitions.schedules import Schedule
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.submission import DEFERRED
from jobkeel.worker.services.lease import rescue
from jobkeel.worker.services.stop_requests import StopRequests
from jobkeel.worker.services.threads import Services

SHORTEST_ROUND = 0.05  # however many hints come
LONGEST_ROUND = 1.0
CLAIM_FIRST = 0.005  # a hint wakes the claimer too, and that goes first: a new job waits for it
TASK_WAIT = 0.05  # how long a round waits for a task that has a thread of its own
FIRST_ROUND_WAIT = 10.0  # after this, `kept_up` no longer waits for such a task
MOST_TIMERS = 200  # in one round
_QUICK_TIMERS = [prefix for prefix in TIMED if prefix != DEFERRED]
Task = Callable[[float], float]  # takes the store's time, and returns when it is due again


class Upkeep:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._connection = services.connection
        self._began = services.connection.clock.now()
        self._each_round = (self._admit_due, self._fire_timers, StopRequests(services).check)
        address = services.connection.address  # a schedule may use another name for this store
        own = [s for s in services.worker.app.schedules if s.connection.address == address]
        tasks: list[Task] = [partial(rescue, services), *(partial(self._fire, s) for s in own)]
        self._due_at = dict.fromkeys(tasks, 0.0)
        self._untried = set(tasks)
        self._first_round_ends = monotonic() + FIRST_ROUND_WAIT

    def step(self) -> None:
        services, state, clock = self._services, self._services.state, self._connection.clock
        state.to_upkeep.clear()
        began, due = monotonic(), math.inf
        for task, at in self._due_at.items():
            if at <= clock.now():
                self._start(task, at)
        # Decided before due jobs are admitted, so that what those tasks made due is among them.
        is_complete = not self._untried or monotonic() > self._first_round_ends
        for task in self._each_round:
            with services.surviving("upkeep"):
                due = min(due, task(clock.now()))
        if is_complete and not state.kept_up.is_set():
            state.kept_up.set()
            state.to_claim.set()
        wait = min(due, *self._due_at.values()) - clock.now()
        wait = min(wait, services.worker.options.sleep, LONGEST_ROUND)
        if wait > 0 and state.to_upkeep.wait(wait):
            pause = max(CLAIM_FIRST, began + SHORTEST_ROUND - monotonic())
            services.closing.wait(max(0, min(due - clock.now(), pause)))

    def _start(self, task: Task, at: float) -> None:
        """Run it in a thread, as it may call the app's code: a time zone, or a hook's key."""
        awaited_until = monotonic() + TASK_WAIT

        def run() -> None:
            again = at
            with self._services.surviving("upkeep"):
                again = task(self._connection.clock.now())
            self._due_at[task] = again
            self._untried.discard(task)
            if monotonic() >= awaited_until:
                self._services.state.to_upkeep.set()

        thread = threading.Thread(target=run, name="jobkeel-upkeep-task", daemon=True)
        self._due_at[task] = math.inf
        try:
            thread.start()
        except RuntimeError:  # the system allows no more threads
            run()
        else:
            thread.join(TASK_WAIT)

    def _admit_due(self, now: float) -> float:
        heads = self._services.store.heads(1, [SCHEDULED])
        first = min((head.rank for head in heads), default=math.inf)
        if first <= now:
            self._connection.transact(timers.admit_due)
        return first

    def _fire_timers(self, now: float) -> float:
        store = self._services.store
        if store.due_cells(now, 1, [DEFERRED]):
            self._services.state.to_submit.set()
        cells = store.due_cells(now + LONGEST_ROUND, MOST_TIMERS, _QUICK_TIMERS)
        if due := [cell.key for cell in cells if cell.due is not None and cell.due <= now]:
            self._connection.transact(partial(timers.fire_timers, keys=due))
        return min((cell.due or now for cell in cells), default=math.inf)

    def _fire(self, schedule: Schedule, now: float) -> float:
        if self._services.worker.stop_reason:
            return math.inf
        upcoming = self._connection.transact(partial(schedule.fire, watched_since=self._began))
        return min(upcoming, now + 3600)
