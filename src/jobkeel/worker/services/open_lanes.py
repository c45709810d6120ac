"""The ready lanes that this worker may claim from now."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import islice

from jobkeel.model.changes import Position
from jobkeel.model.lanes import PRIME_SUSPECT, parse_ready_lane, ready_lane_of
from jobkeel.model.records import Record
from jobkeel.policy import operations
from jobkeel.policy.fairness import Fairness, fair_of
from jobkeel.worker.services import choice
from jobkeel.worker.services.heads import Heads
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.pool import Pool
from jobkeel.worker.shared.worker_state import Served

MOST_REMEMBERED = 100_000
# By lane, the count of its jobs at which a claim ends, as a job that was not read could come next.
Ends = dict[str, int]
ByLane = defaultdict[str, list[Position]]


class OpenLanes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = services.worker
        self._queues = frozenset(services.queues)
        self._known: dict[str, Served | None] = {}
        self._control = operations.Control()
        self._is_control_outdated = True
        self._without_keys: dict[str, str] = {}  # the lanes, each with its job's name
        self.fairness = Fairness(by_queue=bool(services.queues))
        self.heads = Heads(services.store, services.queues, self._group_of, self._place)

    @property
    def has_more(self) -> bool:
        """Whether there may be work beyond the lanes on offer."""
        return self.heads.has_unread or bool(self._without_keys)

    @property
    def is_searching(self) -> bool:
        return self.heads.has_unread and not self.heads.groups()

    def read(self) -> None:
        self._is_control_outdated, self._without_keys = True, {}
        self.heads.read()
        if self._without_keys:
            self._services.state.ask_for_keys(self._without_keys)

    def served(self, lane: str) -> Served | None:
        """How it runs the jobs of a ready lane or a line, or None if it leaves them for now."""
        if lane not in self._known:
            if len(self._known) > MOST_REMEMBERED:
                self._known.clear()
            parsed = parse_ready_lane(ready_lane_of(lane))
            is_own = not self._queues or parsed.queue in self._queues
            self._known[lane] = self._worker.served(parsed) if is_own else None
        if (served := self._known[lane]) is None or self._is_paused(served.queue):
            return None
        if served.lacks_keys:
            if lane == ready_lane_of(lane):
                self._without_keys[lane] = served.name
            return None
        is_taken = served.isolation == PRIME_SUSPECT and self._worker.prime_suspect is not None
        return None if is_taken else served

    def _is_paused(self, queue: str) -> bool:
        if self._is_control_outdated:  # read after the lanes, and only if one is for this worker
            self._control = operations.control(self._services.connection.unit_of_work())
            self._is_control_outdated = False
        return self._control.is_paused(queue)

    def _group_of(self, lane: str) -> Hashable | None:
        """A pool's lanes compete by priority and arrival, unless their queues have an order."""
        served = self.served(lane)
        return served and (served.pool, served.queue if self._queues else "", served.is_fair)

    def _place(self, head: Position) -> Position:
        return self.fairness.in_turn([head])[0] if fair_of(head.lane) else head

    def groups_by_pool(self) -> dict[Pool, list[Hashable]]:
        found = defaultdict(list)
        for group in self.heads.groups():
            assert isinstance(group, tuple)
            found[group[0]].append(group)
        return dict(found)

    def of(self, positions: list[Position]) -> dict[str, Served]:
        """How this worker runs each of these lanes, leaving out those it must not claim from.

        A job with a limit of 1 is left out while others of its name still lack their limits' keys,
        as those may have arrived earlier.
        """
        lanes, behind = dict.fromkeys(p.lane for p in positions), self._without_keys.values()
        found = {lane: served for lane in lanes if (served := self.served(lane))}
        if behind:
            return {k: s for k, s in found.items() if not (s.is_exclusive and s.name in behind)}
        return found

    def positions(self, groups: list[Hashable], size: int) -> tuple[Ends, list[Position]]:
        """The next jobs of the groups' first lanes, and where a claim from them must end."""
        width = max(choice.FEW_LANES, size)
        windows = [self.heads.first(group, width + 1) for group in groups]
        firsts = [head for window in windows for head in window[:width]]
        ends, by_lane = self._read_jobs(firsts, size)
        fair: list[Position] = []
        others: list[Position] = []
        for window in filter(None, windows):
            jobs = [job for head in window[:width] for job in by_lane[head.lane]]
            if is_fair := fair_of(window[0].lane):
                jobs = self.fairness.in_turn(jobs)
            if len(window) > width:  # its last head is of a lane that was not read
                if not (jobs := [job for job in jobs if job < window[-1]]):
                    return ends, []  # these heads were outdated, so the next look reads other lanes
                last = max(jobs).lane
                ends[last] = sum(job.lane == last for job in jobs)
            (fair if is_fair else others).extend(jobs)
        return ends, self.fairness.alternate(fair, others)

    def _read_jobs(self, heads: list[Position], size: int) -> tuple[Ends, ByLane]:
        """Read these lanes as deep as a claim of this size needs."""
        lanes = [head.lane for head in heads]
        depth = choice.depth_for(size, len(lanes) or 1)
        ends: Ends = defaultdict(lambda: depth)
        fair = {lane for lane in lanes if fair_of(lane)}
        if not lanes or (depth == 1 and self.heads.is_fresh and not fair):
            return ends, _by_lane(heads)
        found = self._services.store.heads(depth, lanes)
        # One busy lane among many quiet ones would keep every claim as small as this depth.
        if busy := self._busy_lanes([p for p in found if p.lane not in fair], size, depth):
            deeper = choice.depth_for(size, len(busy))
            found = [each for each in found if each.lane not in busy]
            found += self._services.store.heads(deeper, list(busy))
            ends |= dict.fromkeys(busy, deeper)
        self.heads.update(lanes, found)
        return ends, _by_lane(found)

    def _busy_lanes(self, positions: list[Position], size: int, depth: int) -> set[str]:
        """The lanes whose `depth` jobs would all fall in the first half of a claim."""
        if depth > size // 2:
            return set()
        # Not the claimer's own order, whose turns this would spend.
        order = choice.QueueOrder(self._services.queues, self._worker.options.weights)
        firsts = Counter(islice(order.merge(positions), size // 2))
        return {lane for lane, count in firsts.items() if count == depth}

    def charge(self, claimed: list[Record]) -> None:
        """Move the keys of these jobs back in the order of turns."""
        heads = {job.lane: Position(job.rank, job.serial, job.lane) for job in claimed}
        for lane, count in Counter(job.lane for job in claimed).items():
            self.fairness.charge(lane, heads[lane].rank, count)
        moved = [lane for lane in heads if lane in self.heads and fair_of(lane)]
        self.heads.update(moved, [heads[lane] for lane in moved])


def _by_lane(positions: list[Position]) -> ByLane:
    found: ByLane = defaultdict(list)
    for position in positions:
        found[position.lane].append(position)
    return found
