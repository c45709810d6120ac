"""Noticing the commits of connections that have no commit hook.

Nothing depends on it for safety: workers poll and sweep. It makes pick-up quick, and tells
listeners and spawn mode.
"""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from jobkeel.engine.transaction import Transaction
from jobkeel.errors import StoreError

log = logging.getLogger("jobkeel")
FIRST_LOOK = 0.25  # even if the connection seems busy, as it may be in its next transaction
LONGEST_PAUSE = 3.0
LONGEST_HOLD = 2.0  # a connection that its owner has dropped must be collected, to free its locks
LEFT_TO_WORKERS = "Committed jobs are safe, but will wait for a worker to find them"
LONGEST_WATCH = 600.0
# Takes what transactions wrote, acts on all that has been committed, and says which that was.
Settle = Callable[[Sequence[Any]], Sequence[bool]]


@dataclass(eq=False)
class Watch:
    transaction: Transaction | None
    settle: Settle
    written: object
    since: float
    due: float


class Watcher:
    def __init__(self) -> None:
        self._start_afresh()
        atexit.register(self.look)

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock, self._looking = threading.Lock(), threading.Lock()
        self._watches: list[Watch] = []
        self._is_running = False

    def watch(self, transaction: Transaction, settle: Settle, written: object) -> None:
        if self._pid != os.getpid():
            self._start_afresh()
        now = time.monotonic()
        with self._lock:
            self._watches.append(Watch(transaction, settle, written, now, now + FIRST_LOOK))
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._repeat, name="jobkeel-commits", daemon=True).start()

    def give_up(self, settles: Collection[Settle]) -> None:
        """Stop watching for these, after one last look."""
        if self._pid == os.getpid() and any(w.settle in settles for w in self._watches[:]):
            self.look()
            with self._lock:
                self._watches = [watch for watch in self._watches if watch.settle not in settles]

    def _repeat(self) -> None:
        while True:
            time.sleep(0.01 + len(self._watches) * 1e-5)
            self.look(at_all=False)
            with self._lock:
                if not self._watches:
                    self._is_running = False
                    return

    def look(self, *, at_all: bool = True) -> None:
        if self._pid != os.getpid() or not self._watches:
            return
        with self._looking:
            now, done = time.monotonic(), set()
            groups: dict[Settle, list[Watch]] = {}
            is_due: set[Settle] = set()
            for watch in self._watches[:]:
                groups.setdefault(watch.settle, []).append(watch)
                # Asked before the look, so that a commit cannot fall between the two.
                age, transaction = now - watch.since, watch.transaction
                if age > LONGEST_WATCH or (transaction is not None and transaction.has_ended()):
                    done.add(watch)
                elif age > LONGEST_HOLD:
                    watch.transaction = None
                if at_all or watch in done or watch.due <= now:
                    is_due.add(watch.settle)
            # Include those that are not due, or a later enqueue could overtake an earlier one.
            for settle in is_due:
                watches = groups[settle]
                for watch in watches:
                    watch.due = now + min(max(FIRST_LOOK, (now - watch.since) / 4), LONGEST_PAUSE)
                committed = settle_quietly(settle, [watch.written for watch in watches])
                done.update(watch for watch, seen in zip(watches, committed, strict=True) if seen)
            with self._lock:
                self._watches = [watch for watch in self._watches if watch not in done]


def settle_quietly(settle: Settle, written: Sequence[Any]) -> Sequence[bool]:
    """The data is committed, so nothing here may look like a failed commit."""
    try:
        return settle(written)
    except StoreError as error:
        log.warning("%s: %s", LEFT_TO_WORKERS, error)
        return [False] * len(written)  # on SQLite, the open transaction itself may be in the way
    except Exception:
        log.exception(LEFT_TO_WORKERS)
        return [True] * len(written)


watcher = Watcher()
