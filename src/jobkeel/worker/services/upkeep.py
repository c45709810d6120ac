"""The threads that do what is due: delayed jobs, cells' timers, and pruning.

Each task has a thread of its own, so none can starve another. Every worker does all of them, and
there is no leader. But a worker that has lost a race to another stands by for a while, and steps
in only if the work stops moving. So adding workers adds no conflicts.
"""

import math
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

from jobkeel.errors import Conflict, StoreUnavailable
from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import retention, timers
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.threads import Services

LONGEST_PAUSE = 1.0
# The least time between looks, however many hints come. It grows to BUSY_PAUSE while the hints
# bring nothing that is due.
SHORTEST_PAUSE, BUSY_PAUSE = 0.05, 0.25
# Seconds to wait after a hint, so that the claimer, which a new job is waiting for, goes first.
CLAIM_FIRST = 0.005
STAND_BY, STUCK_AFTER = 5.0, 0.2
HOUSEKEEPING_INTERVAL = 3.0


class Task(ABC):
    largest_chunk = CHUNK

    def __init__(self, services: Services) -> None:
        self.services = services
        self.chunk = self.largest_chunk
        self._wake: threading.Event = services.state.upkeep_event()
        self._stand_by_until = 0.0
        self._first: tuple[Hashable, float] = (None, 0.0)  # what was due first, and since when
        self._rest = SHORTEST_PAUSE

    @abstractmethod
    def look(self, now: float) -> tuple[Hashable, float]:
        """What comes first, and when it is due."""

    @abstractmethod
    def act(self) -> bool:
        """Do a chunk of what is due. Return False if another worker got there first."""

    def step(self) -> None:
        clock, began = self.services.connection.clock, monotonic()
        self._wake.clear()
        first, due = self.look(clock.now())
        if first != self._first[0]:
            self._first = first, began
        if due > clock.now():
            self._sleep(began, due - clock.now())
        elif began < self._stand_by_until and began - self._first[1] < STUCK_AFTER:
            self.services.closing.wait(STUCK_AFTER * random.uniform(1, 1.5))
        else:
            self._try()

    def _try(self) -> None:
        """A chunk that failed is tried again smaller, in case its size was the cause."""
        has_won = False
        try:
            has_won = self.act()
            self.chunk = min(2 * self.chunk, self.largest_chunk)
        except (Conflict, StoreUnavailable):
            self.chunk = max(1, self.chunk // 4)
            raise
        finally:
            self._stand_by_until = 0.0 if has_won else monotonic() + STAND_BY
            self._rest = SHORTEST_PAUSE

    def _sleep(self, began: float, until_due: float) -> None:
        pause = min(until_due, self.services.worker.options.sleep, LONGEST_PAUSE)
        if not self._wake.wait(pause):
            self._rest = SHORTEST_PAUSE
            return
        rest = max(CLAIM_FIRST, began + self._rest - monotonic())
        is_busy = monotonic() - began < 2 * BUSY_PAUSE
        self._rest = min(1.5 * self._rest, BUSY_PAUSE) if is_busy else SHORTEST_PAUSE
        self.services.closing.wait(max(0, min(began + until_due - monotonic(), rest)))


class DueJobs(Task):
    def look(self, now: float) -> tuple[Hashable, float]:
        heads = self.services.store.heads(1, [SCHEDULED])
        return (heads[0], heads[0].rank) if heads else (None, math.inf)

    def act(self) -> bool:
        self.services.connection.transact(partial(timers.admit_due, most=self.chunk), patience=0)
        return True


class Timers(Task):
    def __init__(self, services: Services, prefixes: Sequence[str], chunk: int) -> None:
        self.largest_chunk = chunk
        super().__init__(services)
        self._prefixes = prefixes
        self._due: list[str] = []
        self._failed: dict[str, float] = {}  # they get a turn of their own, after the others

    def look(self, now: float) -> tuple[Hashable, float]:
        self._failed = {key: at for key, at in self._failed.items() if at > now}
        most = self.chunk + len(self._failed)
        cells = self.services.store.due_cells(now + LONGEST_PAUSE, most, self._prefixes)
        dues = {c.key: max(c.due or now, self._failed.get(c.key, 0.0)) for c in cells}
        self._due = [key for key, due in dues.items() if due <= now]
        first = min(cells, key=lambda cell: dues[cell.key], default=None)
        return ((first.key, first.version), dues[first.key]) if first else (None, math.inf)

    def fire(self, unit: UnitOfWork, keys: list[str]) -> None:
        timers.fire_timers(unit, keys)

    def act(self) -> bool:
        if not self._due:  # the first has come due since the look
            return True

        def fire(unit: UnitOfWork) -> bool:
            self.fire(unit, self._due)
            return bool(unit.changed_cells)

        try:
            return self.services.connection.transact(fire, patience=0.1)
        except StoreUnavailable:
            raise
        except Exception:
            # One that waits for a lock, or cannot be read, must not hold up the rest.
            self.chunk = max(1, len(self._due) // 4)
            if len(self._due) == 1:
                self._failed[self._due[0]] = self.services.connection.clock.now() + LONGEST_PAUSE
            raise


class Housekeeping:
    """Deletes the jobs whose retention has ended, and lets the store tidy itself."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._chunk = CHUNK

    def step(self) -> None:
        services, chunk, is_behind = self._services, self._chunk, False
        self._chunk = max(1, chunk // 4)  # unless it gets through
        with suppress(Conflict):  # another worker is at it
            prune = partial(self._prune, most=chunk)
            is_behind = services.connection.transact(prune, patience=0) == chunk
        self._chunk = min(2 * chunk, CHUNK)
        services.store.tidy()
        services.closing.wait(0.01 if is_behind else HOUSEKEEPING_INTERVAL * random.uniform(0.7, 1))

    def _prune(self, unit: UnitOfWork, most: int) -> int:
        expired = self._services.store.expired(unit.now, most)
        retention.prune(unit, expired)
        return len(expired)
