"""How each queue stands."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from jobkeel.app.application import App
from jobkeel.app.backlog import longest_waits
from jobkeel.errors import StoreError
from jobkeel.model.records import UNFINISHED, State

QUICK = 0.1
SMALL_BACKLOG = 10_000
OLDEST_COUNTS = 60.0
Counts = dict[str, dict[State, int]]


@dataclass
class QueueStatus:
    name: str
    counts: dict[State, int]
    oldest_wait: float | None
    paused: bool
    workers: int


class Census:
    """Counts by queue and state. While a large backlog makes them slow, they lag by one look."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._counts: Counts = {}
        self._taken, self._took = 0.0, 0.0
        self._counting = threading.Lock()

    def counts(self) -> Counts:
        age = monotonic() - self._taken
        if self._took < QUICK or age > OLDEST_COUNTS:
            return self._count()
        if age > self._took and self._counting.acquire(blocking=False):
            threading.Thread(target=self._recount, name="jobkeel-census", daemon=True).start()
        return self._counts

    def _count(self) -> Counts:
        began = monotonic()
        counts = self._counts = self._app.queues()
        self._taken = monotonic()
        # Only a backlog makes counting slow. A passing stall must not make the counts lag.
        backlog = sum(n for each in counts.values() for s, n in each.items() if s in UNFINISHED)
        self._took = self._taken - began if backlog > SMALL_BACKLOG else 0.0
        return counts

    def _recount(self) -> None:
        try:
            with suppress(StoreError):
                self._count()
        finally:
            self._counting.release()

    def queues(self, names: list[str] | None = None) -> list[QueueStatus]:
        app, counts = self._app, self.counts()
        control, workers = app.paused(), app.workers()
        waits = list(map(longest_waits, app.connections()))
        return [
            QueueStatus(
                name,
                counts.get(name, dict.fromkeys(State, 0)),
                max((each[name] for each in waits if name in each), default=None),
                control.is_paused(name),
                sum(not worker.queues or name in worker.queues for worker in workers),
            )
            for name in names or sorted({*counts, *control.paused})
        ]


def totals(queues: Iterable[dict[State, int]]) -> dict[State, int]:
    listed = list(queues)
    return {state: sum(counts[state] for counts in listed) for state in State}
