"""Counting a process's conflicts, so that contention shows."""

import threading
import time
from collections import Counter

PERIOD = 30.0
MANY = 30  # conflicts over one cell within a period


class Conflicts:
    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()
        self._by_cell, self._before = Counter[str](), Counter[str]()
        self._began = time.monotonic()

    def count(self, cells: list[str]) -> None:
        """A store does not say which cell it was, so each that the commit rewrote is counted."""
        with self._lock:
            self._turn_over()
            self.total += 1
            self._by_cell.update(cells[:20])

    def hot_cell(self) -> str | None:
        """The key that most of the recent conflicts were about, if they were many."""
        with self._lock:
            self._turn_over()
            hottest = (self._by_cell + self._before).most_common(1)
        return next((key for key, count in hottest if count >= MANY), None)

    def _turn_over(self) -> None:
        if (age := time.monotonic() - self._began) > PERIOD:
            self._before = self._by_cell if age < 2 * PERIOD else Counter()
            self._by_cell, self._began = Counter(), time.monotonic()
