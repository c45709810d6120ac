"""The claimer's dealings with limits: permits for the jobs it claims, and lines to claim from."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence, Set
from time import monotonic

from jobkeel.engine.permits import Permits
from jobkeel.model.changes import Position
from jobkeel.model.lanes import is_line
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.policy.fairness import Fairness
from jobkeel.policy.turns import Turn
from jobkeel.policy.visits import Request
from jobkeel.policy.workers import LiveWorkers
from jobkeel.worker.services.backlogs import Backlogs
from jobkeel.worker.services.line_order import LineOrder
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob
from jobkeel.worker.shared.worker_state import Served

START_MARGIN = 0.03  # a job's own code may begin this long after its child has begun it
WORKERS_LIFETIME = 0.5


class Limits:
    """Gets and frees permits for the claimer. It is the `Visitor` of `policy/visits.py`."""

    def __init__(
        self, services: Services, served: Callable[[str], Served | None], fairness: Fairness
    ) -> None:
        self._services = services
        self._served = served
        self._connection = services.connection
        self._permits = Permits(services.connection, self)
        self._lock = threading.Lock()  # for `close`, which another thread calls
        self._unstarted: list[ClaimedJob] = []  # those with a rate's permit
        self._order = LineOrder(services.store, fairness)
        self._backlogs = Backlogs(services.connection, self._permits)
        self._workers: tuple[float, LiveWorkers] | None = None
        self.id, self.lease = services.worker.worker_id, services.worker.app.lease

    # As a visitor

    @property
    def slots(self) -> int:
        return self._services.worker.capacity().slots

    def serves(self, lane: str) -> bool:
        return self._served(lane) is not None

    def jobs_per_second(self, lane: str) -> float:
        served = self._served(lane)
        if served is None:
            return 1.0
        slots = max(1, sum(child.slots for child in served.pool.children))
        return slots / (served.stats.mean_run_time + 0.002)

    def can_start(self, turn: Turn) -> bool:
        if self._workers is None or monotonic() > self._workers[0]:
            workers = LiveWorkers(self._connection.unit_of_work())
            self._workers = monotonic() + WORKERS_LIFETIME, workers
        return self._workers[1].can_start(turn)

    # For the claimer

    def collect(self) -> None:
        """Take note of the jobs that have started or ended."""
        offset = self._connection.store_clock.offset
        for job in self._services.state.take_released():
            assert job.outcome is not None
            began = job.outcome.started or (job.began or monotonic()) + offset
            started_by = min(began + START_MARGIN, job.outcome.finished or math.inf)
            # A bulk call that is split has started, though none of its jobs counts it as a run.
            ending = Ending.INTERRUPTED if job.outcome.bulk_size else job.outcome.ending
            self._permits.ended(job.record, ending, started_by)
        if self._unstarted:
            waiting, self._unstarted = self._unstarted, []
            for job in waiting:
                if job.began is not None and monotonic() > job.began + START_MARGIN:
                    self._permits.started(job.record, job.began + START_MARGIN + offset)
                elif job.outcome is None:
                    self._unstarted.append(job)

    def line_positions(self) -> list[Position]:
        """One for each waiter that it has a permit for, to merge with the ready lanes' jobs."""
        return self._order.positions(self._permits.open_lines(self._now()))

    def resting_lanes(self) -> Set[str]:
        return self._backlogs.resting_lanes(lambda: self.has_lines)

    def with_extra(self, quotas: Counter[str]) -> Counter[str]:
        return self._backlogs.with_extra(quotas)

    def admit(
        self,
        claimed: list[Record],
        others: dict[str, list[Record]],
        quotas: Counter[str],
        places: int,
    ) -> dict[str, Sequence[Limit] | None]:
        """For each job that has limits: those that it has passed, or None if it has gone back.

        Of the `others` in a bulk call, it leaves only those that may run.
        """
        registry = self._services.worker.app.registry
        requests = [
            Request(job, registry[job.name].own_limits(job), others.get(job.id, ()))
            for job in claimed
            if job.limits
        ]
        on_offer, jobs = self._order.on_offer, [job for job, *_ in requests]
        if not requests and not on_offer:
            return {}
        got = Counter(job.lane for job in jobs)
        for line in on_offer.keys() & quotas.keys():
            if got[line] < quotas[line]:
                self._permits.found_empty(on_offer[line], line)
                self._backlogs.note_empty(line)
        self._order.note_claim(jobs)
        passed: dict[str, Sequence[Limit] | None] = {job.id: None for job in jobs}
        places -= len(claimed) - len(requests)
        from_ready = [each for each in requests if not is_line(each.job.lane)]
        crowd = self._backlogs.park_crowd(from_ready[max(1, places) :])
        asking = [each for each in requests if each.job.id not in crowd] if crowd else requests
        with self._lock:
            # A hint may announce that a limit was paused, so gates read before it must be read
            # again.
            self._permits.forget_seen(before=self._services.state.hinted)
            result = self._permits.visit(asking, places)
        self._order.note_visit(jobs, result.invited)
        self._backlogs.note_parked(result.parked, crowd.values(), got, quotas)
        others |= {
            each.job.id: list(each.others) for each in result.granted if each.job.id in others
        }
        return passed | {job.id: limits for job, limits, _ in result.granted}

    def hand_out(
        self,
        passed: dict[str, Sequence[Limit] | None],
        records: list[Record],
        jobs: list[ClaimedJob],
    ) -> None:
        """Tie the permits to the jobs that go on to run, and take back those of the others."""
        for job in jobs:
            job.limits = passed.get(job.record.id) or ()
            if any(limit.kind == "rate" for limit in job.limits):
                self._unstarted.append(job)
        kept = {job.record.id for job in jobs if job.limits}
        for record in records:
            if record.id not in kept:
                self._permits.ended(record, Ending.RETURNED, 0.0)

    def visit_if_due(self, *, keeps_spare: bool) -> None:
        if not self._permits.is_idle:
            with self._lock:
                self._permits.visit(keeps_spare=keeps_spare)

    def pause(self) -> float:
        """How long the claimer may sleep."""
        if self._permits.is_idle:
            return math.inf
        now = self._now()
        wait = self._permits.next_moment(now) - now
        return max(0.0, min(wait, 2 * START_MARGIN if self._unstarted else math.inf))

    @property
    def has_lines(self) -> bool:
        return self._permits.has_lines or bool(self._order.invited)

    @property
    def is_busy_with_lines(self) -> bool:
        return self._order.is_busy

    def close(self) -> None:
        """Report what is left to report, unless the claimer is stuck in a visit."""
        if self._lock.acquire(timeout=1.0):
            self.collect()
            self._permits.visit(keeps_spare=False)

    def _now(self) -> float:
        return monotonic() + self._connection.store_clock.offset
