"""Parking a backlog of ready jobs whose limit has no room, in few commits."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Set
from functools import partial
from time import monotonic

from jobkeel.engine.connection import Connection
from jobkeel.engine.permits import Permits
from jobkeel.model.lanes import ready_lane_of
from jobkeel.model.records import Record
from jobkeel.policy.visits import Request, park_all

REST = 20  # after parking a crowd, its lane is left alone this many times as long as that took
# The most jobs to claim at once only to park them, and the fewest worth a commit of their own.
MOST_SORTED, SMALLEST_CROWD = 500, 10


class Backlogs:
    def __init__(self, connection: Connection, permits: Permits) -> None:
        self._connection, self._permits = connection, permits
        self._to_sort: dict[str, int] = {}
        self._resting: dict[str, float] = {}
        self._full: set[str] = set()  # the gates at which the latest visit parked jobs

    def resting_lanes(self, has_lines: Callable[[], bool]) -> Set[str]:
        """Ready lanes not to claim from for now, as parking their backlog leaves permits unused."""
        if self._resting:
            now = monotonic()
            lasting = {lane: until for lane, until in self._resting.items() if until > now}
            self._resting = lasting if has_lines() else {}
        return self._resting.keys()

    def note_empty(self, line: str) -> None:
        self._resting.pop(ready_lane_of(line), None)

    def with_extra(self, quotas: Counter[str]) -> Counter[str]:
        """Where most jobs had to be parked, claim many more, to clear the lane in few commits."""
        if self._to_sort:
            quotas.update({lane: self._to_sort.pop(lane) for lane in quotas.keys() & self._to_sort})
        return quotas

    def note_parked(
        self,
        in_visit: Collection[Record],
        crowd: Iterable[Record],
        got: Counter[str],
        quotas: Counter[str],
    ) -> None:
        """`got` and `quotas` are how many jobs the claim had from each lane, and had asked for."""
        self._full = {job.limits[0].gate for job in in_visit if len(job.limits) == 1}
        for lane, count in Counter(job.lane for job in (*in_visit, *crowd)).items():
            if 2 * count >= got[lane] == quotas[lane]:
                self._to_sort[lane] = min(4 * count, MOST_SORTED)

    def park_crowd(self, extra: list[Request]) -> dict[str, Record]:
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
