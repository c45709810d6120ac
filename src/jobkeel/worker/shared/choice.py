"""Choosing how many jobs to claim, and from which lanes. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jobkeel.model.changes import Position
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.worker.shared.claims import CLAIM_AHEAD, OVERHEAD

LARGEST_CLAIM = 2000
MOST_AHEAD = 3000  # bounds the supervisor's memory, however quick the jobs are


class Room(NamedTuple):
    free: int  # slots with nothing to do
    flowing: int  # slots that are free, or that run quick jobs
    queued: int  # jobs that were claimed ahead and have not started

    def claim_size(self, mean_run_time: float | None) -> int:
        """How many jobs to claim. `mean_run_time` is None unless they are quick."""
        if mean_run_time is None:
            return min(self.free, LARGEST_CLAIM)
        ahead = min(int(self.flowing * CLAIM_AHEAD / (mean_run_time + OVERHEAD)), MOST_AHEAD)
        # Waiting until half is used keeps claims large.
        if not self.free and self.queued > ahead // 2:
            return 0
        return min(self.free + max(0, ahead - self.queued), LARGEST_CLAIM)


class QueueOrder:
    """Merges lanes into the order in which their jobs should run."""

    def __init__(self, queues: Sequence[str], weights: Sequence[int]) -> None:
        self._rank = {queue: position for position, queue in enumerate(queues)}
        self._weights = dict(zip(queues, weights, strict=False))
        self._credit: dict[str, int] = defaultdict(int)

    def serves(self, queue: str) -> bool:
        return not self._rank or queue in self._rank

    def merge(self, positions: list[Position]) -> Iterator[str]:
        """Each position's lane, in order. A queue's turn is spent once the next is asked for."""
        if not self._rank:
            yield from (position.lane for position in sorted(positions))
            return
        by_queue: dict[str, list[str]] = defaultdict(list)
        for position in sorted(positions, reverse=True):
            by_queue[parse_ready_lane(position.lane).queue].append(position.lane)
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


def depth_for(size: int, lanes: int) -> int:
    """How far to look into each lane: all lanes together get a few times the claim's size."""
    return min(size, max(32, 3 * size // lanes))


def choose(
    order: Iterator[str], room: Room, size: int, depth: int, quick: set[str], single: set[str]
) -> list[str]:
    """The lane of each job to claim, in the order in which they should run."""
    chosen: list[str] = []
    taken: Counter[str] = Counter()
    slow, is_full = 0, False
    for lane in order:
        if is_full:  # only now, so that the last one chosen has spent its turn
            break
        if lane not in quick:
            slow += 1
            if slow > room.free:
                break
        chosen.append(lane)
        taken[lane] += 1
        # What comes after the last position that was read of a lane is not known.
        is_full = (
            len(chosen) == size or taken[lane] == depth or lane in single or slow >= room.flowing
        )
    return chosen
