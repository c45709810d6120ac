"""The thread that claims jobs from one connection."""

from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter
from time import monotonic

from jobkeel.model.changes import CHUNK, NO_LIMIT, Position, Query
from jobkeel.model.lanes import PRIME_SUSPECT, SCHEDULED, needs_recheck
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record, State
from jobkeel.policy import gates, leases, operations, runs
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.unit_of_work import UnitOfWork, cell_value
from jobkeel.stores.protocol import HINT_INTERVAL
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared import choice
from jobkeel.worker.shared.claims import START_WITHIN, ClaimedJob
from jobkeel.worker.shared.pool import Pool
from jobkeel.worker.shared.worker_state import Served

MOST_UNWRITTEN = 3000
SECOND_LOOK = HINT_INTERVAL * 1.2
ROUTINE_LOOK = 0.25
GATE_LINGER = 60.0  # a job that a limit holds back this briefly still counts as work to do
_IN_ORDER = attrgetter("rank", "serial")


class Claimer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = services.worker
        self._began = services.connection.clock.now()
        self._pause = 0.0
        self._reconcile_at = 0.0
        self._looked = 0.0
        self._claimed = self._fell_short = False
        self._run_times: dict[
            Pool, float | None
        ] = {}  # of the pools that had work at the last look

    def step(self) -> None:
        services, worker = self._services, self._worker
        services.to_claim.wait(self._pause)
        services.to_claim.clear()
        now = monotonic()
        self._pause = 0.0  # if this fails, the next try need not wait
        if services.doubt_until is not None and now >= self._reconcile_at:
            self._return_unknown_claims()
        with worker.lock:
            is_able = services.claiming = self._is_able(now)
            completed = None if services.held else worker.completed
        try:
            if is_able:
                self._claim_for_each_pool(completed)
        finally:
            services.claiming = False
        if now < services.safe_until and not services.write_failing:
            services.polled = now
        if is_able and services.has_more and self._claimed:
            return
        # A producer leaves out a hint that closely follows another.
        is_recent = now < services.hinted + SECOND_LOOK
        self._pause = SECOND_LOOK if is_recent else worker.options.sleep
        if services.has_more or services.doubt_until is not None or worker.options.stop_when_empty:
            self._pause = min(self._pause, ROUTINE_LOOK)

    def _is_able(self, now: float) -> bool:
        services, worker = self._services, self._worker
        if worker.stop_reason or services.closing.is_set() or now >= services.safe_until:
            return False
        is_due = services.hinted >= self._looked - SECOND_LOOK or now - self._looked >= ROUTINE_LOOK
        services.has_more |= is_due  # for all it knows
        if worker.may_take <= 0 or len(services.finished) + services.writing > MOST_UNWRITTEN:
            return False
        if is_due or not self._run_times:
            return any(pool.can_grow or pool.room(now).flowing for pool in worker.pools)
        return any(
            pool.room(now).claim_size(mean_run_time)
            for pool, mean_run_time in self._run_times.items()
        )

    def _claim_for_each_pool(self, completed: int | None) -> None:
        services, worker = self._services, self._worker
        self._claimed = False
        # Work flows toward ready, so looking at what is to come first misses nothing.
        is_last_look = worker.options.stop_when_empty and completed is not None and services.kept_up
        is_last_look = is_last_look and not self._is_work_coming()
        self._looked = monotonic()
        lanes = self._open_lanes()
        services.has_more = bool(lanes)
        self._run_times = {}
        self._fell_short = False
        for pool in worker.pools:
            self._claim(pool, lanes.get(pool, {}))
        if self._fell_short and sum(map(len, lanes.values())) == 1:
            # It took all there was. Waiting for the next hint lets a stream of jobs gather.
            services.has_more = False
        services.drained_at = completed if is_last_look and not lanes else None
        if services.drained_at is not None:
            worker.wake()

    def _open_lanes(self) -> dict[Pool, dict[Position, Served]]:
        """The first position of each lane that this worker may take from, by pool."""
        worker = self._worker
        heads = [(head, worker.served(head.lane)) for head in self._services.store.ready_heads()]
        lanes: dict[Pool, dict[Position, Served]] = defaultdict(dict)
        if any(served for _, served in heads):
            control = operations.control(self._services.connection.unit_of_work())
            for head, served in heads:
                if served is None or control.is_paused(served.queue):
                    continue
                if served.isolation != PRIME_SUSPECT or worker.prime_suspect is None:
                    lanes[served.pool][head] = served
        return lanes

    def _claim(self, pool: Pool, heads: dict[Position, Served]) -> None:
        services, worker = self._services, self._worker
        served = {head.lane: each for head, each in heads.items()}
        quick = {lane for lane, each in served.items() if each.quick}
        mean_run_time = max((served[lane].stats.mean_run_time for lane in quick), default=None)
        if heads:
            self._run_times[pool] = mean_run_time
        with worker.lock:
            room = pool.room(monotonic())
            size = min(room.claim_size(mean_run_time), worker.may_take) if heads else 0
            if pool.record_demand(services, monotonic(), starved=bool(heads) and not room.free):
                worker.wake()
        if size <= 0:
            return
        single = {lane for lane, each in served.items() if each.isolation == PRIME_SUSPECT}
        if len(served) == 1 and not single:
            order = list(served) * size
        else:
            depth = choice.depth_for(size, len(served))
            positions = list(heads) if depth == 1 else services.store.heads(depth, list(served))
            order = choice.choose(worker.order.merge(positions), room, size, depth, quick, single)
        if order:
            self._take(pool, order, served, quick)

    def _take(
        self, pool: Pool, order: list[str], served: dict[str, Served], quick: set[str]
    ) -> None:
        services, worker = self._services, self._worker
        if any(served[lane].isolation for lane in set(order)):
            self._wait_for_writes()
        until = services.lease_expires
        earlier_doubt, services.doubt_until = services.doubt_until, services.lease_until
        records = services.store.claim(worker.worker_id, Counter(order), until)
        self._claimed |= bool(records)
        self._fell_short = 0 < len(records) < len(order)
        records = self._recheck(_in_order(records, order))
        now = monotonic()
        jobs = [
            ClaimedJob(r, services, served[r.lane].stats, r.lane in quick, now + START_WITHIN)
            for r in records
        ]
        with worker.lock:
            services.held.update(jobs)
            services.doubt_until = earlier_doubt
            # Another connection's claim may have come in meanwhile.
            kept = 0 if worker.stop_reason else max(0, worker.may_take)
            worker.allowance -= len(jobs)
            for job in jobs[kept:]:
                worker.done(job, Outcome(Ending.RETURNED))
                services.to_write.set()
            del jobs[kept:]
            if jobs and served[jobs[-1].record.lane].isolation == PRIME_SUSPECT:
                worker.prime_suspect = jobs[-1]
                if leases.needs_whole_worker(jobs[-1].record):
                    worker.isolate(jobs.pop())
            pool.backlog.extend(jobs)
            pool.dispatch(now)
            if worker.sleeping or any(child.unsent for child in pool.children):
                worker.sleeping = False
                worker.wake()

    def _wait_for_writes(self) -> None:
        """Let a breaker hear of this worker's failures before the next job passes it."""
        services, deadline = self._services, monotonic() + START_WITHIN
        while monotonic() < deadline and (
            services.finished or services.writing or services.callbacks.has_fresh_verdict
        ):
            services.closing.wait(0.0005)

    def _recheck(self, records: list[Record]) -> list[Record]:
        careful = [r for r in records if (r.key or r.limits or r.runs) and needs_recheck(r)]
        if not careful:
            return records
        refused = self._services.connection.transact(partial(_refused, claimed=careful))
        return [record for record in records if record.id not in refused]

    def _return_unknown_claims(self) -> None:
        """Give back jobs that are this worker's in the store, but whose claim it never heard of."""
        services = self._services
        began = monotonic()
        with services.worker.lock:
            known = {(job.record.id, job.record.claim) for job in services.held}
        services.connection.transact(
            partial(leases.disown, worker_id=services.worker.worker_id, known=known)
        )
        # The store refuses a claim after the lease that it named, so a look after that is final.
        if services.doubt_until is not None and began > services.doubt_until:
            services.doubt_until = None
        self._reconcile_at = min(services.doubt_until or 0.0, began + 1.0)

    def _is_work_coming(self) -> bool:
        store, worker = self._services.store, self._worker
        now, linger = self._services.connection.clock.now(), worker.options.linger
        for cell in store.scan_cells(leases.WORKER, NO_LIMIT):
            other = cell_value(cell, leases.WorkerRecord)
            # One that has not renewed since this worker began may be dead, with jobs to rescue.
            is_doubtful = other.renewed < self._began or other.expires < now
            held = Query(states=(State.RUNNING,), worker=other.id, limit=1)
            if is_doubtful and other.id != worker.worker_id and store.search(held):
                return True
        for cell in store.due_cells(now + max(linger, GATE_LINGER), CHUNK, [gates.GATE]):
            if cell_value(cell, gates.Gate).waiters:
                return True
        is_soon = any(head.rank <= now + linger for head in store.heads(1, [SCHEDULED]))
        return is_soon or bool(store.due_cells(now, 1, TIMED))


def _refused(unit: UnitOfWork, claimed: list[Record]) -> set[str]:
    current = unit.jobs(record.id for record in claimed)
    mine = [current[r.id] for r in claimed if runs.is_same_run(r, current.get(r.id))]
    return {r.id for r in claimed} - {r.id for r in mine if runs.recheck(unit, r)}


def _in_order(records: list[Record], order: list[str]) -> list[Record]:
    records.sort(key=_IN_ORDER)
    if len(set(order)) == 1:
        return records
    by_lane: dict[str, list[Record]] = defaultdict(list)
    for record in reversed(records):
        by_lane[record.lane].append(record)
    return [by_lane[lane].pop() for lane in order if by_lane[lane]]
