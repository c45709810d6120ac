"""The thread that claims jobs from one connection."""

from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter
from time import monotonic

from jobkeel.model.changes import CHUNK, NO_LIMIT, Position, Query
from jobkeel.model.lanes import PRIME_SUSPECT, SCHEDULED, needs_recheck, parse_ready_lane
from jobkeel.model.records import Record, State
from jobkeel.policy import gates, leases, operations, runs
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.unit_of_work import UnitOfWork, cell_value
from jobkeel.stores.protocol import HINT_INTERVAL
from jobkeel.worker.services import choice
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob
from jobkeel.worker.shared.job_stats import START_WITHIN
from jobkeel.worker.shared.pool import Pool
from jobkeel.worker.shared.worker_state import Served

SECOND_LOOK = HINT_INTERVAL * 1.2  # a look is one try to find ready jobs and claim them
ROUTINE_LOOK = 0.25  # the longest pause while jobs are known to wait
GATE_LINGER = 60.0  # a job that a limit holds back this briefly still counts as work to do
_IN_ORDER = attrgetter("rank", "serial")
Lanes = dict[str, Served]


class Claimer:
    def __init__(self, services: Services, functions: FailureFunctions) -> None:
        self._services = services
        self._worker = worker = services.worker
        self._state = services.state
        self._functions = functions
        self._order = choice.QueueOrder(worker.options.queues, worker.options.weights)
        self._began = services.connection.clock.now()
        self._pause = self._reconcile_at = self._looked = 0.0
        self._claimed = self._fell_short = False
        self._run_times: dict[Pool, float | None] = {}  # of the pools that last had work

    def step(self) -> None:
        state, options = self._state, self._worker.options
        state.to_claim.wait(self._pause)
        state.to_claim.clear()
        now = monotonic()
        self._pause = 0.0  # if this fails, the next try need not wait
        if state.doubt_until is not None and now >= self._reconcile_at:
            self._return_unknown_claims()
        looked = None
        try:
            looked = self._look(now)
        finally:
            state.end_look(now, failed=looked is None)
        if looked and state.has_more and self._claimed:
            return
        # A producer sends no hint that closely follows another, so a hint gets a second look.
        self._pause = SECOND_LOOK if now < state.hinted + SECOND_LOOK else options.sleep
        if state.has_more or state.doubt_until is not None or options.stop_when_empty:
            self._pause = min(self._pause, ROUTINE_LOOK)

    def _look(self, now: float) -> bool:
        """Claim for each pool. Return False if the worker can take no job now."""
        state, worker = self._state, self._worker
        if worker.stop_reason or self._services.closing.is_set() or now >= state.lease.safe_until:
            return False
        is_due = state.hinted >= self._looked - SECOND_LOOK or now - self._looked >= ROUTINE_LOOK
        has_room, completed = worker.begin_look(state, self._run_times, is_due=is_due)
        if not has_room:
            return False
        # Waiting jobs become ready and never the reverse, so looking at them first misses none.
        is_last_look = worker.options.stop_when_empty and completed is not None
        is_last_look = is_last_look and state.kept_up.is_set() and not self._is_work_coming()
        self._looked = monotonic()
        lanes = self._open_lanes()
        state.record_look(has_more=bool(lanes))
        self._run_times = {}
        self._claimed = self._fell_short = False
        for pool in worker.pools:
            self._claim(pool, lanes.get(pool, {}))
        if self._fell_short and sum(map(len, lanes.values())) == 1:
            # It took all there was. Waiting for the next hint lets a stream of jobs gather.
            state.record_look(has_more=False)
        elif is_last_look and not lanes:
            state.record_look(has_more=False, drained_at=completed)
            worker.wake()
        return True

    def _open_lanes(self) -> dict[Pool, dict[Position, Served]]:
        """The first position of each lane that this worker may take from, by pool."""
        worker = self._worker
        ready = [(head, parse_ready_lane(head.lane)) for head in self._services.store.ready_heads()]
        heads = [(h, worker.served(lane)) for h, lane in ready if self._order.serves(lane.queue)]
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
        room, may_take = self._worker.room(self._state, pool, has_work=bool(heads))
        if not heads:
            return
        served = {head.lane: each for head, each in heads.items()}
        quick = {lane for lane, each in served.items() if each.quick}
        run_time = max((served[lane].stats.mean_run_time for lane in quick), default=None)
        self._run_times[pool] = run_time
        if (size := min(room.claim_size(run_time), may_take)) <= 0:
            return
        single = {lane for lane, each in served.items() if each.isolation == PRIME_SUSPECT}
        if len(served) == 1 and not single:
            order = list(served) * size
        else:
            depth, store = choice.depth_for(size, len(served)), self._services.store
            positions = list(heads) if depth == 1 else store.heads(depth, list(served))
            order = choice.choose(self._order.merge(positions), room, size, depth, quick, single)
        if order:
            self._worker.accept(self._state, pool, self._take(order, served, quick), single)

    def _take(self, order: list[str], served: Lanes, quick: set[str]) -> list[ClaimedJob]:
        if any(served[lane].isolation for lane in set(order)):
            self._wait_for_writes()
        state, lease = self._state, self._state.begin_claim()
        records = self._services.store.claim(self._worker.worker_id, Counter(order), lease.expires)
        self._claimed |= bool(records)
        self._fell_short = 0 < len(records) < len(order)
        records = self._recheck(_in_order(records, order))
        by = monotonic() + START_WITHIN
        return [ClaimedJob(r, state, served[r.lane].stats, r.lane in quick, by) for r in records]

    def _wait_for_writes(self) -> None:
        """Let a breaker count this worker's latest failures before the next job passes it."""
        state, functions, deadline = self._state, self._functions, monotonic() + START_WITHIN
        while monotonic() < deadline and (state.unwritten() or functions.delays_a_breaker):
            self._services.closing.wait(0.0005)

    def _recheck(self, records: list[Record]) -> list[Record]:
        """Leave out the jobs that a key, a limit or an earlier run does not let start now."""
        unsure = [r for r in records if (r.key or r.limits or r.runs) and needs_recheck(r)]
        if not unsure:
            return records
        refused = self._services.connection.transact(partial(_refused, claimed=unsure))
        return [record for record in records if record.id not in refused]

    def _return_unknown_claims(self) -> None:
        """Give back the jobs that the store gave to this worker in an answer that was lost."""
        began, state = monotonic(), self._state
        disown = partial(leases.disown, worker_id=self._worker.worker_id)
        state.connection.transact(partial(disown, known=state.known_claims()))
        state.end_doubt(began)
        self._reconcile_at = min(state.doubt_until or 0.0, began + 1.0)

    def _is_work_coming(self) -> bool:
        store, worker = self._services.store, self._worker
        now, linger = self._services.connection.clock.now(), worker.options.linger
        for cell in store.scan_cells(leases.WORKER, NO_LIMIT):
            other = cell_value(cell, leases.WorkerRecord)
            # A worker that has not renewed since this one began may be dead, with jobs to rescue.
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
