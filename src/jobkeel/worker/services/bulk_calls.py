"""Letting a bulk job's call fill before it is claimed."""

import math
from collections import Counter
from collections.abc import Mapping
from time import monotonic

from jobkeel.engine.connection import Connection
from jobkeel.model.lanes import is_line
from jobkeel.worker.shared.worker_state import Served

FORGET_AFTER = 60.0


class FillingCalls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._until: dict[tuple[str, int], float] = {}  # by lane and the serial of its first job

    def pause(self) -> float:
        """How long until a call's wait is over."""
        now = monotonic()
        return min((until - now for until in self._until.values() if until > now), default=math.inf)

    def calls_ready(self, served: Mapping[str, Served]) -> dict[str, int]:
        """For each lane that may wait: how many calls are full, or have waited long enough."""
        lanes = [lane for lane, each in served.items() if each.call_wait and not is_line(lane)]
        if not lanes:
            return {}
        now, depth = monotonic(), max(served[lane].call_size for lane in lanes)
        positions = sorted(self._connection.store.heads(4 * depth, lanes), reverse=True)
        counts, ready = Counter(each.lane for each in positions), dict.fromkeys(lanes, 0)
        firsts = {each.lane: each.serial for each in positions}
        ready |= {lane: counts[lane] // served[lane].call_size for lane in firsts}
        filling = [(lane, serial) for lane, serial in firsts.items() if not ready[lane]]
        if new := [lane for lane, serial in filling if (lane, serial) not in self._until]:
            self._until = {key: at for key, at in self._until.items() if at > now - FORGET_AFTER}
            for lane, waited in self._waited(new).items():
                self._until[lane, firsts[lane]] = now + max(0.0, served[lane].call_wait - waited)
        return ready | {key[0]: int(now >= self._until.get(key, now)) for key in filling}

    def _waited(self, lanes: list[str]) -> dict[str, float]:
        """For how long each lane's first job has been ready.

        If the wait counted from when this worker first saw it, a short-lived worker might exit
        first.
        """
        unit = self._connection.unit_of_work()
        fronts = unit.stale_fronts(1, lanes).items()
        return {lane: max(0.0, unit.now - jobs[0].due) for lane, jobs in fronts if jobs}
