"""The claimer's dealings with limits: permits for the jobs it claims, and lines to claim from."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence, Set
from functools import partial
from time import monotonic

from jobkeel.engine.permits import Permits
from jobkeel.model.changes import NO_LIMIT, Position
from jobkeel.model.lanes import is_line, parameter_names, ready_lane_of
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.policy import leases, operations
from jobkeel.policy.fairness import Fairness, fair_of
from jobkeel.policy.leases import WorkerRecord
from jobkeel.policy.turns import Turn
from jobkeel.policy.unit_of_work import cell_value
from jobkeel.policy.visits import Request, park_all
from jobkeel.worker.services.choice import FEW_LANES
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob
from jobkeel.worker.shared.worker_state import Served

START_MARGIN = 0.03  # a job's own code may begin this long after its child has begun it
OTHERS_LIFETIME = 0.5
BUSY_FOR = 0.1  # seconds after claiming a waiter for which the worker counts as busy with lines
REST = 20  # after parking a crowd, its lane is left alone this many times as long as that took
# The most jobs to claim at once only to park them, and the fewest worth a commit of their own.
MOST_SORTED, SMALLEST_CROWD = 500, 10


class Limits:
    """Gets and frees permits for the claimer. It is the `Visitor` of `policy/visits.py`."""

    def __init__(
        self, services: Services, served: Callable[[str], Served | None], fairness: Fairness
    ) -> None:
        self._fairness = fairness
        self._services = services
        self._served = served
        self._connection = services.connection
        self._permits = Permits(services.connection, self)
        self._lock = threading.Lock()  # for `close`, which another thread calls
        self._unstarted: list[ClaimedJob] = []  # those with a rate's permit
        self._latest: dict[str, Position] = {}  # by gate: how the job last taken from it ranked
        self._asked: dict[str, str] = {}  # the gate of each line on offer
        self._to_sort: dict[str, int] = {}
        self._resting: dict[str, float] = {}
        self._took_waiter = -math.inf
        self._full: set[str] = set()  # the gates at which the latest visit parked jobs
        # Invited jobs of fair lanes. They go first, as their keys' next turns may be far off.
        self._invited: list[Position] = []
        self._waiters_go_first = False  # fair waiters and fair jobs that are ready alternate
        self._others: tuple[float, list[WorkerRecord], operations.Control] | None = None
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
        if self._others is None or monotonic() > self._others[0]:
            cells = self._services.store.scan_cells(leases.WORKER, NO_LIMIT)
            workers = [cell_value(cell, WorkerRecord) for cell in cells]
            control = operations.control(self._connection.unit_of_work())
            self._others = monotonic() + OTHERS_LIFETIME, workers, control
        _, workers, control = self._others
        names, now = parameter_names(turn.parameters), self._connection.clock.now()
        return not control.is_paused(turn.queue) and any(
            worker.expires > now and worker.can_run(turn.queue, turn.name, names)
            for worker in workers
        )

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
        by_gate: dict[str, tuple[list[str], int]] = {}
        self._asked = {}
        for line, (gate, count) in self._permits.open_lines(self._now()).items():
            by_gate.setdefault(gate, ([], min(count, MOST_SORTED)))[0].append(line)
            self._asked[line] = gate
        positions, self._invited = self._invited, []
        for gate, (lines, count) in by_gate.items():
            if len(lines) > 1:
                lines = [head.lane for head in sorted(self._fronts_of(lines, count))]
            rank, serial, _ = self._latest.get(gate, (-math.inf, 0, ""))
            order = lines[:count] if len(set(lines)) > 1 else lines[:1] * count
            if self._waiters_go_first and any(map(fair_of, order)):
                serial = -len(order)
            positions += [Position(rank, serial + n, line) for n, line in enumerate(order)]
        return positions

    def _fronts_of(self, lines: list[str], count: int) -> list[Position]:
        """Waiters go in order of arrival, but fair ones in their keys' turns."""
        fair = self._fairness.in_turn(Position(0, 0, line) for line in lines if fair_of(line))
        read = [each.lane for each in sorted(fair)[: max(FEW_LANES, count)]]
        others = [line for line in lines if not fair_of(line)]
        found = self._services.store.heads(count, read + others)
        if not fair:
            return found
        for line in set(read).difference(each.lane for each in found):
            self._fairness.charge(line, 0, 1)  # move an empty line back, so that others get read
        in_turn = self._fairness.in_turn(each for each in found if fair_of(each.lane))
        by_arrival = enumerate(sorted(each for each in found if not fair_of(each.lane)))
        return self._fairness.alternate(in_turn, [Position(0, n, e.lane) for n, e in by_arrival])

    def resting_lanes(self) -> Set[str]:
        """Ready lanes not to claim from for now, as parking their backlog leaves permits unused."""
        if self._resting:
            now, has_lines = monotonic(), self.has_lines
            self._resting = {
                k: until for k, until in self._resting.items() if until > now and has_lines
            }
        return self._resting.keys()

    def with_extra(self, quotas: Counter[str]) -> Counter[str]:
        """Where most jobs had to be parked, claim many more, to clear the lane in few commits."""
        if self._to_sort:
            quotas.update({lane: self._to_sort.pop(lane) for lane in quotas.keys() & self._to_sort})
        return quotas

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
        if not requests and not self._asked:
            return {}
        got = Counter(job.lane for job, *_ in requests)
        for line in self._asked.keys() & quotas.keys():
            if got[line] < quotas[line]:
                self._permits.found_empty(self._asked[line])
                self._resting.pop(ready_lane_of(line), None)
        if len(self._latest) > 10_000:
            self._latest.clear()
        for job, *_ in requests:
            if is_line(job.lane):
                self._took_waiter = monotonic()
                self._latest[self._asked[job.lane]] = Position(-job.priority, job.serial, "")
        passed: dict[str, Sequence[Limit] | None] = {job.id: None for job, *_ in requests}
        places -= len(claimed) - len(requests)
        crowd = self._park_crowd([r for r in requests if not is_line(r.job.lane)][max(1, places) :])
        asking = [each for each in requests if each.job.id not in crowd] if crowd else requests
        with self._lock:
            # A hint may announce that a limit was paused, so gates read before it must be read
            # again.
            self._permits.forget_seen(before=self._services.state.hinted)
            result = self._permits.visit(asking, places)
        self._waiters_go_first = not any(is_line(job.lane) for job, *_ in requests)
        if result.invited and requests:
            rank = min(-job.priority for job, *_ in requests)
            self._invited = [Position(rank, -1, lane) for lane in result.invited]
        self._full = {job.limits[0].gate for job in result.parked if len(job.limits) == 1}
        for lane, count in Counter(job.lane for job in (*result.parked, *crowd.values())).items():
            if 2 * count >= got[lane] == quotas[lane]:
                self._to_sort[lane] = min(4 * count, MOST_SORTED)
        others |= {
            each.job.id: list(each.others) for each in result.granted if each.job.id in others
        }
        return passed | {job.id: limits for job, limits, _ in result.granted}

    def _park_crowd(self, extra: list[Request]) -> dict[str, Record]:
        """Park the jobs whose one limit has just refused others, in a commit that writes no gate.

        In a visit, they would all be written again each time it loses the race for a gate.
        """
        crowd = [
            (job, own[0])
            for job, own, others in extra
            if len(job.limits) == len(own) == 1 and own[0].gate in self._full and not others
        ]
        if len(crowd) < SMALLEST_CROWD:
            return {}
        began = monotonic()
        self._connection.transact(partial(park_all, claimed=crowd))
        until = monotonic() + REST * (monotonic() - began)
        for job, limit in crowd:
            if limit.fixed and self._permits.is_using(limit.gate):
                self._resting[job.lane] = until
        return {job.id: job for job, _ in crowd}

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
        return self._permits.has_lines or bool(self._invited)

    @property
    def is_busy_with_lines(self) -> bool:
        return monotonic() - self._took_waiter < BUSY_FOR

    def close(self) -> None:
        """Report what is left to report, unless the claimer is stuck in a visit."""
        if self._lock.acquire(timeout=1.0):
            self.collect()
            self._permits.visit(keeps_spare=False)

    def _now(self) -> float:
        return monotonic() + self._connection.store_clock.offset
