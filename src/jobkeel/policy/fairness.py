"""Letting the keys of fair jobs take turns.

Each key has ready lanes of its own, so an enqueue costs nothing more. Each worker gives every key
a time that advances by 1 / weight with each job that it takes, and serves the earliest. A key that
has been away starts from the present, so it neither waits for others' backlogs nor saves up turns.
"""

import random
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jobkeel.model.changes import Position
from jobkeel.model.lanes import is_line, parse_ready_lane, ready_lane_of
from jobkeel.model.records import Fair

# How far one job of weight 1 advances its key's time. Times are whole numbers, because they take
# the place of serials in a `Position`.
TURN = 1_000_000
MOST_KEYS = 200_000


class Among(NamedTuple):
    """Where keys compete with each other."""

    queue: str  # empty unless queues have an order
    rank: float | None


AT_LIMITS = Among("", None)


def fair_of(lane: str) -> Fair | None:
    return parse_ready_lane(ready_lane_of(lane)).fair


class Fairness:
    def __init__(self, *, by_queue: bool = False) -> None:
        self._by_queue = by_queue
        self._times: dict[tuple[Among, str], int] = {}
        self._now: defaultdict[Among, int] = defaultdict(int)
        self._fair_went_last: dict[str, bool] = {}  # by queue

    def _among(self, lane: str, rank: float) -> Among:
        if is_line(lane):
            return AT_LIMITS
        return Among(parse_ready_lane(lane).queue if self._by_queue else "", rank)

    def _time(self, among: Among, key: str) -> int:
        time, now = self._times.get((among, key), -1), self._now[among]
        if time < now:
            # The offset keeps workers from all turning to the same key at once.
            time = self._times[among, key] = now + random.randrange(TURN // 100)
        return time

    def in_turn(self, positions: Iterable[Position]) -> list[Position]:
        """The positions of fair jobs, each with the time of its turn in place of its serial."""
        ahead: dict[tuple[Among, str], int] = {}
        found = []
        for position in sorted(positions):
            fair = fair_of(position.lane) or Fair()
            among = self._among(position.lane, position.rank)
            time = ahead.get((among, fair.key)) or self._time(among, fair.key)
            ahead[among, fair.key] = time + _length(fair)
            found.append(Position(among.rank or 0, time, position.lane))
        return found

    def charge(self, lane: str, rank: float, jobs: int) -> None:
        """Note that this worker took `jobs` from the lane, which puts off its key's next turn."""
        fair, among = fair_of(lane), self._among(lane, rank)
        self._fair_went_last[among.queue] = fair is not None
        if fair is None:
            return
        time = self._time(among, fair.key)
        self._times[among, fair.key] = time + jobs * _length(fair)
        self._now[among] = max(self._now[among], time - TURN // 100)
        if len(self._times) > MOST_KEYS:
            ahead = (item for item in self._times.items() if item[1] > self._now[item[0][0]] + TURN)
            self._times = dict(ahead)

    def alternate(self, fair: list[Position], others: list[Position]) -> list[Position]:
        """At each priority, fair jobs and other jobs get every second place."""
        if not fair or not others:
            return fair or others
        merged = []
        for positions, is_fair in ((fair, True), (others, False)):
            counts: defaultdict[Among, int] = defaultdict(int)
            for rank, _, lane in sorted(positions):
                among = self._among(lane, rank)
                goes_second = is_fair == self._fair_went_last.get(among.queue, False)
                merged.append(Position(rank, 2 * counts[among] + goes_second, lane))
                counts[among] += 1
        return merged


def _length(fair: Fair) -> int:
    return max(1, round(TURN / fair.weight))
