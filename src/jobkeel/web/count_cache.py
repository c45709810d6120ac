"""The counts of jobs that the pages and the API show."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Generic, TypeVar

from jobkeel.app.application import App
from jobkeel.client.backlog import Counts, QueueSummary, queue_summaries, waits_across
from jobkeel.errors import StoreError
from jobkeel.model.records import UNFINISHED, State

T = TypeVar("T")
QUICK = 0.1  # seconds; a read that is quicker than this is never cached
SMALL_BACKLOG, FEW_QUEUES = 10_000, 500
MAX_AGE = 60.0


class _Cached(Generic[T]):
    """The result of a read. While the read is slow, it is repeated in the background."""

    def __init__(self, read: Callable[[], T], is_large: Callable[[], bool]) -> None:
        self._read, self._is_large = read, is_large
        self.latest: T | None = None
        self._read_at, self._duration = 0.0, 0.0
        self._reading = threading.Lock()

    def get(self) -> T:
        age = monotonic() - self._read_at
        if self.latest is None or self._duration < QUICK or age > MAX_AGE:
            return self._refresh()
        if age > self._duration and self._reading.acquire(blocking=False):
            threading.Thread(target=self._in_background, name="jobkeel-counts", daemon=True).start()
        return self.latest

    def _refresh(self) -> T:
        began = monotonic()
        value = self.latest = self._read()
        self._read_at = monotonic()
        # A passing stall of a small store must not make the pages lag.
        self._duration = self._read_at - began if self._is_large() else 0.0
        return value

    def _in_background(self) -> None:
        try:
            with suppress(StoreError):
                self._refresh()
        finally:
            self._reading.release()


class CountCache:
    """Counts by queue and state, and each queue's longest wait."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._counts = _Cached[Counts](lambda: app.queues(), self._is_large)
        self._waits = _Cached(lambda: waits_across(app.connections()), self._is_large)

    def _is_large(self) -> bool:
        counts = self._counts.latest or {}
        backlog = (n for each in counts.values() for s, n in each.items() if s in UNFINISHED)
        return len(counts) > FEW_QUEUES or sum(backlog) > SMALL_BACKLOG

    def counts(self) -> Counts:
        return self._counts.get()

    def queues(self, names: list[str] | None = None) -> list[QueueSummary]:
        counts = self.counts()
        waits = None if names and len(names) == 1 else self._waits.get()  # one is quick to read
        return queue_summaries(self._app, names=names or (), counts=counts, waits=waits)


def totals(queues: Iterable[dict[State, int]]) -> dict[State, int]:
    listed = list(queues)
    return {state: sum(counts[state] for counts in listed) for state in State}
