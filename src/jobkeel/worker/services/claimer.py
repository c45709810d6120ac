"""The thread that claims jobs from one connection."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable
from functools import partial
from operator import attrgetter
from time import monotonic

from jobkeel.model import parts
from jobkeel.model.changes import Position
from jobkeel.model.lanes import PRIME_SUSPECT, is_line, needs_recheck
from jobkeel.model.records import Record
from jobkeel.policy import bulk, leases, runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores.protocol import HINT_INTERVAL
from jobkeel.worker.services import choice
from jobkeel.worker.services.bulk_calls import FillingCalls
from jobkeel.worker.services.coming_work import is_work_coming
from jobkeel.worker.services.limits import Limits
from jobkeel.worker.services.open_lanes import OpenLanes
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob
from jobkeel.worker.shared.job_stats import START_WITHIN
from jobkeel.worker.shared.pool import Pool, Room
from jobkeel.worker.shared.worker_state import Served

SECOND_LOOK = HINT_INTERVAL * 1.2  # a look is one try to find ready jobs and claim them
ROUTINE_LOOK = 0.25  # the longest pause while jobs are known to wait
# Seconds between reads of the lanes, while claims come back full and no hint arrives.
LANES_LIFETIME = 0.1
FILLING_AT_ONCE = 200  # lanes of bulk jobs whose calls are counted in one read
_IN_ORDER = attrgetter("rank", "serial")
Lanes = dict[str, Served]
Others = dict[str, list[Record]]  # by the job that leads a bulk call: the rest of the call


class Claimer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = worker = services.worker
        self._state = services.state
        self._order = choice.QueueOrder(worker.options.queues, worker.options.weights)
        self._lanes = OpenLanes(services)
        self.limits = Limits(services, self._lanes.served, self._lanes.fairness)
        self._filling = FillingCalls(services.connection)
        self._began = services.connection.clock.now()
        self._pause = self._reconcile_at = self._looked = self._read_lanes = 0.0
        self._reconciled = monotonic()
        self._looks_again = self._fell_short = self._has_fair_lanes = False
        self._run_times: dict[Pool, float | None] = {}  # of the pools that last had work
        self._reach: dict[Pool, int] = {}  # see `choice.next_reach`

    def step(self) -> None:
        state, options = self._state, self._worker.options
        state.to_claim.wait(self._pause)
        state.to_claim.clear()
        now = monotonic()
        self._pause = 0.0  # if this fails, the next try need not wait
        # A failover can undo a stored outcome. The job is then this worker's again, unknown to it.
        is_routine = now - self._reconciled > self._worker.app.lease
        if is_routine or (state.doubt_until is not None and now >= self._reconcile_at):
            self._return_unknown_claims()
        looked = None
        try:
            looked = self._look(now)
            if not looked:
                self.limits.collect()
            self.limits.visit_if_due(keeps_spare=not self._worker.stop_reason)
        finally:
            state.end_look(now, failed=looked is None)
        if looked and (self._looks_again or self._lanes.is_searching) and state.has_more:
            return
        # A producer drops a hint that comes right after another. So look once more after a hint,
        # for the jobs whose hints were dropped.
        self._pause = SECOND_LOOK if now < state.hinted + SECOND_LOOK else options.sleep
        if state.has_more or state.doubt_until is not None or options.stop_when_empty:
            self._pause = min(self._pause, ROUTINE_LOOK)
        self._pause = min(self._pause, self.limits.pause(), self._filling.pause())

    def _look(self, now: float) -> bool:
        """Claim for each pool. Return False if the worker can take no job now."""
        state, worker = self._state, self._worker
        if worker.stop_reason or self._services.closing.is_set() or now >= state.lease.safe_until:
            return False
        is_due = state.hinted >= self._looked - SECOND_LOOK or now - self._looked >= ROUTINE_LOOK
        has_room, completed = worker.begin_look(state, self._run_times, is_due=is_due)
        if not has_room:
            return False
        is_last_look = worker.options.stop_when_empty and completed is not None
        is_last_look = is_last_look and state.kept_up.is_set() and not self._is_work_coming()
        self._looked = monotonic()
        has_only_lines = self.limits.has_lines and not self._lanes.heads.groups()
        lifetime = min(worker.options.sleep, 1.0) if has_only_lines else LANES_LIFETIME
        is_outdated = now - self._read_lanes > (lifetime if state.has_more else 0.0)
        is_hinted = state.hinted >= self._read_lanes - SECOND_LOOK
        # While it serves a line, it looks after every job, and hints come all the time. Reading the
        # lanes for each hint would then be wasted work.
        if is_hinted and self.limits.is_busy_with_lines:
            is_hinted = now - self._read_lanes > ROUTINE_LOOK
        readied = state.take_readied()
        if readied and now - self._read_lanes < HINT_INTERVAL and not is_last_look:
            # A chain of quick steps would read the lanes at each. What else has come since the last
            # read is found by the second look after this hint.
            self._lanes.heads.add_unread(readied)
        elif is_outdated or is_last_look or is_hinted:
            self._read_lanes = self._looked
            self._lanes.read()
        else:
            self._lanes.heads.is_fresh = False
        lanes = self._claim_for_each_pool()
        has_more = lanes > 0 or self._lanes.has_more or self.limits.has_lines
        # If it took all there was, waiting for the next hint lets a stream of jobs gather.
        took_all = self._fell_short and lanes == 1 and not self.limits.has_lines
        drained_at = completed if is_last_look and not has_more else None
        state.record_look(has_more=has_more and not took_all, drained_at=drained_at)
        if drained_at is not None:
            worker.wake()
        return True

    def _is_work_coming(self) -> bool:
        self.limits.collect()
        self.limits.visit_if_due(keeps_spare=False)  # that invites whoever waits for its permits
        return is_work_coming(self._services, self._began)

    def _claim_for_each_pool(self) -> int:
        """Return how many lanes were on offer."""
        if resting := self.limits.resting_lanes():
            self._lanes.heads.update(list(resting), [])
        groups: dict[Pool, list[Hashable]] = self._lanes.groups_by_pool()
        has_lines = self.limits.has_lines
        rooms = {
            pool: self._worker.room(self._state, pool, has_work=pool in groups)
            for pool in self._worker.pools
        }
        # Collect after counting the free slots. A job that freed one may have tripped a breaker,
        # which must be known before its slot is filled again.
        self.limits.collect()
        lines = defaultdict(list)
        for position in self.limits.line_positions() if has_lines else ():
            if served := self._lanes.served(position.lane):
                lines[served.pool].append(position)
        self._run_times = {}
        self._looks_again = self._fell_short = False
        return sum(
            self._claim(pool, room, may_take, groups.get(pool, []), lines[pool])
            for pool, (room, may_take) in rooms.items()
            if pool in groups or pool in lines
        )

    def _claim(
        self, pool: Pool, room: Room, may_take: int, groups: list[Hashable], lines: list[Position]
    ) -> int:
        heads = self._lanes.heads
        firsts = [head for group in groups for head in heads.first(group, choice.FEW_LANES)]
        served = self._lanes.of(firsts + lines)
        self._run_times[pool] = run_time = choice.run_time_of(served.values())
        if (size := min(room.claim_size(run_time), may_take)) <= 0 or not served:
            return len(served)
        ready = self._filling.calls_ready(served)
        if not all(ready.values()):
            firsts = self._look_past_filling_calls(groups, ready)
            if not (served := self._lanes.of(firsts + lines)):
                self._read_lanes -= LANES_LIFETIME
                return 1
        if len(served) == 1 and not _prime_lanes(served):
            [(lane, only)] = served.items()
            order = [lane] * min(size, len(lines) or size, choice.most_by_bytes(only))
        else:
            reach = self._reach.get(pool, size)
            size = min(size, max(room.free, reach))
            ends, positions = self._lanes.positions(groups, size)
            # If the remembered heads were all outdated, the next look reads other lanes.
            self._looks_again |= bool(firsts) and not positions
            served = self._lanes.of(positions + lines)
            in_order = self._order.merge([p for p in positions + lines if p.lane in served])
            order = choice.choose(in_order, room, size, ends, served)
            self._reach[pool] = choice.next_reach(reach, len(order))
        if ready or any(each.call_wait for each in served.values()):
            order = _only_ready_calls(order, served, ready)
        if order:
            jobs = self._take(order, served)
            self._worker.accept(self._state, pool, jobs, _prime_lanes(served))
        return max(1, len(served))

    def _look_past_filling_calls(
        self, groups: list[Hashable], ready: dict[str, int]
    ) -> list[Position]:
        """The first heads that need not wait. It adds the lanes that it looks at to `ready`."""
        heads, found = self._lanes.heads, dict(ready)
        while filling := [lane for lane, calls in found.items() if not calls]:
            heads.update(filling, [])  # the next read of the lanes finds them again
            behind = [head for group in groups for head in heads.first(group, FILLING_AT_ONCE)]
            unseen = self._lanes.of([head for head in behind if head.lane not in ready])
            ready |= (found := self._filling.calls_ready(unseen))
        return [head for group in groups for head in heads.first(group, choice.FEW_LANES)]

    def _take(self, order: list[str], served: Lanes) -> list[ClaimedJob]:
        state, quotas = self._state, self.limits.with_extra(Counter(order))
        sizes = {lane: served[lane].call_size for lane in quotas if served[lane].call_size > 1}
        asked = {lane: count * sizes.get(lane, 1) for lane, count in quotas.items()}
        lease = state.begin_claim()
        records = self._services.store.claim(self._worker.worker_id, asked, lease.expires)
        self._looks_again |= bool(records)
        self._fell_short = 0 < len(records) < len(order)
        if len(records) < sum(asked.values()):
            got = Counter(record.lane for record in records)
            emptied = [lane for lane in quotas if got[lane] < asked[lane]]
            self._lanes.heads.update(emptied, [])
            if any(map(is_line, emptied)):
                self._looks_again = True  # other lanes may have stood behind the line
                if self.limits.resting_lanes():
                    self._read_lanes = 0.0  # read them again: the line's ready lane may be resting
        others: Others = {}
        if sizes:
            # A call must know its jobs before it asks for permits, so these are checked first.
            in_bulk = self._recheck([record for record in records if record.lane in sizes])
            leaders, others = _in_calls(in_bulk, sizes)
            records = leaders + [record for record in records if record.lane not in sizes]
        records = _in_order(records, order)
        passed = self.limits.admit(records, others, quotas, len(order))
        if passed:
            records = [record for record in records if passed.get(record.id, ()) is not None]
        jobs: list[ClaimedJob] = []
        try:
            jobs = self._prepare(self._recheck(records, sizes), served)
            for job in jobs if others else ():
                job.others = self._prepare(others.get(job.record.id, []), served)
        finally:
            if passed:
                self.limits.hand_out(passed, records, jobs)
        if self._has_fair_lanes or any(each.is_fair for each in served.values()):
            self._has_fair_lanes = True
            self._lanes.charge(records)
        return jobs

    def _recheck(self, records: list[Record], but: Container[str] = ()) -> list[Record]:
        """Leave out the jobs that a key, an expiry or an earlier run does not let start now."""
        unsure = [r for r in records if (r.key or r.runs or r.expiry) and needs_recheck(r)]
        if not (unsure := [record for record in unsure if record.lane not in but]):
            return records
        refused = self._services.connection.transact(partial(_refused, claimed=unsure))
        return [record for record in records if record.id not in refused]

    def _prepare(self, records: list[Record], served: Lanes) -> list[ClaimedJob]:
        state, by = self._state, monotonic() + START_WITHIN
        quick = {lane for lane, each in served.items() if each.quick}
        jobs = [ClaimedJob(r, state, served[r.lane].stats, r.lane in quick, by) for r in records]
        if any(each.size for each in served.values()):
            large = [job for job in jobs if parts.inputs_of(job.record)]
            loaded = state.connection.whole([job.record for job in large], parts.inputs_of)
            for job, whole in zip(large, loaded, strict=True):
                job.whole = whole
            for job in jobs:
                job.start_by = monotonic() + START_WITHIN
        return jobs

    def _return_unknown_claims(self) -> None:
        """Give back the jobs that the store gave to this worker in an answer that was lost."""
        began, state = monotonic(), self._state
        disown = partial(leases.disown, worker_id=self._worker.worker_id)
        state.connection.transact(partial(disown, known=state.known_claims()))
        state.end_doubt(began)
        self._reconciled = began
        self._reconcile_at = min(state.doubt_until or 0.0, began + 1.0)


def _prime_lanes(served: Lanes) -> set[str]:
    return {lane for lane, each in served.items() if each.isolation == PRIME_SUSPECT}


def _only_ready_calls(order: list[str], served: Lanes, ready: dict[str, int]) -> list[str]:
    taken: Counter[str] = Counter()
    kept = []
    for lane in order:
        taken[lane] += 1
        if not served[lane].call_wait or is_line(lane) or taken[lane] <= ready.get(lane, 0):
            kept.append(lane)
    return kept


def _in_calls(records: list[Record], sizes: dict[str, int]) -> tuple[list[Record], Others]:
    """One job for each call, and the jobs that it leads."""
    by_lane: dict[str, list[Record]] = defaultdict(list)
    for record in sorted(records, key=_IN_ORDER):
        by_lane[record.lane].append(record)
    calls = [call for lane, jobs in by_lane.items() for call in bulk.calls(jobs, sizes[lane])]
    return [call[0] for call in calls], {call[0].id: call[1:] for call in calls if call[1:]}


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
    chosen = [by_lane[lane].pop() for lane in order if by_lane[lane]]
    return [record for rest in by_lane.values() for record in reversed(rest)] + chosen
