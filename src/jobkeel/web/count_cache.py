"""The counts of jobs that the pages and the API show."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from jobkeel.app.application import App
from jobkeel.client.backlog import Counts, QueueSummary, queue_summaries
from jobkeel.errors import StoreError
from jobkeel.model.records import UNFINISHED, State

QUICK = 0.1  # seconds; a count that is quicker than this is never cached
SMALL_BACKLOG = 10_000
MAX_AGE = 60.0


class CountCache:
    """Counts by queue and state. When counting is slow, it happens in the background."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._counts: Counts = {}
        self._counted_at, self._duration = 0.0, 0.0
        self._counting = threading.Lock()

    def counts(self) -> Counts:
        age = monotonic() - self._counted_at
        if self._duration < QUICK or age > MAX_AGE:
            return self._count()
        if age > self._duration and self._counting.acquire(blocking=False):
            threading.Thread(target=self._recount, name="jobkeel-counts", daemon=True).start()
        return self._counts

    def _count(self) -> Counts:
        began = monotonic()
        counts = self._counts = self._app.queues()
        self._counted_at = monotonic()
        # Only a backlog makes counting slow. A passing stall must not make the counts lag.
        backlog = sum(n for each in counts.values() for s, n in each.items() if s in UNFINISHED)
        self._duration = self._counted_at - began if backlog > SMALL_BACKLOG else 0.0
        return counts

    def _recount(self) -> None:
        try:
            with suppress(StoreError):
                self._count()
        finally:
            self._counting.release()

    def queues(self, names: list[str] | None = None) -> list[QueueSummary]:
        return queue_summaries(self._app, names=names or (), counts=self.counts())


def totals(queues: Iterable[dict[State, int]]) -> dict[State, int]:
    listed = list(queues)
    return {state: sum(counts[state] for counts in listed) for state in State}
