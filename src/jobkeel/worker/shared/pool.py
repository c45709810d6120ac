"""A pool: children of one mode, the jobs that wait for them, and how many children."""

import math
from collections import deque
from collections.abc import Callable
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.worker.protocol import Setup
from jobkeel.worker.shared.child import Child
from jobkeel.worker.shared.connection_state import ClaimedJob, Done
from jobkeel.worker.shared.job_stats import CLAIM_AHEAD

SCALE_UP_AFTER = 1.0  # seconds for which jobs have waited with no free slot
SCALE_DOWN_AFTER = 10.0
LONGEST_START_PAUSE = 10.0
LONGEST_MESSAGE = 250  # jobs; a child reads a whole message before it starts the first
LARGEST_CLAIM = 3000
MOST_AHEAD = 4000  # bounds the supervisor's memory, however quick the jobs are
OVERHEAD = 0.00002  # seconds that a child spends on a job besides the job's own time
_GO_TOGETHER = attrgetter("quick", "source")  # what the jobs of one message have in common


class Room(NamedTuple):
    free: int  # slots with nothing to do
    flowing: int  # slots that are free, or that run quick jobs
    queued: int  # jobs that were claimed ahead and have not started

    def claim_size(self, mean_run_time: float | None) -> int:
        """How many jobs to claim. `mean_run_time` is None unless they are quick."""
        if mean_run_time is None:
            return min(self.free, LARGEST_CLAIM)
        ahead = min(int(self.flowing * CLAIM_AHEAD / (mean_run_time + OVERHEAD)), MOST_AHEAD)
        # Waiting until half of the queued jobs have run keeps claims large.
        if not self.free and self.queued > ahead // 2:
            return 0
        return min(self.free + max(0, ahead - self.queued), LARGEST_CLAIM)


class Pool:
    def __init__(self, setup: Setup, done: Done, *, least: int, usual: int, most: int) -> None:
        self.setup = setup
        self.children: list[Child] = []
        self.backlog: deque[ClaimedJob] = deque()
        self._done = done
        self._least, self._usual, self._most = least, usual, max(usual, most)
        self._wanted = least
        self._starved_since: dict[object, float] = {}  # by source
        self._failed_starts = 0
        self._start_at = 0.0
        self.unready_since: float | None = None  # it needs a child, and has none that is ready

    @property
    def can_grow(self) -> bool:
        return self._wanted < self._most

    def room(self, now: float) -> Room:
        free = sum(child.free for child in self.children)
        queued = sum(max(0, len(child.jobs) - child.slots) for child in self.children)
        flowing = sum(child.flowing(now) for child in self.children)
        waiting = len(self.backlog)
        return Room(max(0, free - waiting), flowing, queued + max(0, waiting - free))

    def dispatch(self, now: float) -> None:
        """Spread the backlog evenly. Only quick jobs queue in a child, and only in a solo one."""
        backlog = self.backlog
        takers = [child for child in self.children if child.flowing(now)] if backlog else []
        while backlog and takers:
            child = min(takers, key=lambda taker: len(taker.jobs))
            may_queue = child.solo and backlog[0].quick
            total = len(backlog) + sum(len(taker.jobs) for taker in takers)
            count = max(1, math.ceil(total / len(takers)) - len(child.jobs))
            count = min(count, LONGEST_MESSAGE if may_queue else child.free)
            if not count:
                return
            _, together = next(groupby(islice(backlog, count), _GO_TOGETHER))
            child.assign([backlog.popleft() for _ in list(together)], now)
            if not may_queue and not child.free:
                takers.remove(child)

    def return_late(self, now: float) -> None:
        while self.backlog and self.backlog[0].start_by < now:
            self._done(self.backlog.popleft(), Outcome(Ending.RETURNED))

    def record_demand(self, source: object, now: float, *, starved: bool) -> bool:
        """Record whether one source's jobs wait with no slot. Return whether to add a child."""
        if not starved:
            self._starved_since.pop(source, None)
            return False
        if not self.can_grow or sum(child.ready for child in self.children) < self._wanted:
            return False
        since = self._starved_since.setdefault(source, now)
        if self._wanted >= self._usual and now - since < SCALE_UP_AFTER:
            return False
        self._wanted += 1
        return True

    def resize(self, now: float, start: Callable[[Setup], Child]) -> None:
        for child in self.children:
            is_idle = child.is_open and not child.jobs and now - child.idle_since > SCALE_DOWN_AFTER
            if is_idle and self._wanted > self._least:
                self._wanted -= 1
                child.dismiss(now)
        while sum(not c.retiring for c in self.children) < self._wanted and now >= self._start_at:
            self.unready_since = self.unready_since or now
            self.children.append(start(self.setup))

    def remove(self, child: Child, now: float) -> None:
        self.children.remove(child)
        if child.ready:
            self._failed_starts = 0
        else:
            self.pause_starts(now)

    def pause_starts(self, now: float) -> None:
        self._failed_starts += 1
        pause = 0.1 * 2 ** min(self._failed_starts, 10)
        self._start_at = now + min(pause, LONGEST_START_PAUSE)
