"""Choosing the lanes to claim from. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jobkeel.model.changes import CHUNK_BYTES, Position
from jobkeel.model.lanes import PRIME_SUSPECT, parse_ready_lane, ready_lane_of
from jobkeel.worker.shared.pool import Room
from jobkeel.worker.shared.worker_state import Served

FEW_LANES = 32
LEAST_REACH = 32  # jobs
CLAIM_BYTES = 2 * CHUNK_BYTES


class QueueOrder:
    """Merges lanes into the order in which their jobs should run."""

    def __init__(self, queues: Sequence[str], weights: Sequence[int]) -> None:
        self._rank = {queue: position for position, queue in enumerate(queues)}
        self._weights = dict(zip(queues, weights, strict=False))
        self._credit: dict[str, int] = defaultdict(int)

    def merge(self, positions: list[Position]) -> Iterator[str]:
        """Each position's lane, in order. A turn is spent only when the next lane is asked for."""
        if not self._rank:
            yield from (position.lane for position in sorted(positions))
            return
        by_queue: dict[str, list[str]] = defaultdict(list)
        for position in sorted(positions, reverse=True):
            by_queue[parse_ready_lane(ready_lane_of(position.lane)).queue].append(position.lane)
        while by_queue:
            queue = self._next_queue(by_queue)
            yield by_queue[queue].pop()
            if self._weights:
                self._spend_turn(queue, by_queue)
            if not by_queue[queue]:
                del by_queue[queue]

    def _next_queue(self, queues: Mapping[str, object]) -> str:
        if not self._weights:
            return min(queues, key=self._rank.__getitem__)
        # Smooth weighted round robin: exact shares, evenly spread.
        return max(queues, key=lambda queue: self._credit[queue] + self._weights[queue])

    def _spend_turn(self, chosen: str, queues: Mapping[str, object]) -> None:
        for queue in queues:
            self._credit[queue] += self._weights[queue]
            self._credit[chosen] -= self._weights[queue]


def run_time_of(lanes: Iterable[Served]) -> float | None:
    """What to size a claim by, or None if none of the lanes' jobs is quick."""
    times = [lane.run_time for lane in lanes if lane.quick]
    return max(times, default=None) if len(times) < FEW_LANES else sum(times) / len(times)


def most_by_bytes(lane: Served) -> int:
    return max(1, CLAIM_BYTES // (lane.size or 1))


def depth_for(size: int, lanes: int) -> int:
    """How far to look into each lane: all lanes together get a few times the claim's size."""
    return min(size, max(32 if lanes < FEW_LANES else 2, 3 * size // lanes))


def next_reach(reach: int, chosen: int) -> int:
    """The most jobs to consider for the next claim from several lanes.

    Where slow jobs stand among quick ones, claims end early, and reading far ahead is wasted.
    """
    return max(LEAST_REACH, 3 * chosen, reach * 2 // 3)


def choose(
    order: Iterator[str],
    room: Room,
    size: int,
    ends: Mapping[str, int],
    served: Mapping[str, Served],
) -> list[str]:
    """The lane of each job to claim, in the order in which they should run.

    The claim ends once it has `ends[lane]` jobs of a lane, as the order after that is not known.
    """
    chosen: list[str] = []
    taken: Counter[str] = Counter()
    quick = {lane for lane, each in served.items() if each.quick}
    slow, weight, is_full = 0, 0, False
    for lane in order:
        if is_full:  # checked one lane late, so that `merge` spends the last chosen lane's turn
            break
        if lane not in quick:
            slow += 1
            if slow > room.free:
                break
        chosen.append(lane)
        taken[lane] += 1
        weight += served[lane].size
        is_lane_spent = taken[lane] == ends[lane] or served[lane].isolation == PRIME_SUSPECT
        is_full = is_lane_spent or len(chosen) == size or slow >= room.flowing
        is_full |= weight >= CLAIM_BYTES
    return chosen
