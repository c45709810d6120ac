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
from jobkeel.worker import choice
from jobkeel.worker.desk import Served
from jobkeel.worker.held import HOLD, Held
from jobkeel.worker.link import Link
from jobkeel.worker.pool import Pool

MOST_UNWRITTEN = 3000
SECOND_LOOK = HINT_INTERVAL * 1.2
ROUTINE_LOOK = 0.25
GATE_LINGER = 60.0  # a job that a limit holds back this briefly still counts as work to do
_IN_ORDER = attrgetter("rank", "serial")


class Claimer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._desk = link.desk
        self._began = link.connection.clock.now()
        self._pause = 0.0
        self._reconcile_at = 0.0
        self._looked = 0.0
        self._claimed = self._fell_short = False
        self._paces: dict[Pool, float | None] = {}  # of the pools that had work at the last look

    def step(self) -> None:
        link, desk = self._link, self._desk
        link.to_claim.wait(self._pause)
        link.to_claim.clear()
        now = monotonic()
        self._pause = 0.0  # if this fails, the next try need not wait
        if link.doubt_until is not None and now >= self._reconcile_at:
            self._return_unknown_claims()
        with desk.lock:
            is_able = link.claiming = self._is_able(now)
            completed = None if link.held else desk.completed
        try:
            if is_able:
                self._claim_for_each_pool(completed)
        finally:
            link.claiming = False
        if now < link.safe_until and not link.write_failing:
            link.polled = now
        if is_able and link.has_more and self._claimed:
            return
        # A producer leaves out a hint that closely follows another.
        is_recent = now < link.hinted + SECOND_LOOK
        self._pause = SECOND_LOOK if is_recent else desk.options.sleep
        if link.has_more or link.doubt_until is not None or desk.options.stop_when_empty:
            self._pause = min(self._pause, ROUTINE_LOOK)

    def _is_able(self, now: float) -> bool:
        link, desk = self._link, self._desk
        if desk.stop_reason or link.closing.is_set() or now >= link.safe_until:
            return False
        is_due = link.hinted >= self._looked - SECOND_LOOK or now - self._looked >= ROUTINE_LOOK
        link.has_more |= is_due  # for all it knows
        if desk.may_take <= 0 or len(link.finished) + link.writing > MOST_UNWRITTEN:
            return False
        if is_due or not self._paces:
            return any(pool.can_grow or pool.room(now).flowing for pool in desk.pools)
        return any(pool.room(now).claim_size(pace) for pool, pace in self._paces.items())

    def _claim_for_each_pool(self, completed: int | None) -> None:
        link, desk = self._link, self._desk
        self._claimed = False
        # Work flows toward ready, so looking at what is to come first misses nothing.
        is_last_look = desk.options.stop_when_empty and completed is not None and link.kept_up
        is_last_look = is_last_look and not self._is_work_coming()
        self._looked = monotonic()
        lanes = self._open_lanes()
        link.has_more = bool(lanes)
        self._paces = {}
        self._fell_short = False
        for pool in desk.pools:
            self._claim(pool, lanes.get(pool, {}))
        if self._fell_short and sum(map(len, lanes.values())) == 1:
            # It took all there was. Waiting for the next hint lets a stream of jobs gather.
            link.has_more = False
        link.drained_at = completed if is_last_look and not lanes else None
        if link.drained_at is not None:
            desk.wake()

    def _open_lanes(self) -> dict[Pool, dict[Position, Served]]:
        """The first position of each lane that this worker may take from, by pool."""
        desk = self._desk
        heads = [(head, desk.served(head.lane)) for head in self._link.store.ready_heads()]
        lanes: dict[Pool, dict[Position, Served]] = defaultdict(dict)
        if any(served for _, served in heads):
            control = operations.control(self._link.connection.unit_of_work())
            for head, served in heads:
                if served is None or control.is_paused(served.queue):
                    continue
                if served.isolation != PRIME_SUSPECT or desk.prime_suspect is None:
                    lanes[served.pool][head] = served
        return lanes

    def _claim(self, pool: Pool, heads: dict[Position, Served]) -> None:
        link, desk = self._link, self._desk
        served = {head.lane: each for head, each in heads.items()}
        quick = {lane for lane, each in served.items() if each.quick}
        pace = max((served[lane].kind.pace for lane in quick), default=None)
        if heads:
            self._paces[pool] = pace
        with desk.lock:
            room = pool.room(monotonic())
            size = min(room.claim_size(pace), desk.may_take) if heads else 0
            if pool.note_demand(link, monotonic(), starved=bool(heads) and not room.free):
                desk.wake()
        if size <= 0:
            return
        single = {lane for lane, each in served.items() if each.isolation == PRIME_SUSPECT}
        if len(served) == 1 and not single:
            order = list(served) * size
        else:
            depth = choice.depth_for(size, len(served))
            positions = list(heads) if depth == 1 else link.store.heads(depth, list(served))
            order = choice.choose(desk.order.merge(positions), room, size, depth, quick, single)
        if order:
            self._take(pool, order, served, quick)

    def _take(
        self, pool: Pool, order: list[str], served: dict[str, Served], quick: set[str]
    ) -> None:
        link, desk = self._link, self._desk
        if any(served[lane].isolation for lane in set(order)):
            self._wait_for_writes()
        until = link.lease_expires
        earlier_doubt, link.doubt_until = link.doubt_until, link.lease_until
        records = link.store.claim(desk.worker_id, Counter(order), until)
        self._claimed |= bool(records)
        self._fell_short = 0 < len(records) < len(order)
        records = self._screen(_in_order(records, order))
        now = monotonic()
        jobs = [Held(r, link, served[r.lane].kind, r.lane in quick, now + HOLD) for r in records]
        with desk.lock:
            link.held.update(jobs)
            link.doubt_until = earlier_doubt
            # Another connection's claim may have come in meanwhile.
            kept = 0 if desk.stop_reason else max(0, desk.may_take)
            desk.allowance -= len(jobs)
            for job in jobs[kept:]:
                desk.done(job, Outcome(Ending.RETURNED))
                link.to_write.set()
            del jobs[kept:]
            if jobs and served[jobs[-1].record.lane].isolation == PRIME_SUSPECT:
                desk.prime_suspect = jobs[-1]
                if leases.needs_whole_worker(jobs[-1].record):
                    desk.isolate(jobs.pop())
            pool.backlog.extend(jobs)
            pool.dispatch(now)
            if desk.dozing or any(child.unsent for child in pool.children):
                desk.dozing = False
                desk.wake()

    def _wait_for_writes(self) -> None:
        """Let a breaker hear of this worker's failures before the next job passes it."""
        link, deadline = self._link, monotonic() + HOLD
        while monotonic() < deadline and (
            link.finished or link.writing or link.callbacks.has_fresh_verdict
        ):
            link.closing.wait(0.0005)

    def _screen(self, records: list[Record]) -> list[Record]:
        careful = [r for r in records if (r.key or r.limits or r.runs) and needs_recheck(r)]
        if not careful:
            return records
        refused = self._link.connection.transact(partial(_refused, claimed=careful))
        return [record for record in records if record.id not in refused]

    def _return_unknown_claims(self) -> None:
        """Give back jobs that are this worker's in the store, but whose claim it never heard of."""
        link = self._link
        began = monotonic()
        with link.desk.lock:
            known = {(job.record.id, job.record.claim) for job in link.held}
        link.connection.transact(partial(leases.disown, worker_id=link.desk.worker_id, known=known))
        # The store refuses a claim after the lease that it named, so a look after that is final.
        if link.doubt_until is not None and began > link.doubt_until:
            link.doubt_until = None
        self._reconcile_at = min(link.doubt_until or 0.0, began + 1.0)

    def _is_work_coming(self) -> bool:
        store, desk = self._link.store, self._desk
        now, linger = self._link.connection.clock.now(), desk.options.linger
        for cell in store.scan_cells(leases.WORKER, NO_LIMIT):
            worker = cell_value(cell, leases.WorkerRecord)
            # One that has not renewed since this worker began may be dead, with jobs to rescue.
            is_doubtful = worker.renewed < self._began or worker.expires < now
            held = Query(states=(State.RUNNING,), worker=worker.id, limit=1)
            if is_doubtful and worker.id != desk.worker_id and store.search(held):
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
