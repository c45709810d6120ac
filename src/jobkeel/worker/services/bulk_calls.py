"""Letting a bulk job's call fill before it is claimed."""

import math
from collections import Counter
from collections.abc import Mapping
from time import monotonic

from jobkeel.model.lanes import is_line
from jobkeel.stores.protocol import Store
from jobkeel.worker.shared.worker_state import Served

FORGET_AFTER = 60.0


class FillingCalls:
    def __init__(self, store: Store) -> None:
        self._store = store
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
        positions = sorted(self._store.heads(4 * depth, lanes), reverse=True)
        counts, ready = Counter(each.lane for each in positions), dict.fromkeys(lanes, 0)
        for lane, serial in {each.lane: each.serial for each in positions}.items():
            ready[lane] = counts[lane] // served[lane].call_size
            if not ready[lane]:
                until = self._until.setdefault((lane, serial), now + served[lane].call_wait)
                ready[lane] = int(now >= until)
        self._until = {key: at for key, at in self._until.items() if at > now - FORGET_AFTER}
        return ready
