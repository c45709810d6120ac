"""The locks that keep a SQLite file whole.

SQLite before 3.51.3 can lose commits when a checkpoint races a write, so every write, and with
it every checkpoint, happens under one lock across processes. And a connection that is open
during a fork leaves the child believing in locks that it does not hold, so a fork first waits
for connections to be idle, and closes them.
"""

import os
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakMethod

from jobkeel import system
from jobkeel.errors import StoreUnavailable

DEADLINE = 9.0


class WriteLock:
    """One for each file in a process, as closing any descriptor would drop the process's lock."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.threads = threading.Lock()

    def __enter__(self) -> None:
        deadline = time.monotonic() + DEADLINE
        if not self.threads.acquire(timeout=DEADLINE):
            raise self._still_locked()
        try:
            self._lock_file(deadline)
        except BaseException:
            self.threads.release()
            raise

    def _lock_file(self, deadline: float) -> None:
        if self._path is None:
            return
        if self._descriptor is None:
            self._descriptor = os.open(f"{self._path}-lock", os.O_RDWR | os.O_CREAT, 0o600)
        while not system.try_lock(self._descriptor):
            if time.monotonic() > deadline:
                raise self._still_locked()
            time.sleep(random.uniform(0.0002, 0.002))

    def __exit__(self, *exception: object) -> None:
        if self._descriptor is not None:
            system.unlock(self._descriptor)
        self.threads.release()

    def _still_locked(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"Another writer has held the SQLite store {self._path} for {DEADLINE:g} s. "
            "Look for a stopped jobkeel process."
        )


class ForkGuard:
    """Entered while a connection is in use."""

    def __init__(self) -> None:
        self._closers: list[WeakMethod[Callable[[], None]]] = []
        self.reset()

    def reset(self) -> None:
        self._door = threading.Lock()
        self._users: list[None] = []

    def close_before_fork(self, close: Callable[[], None]) -> None:
        self._closers = [*filter(WeakMethod.__call__, self._closers), WeakMethod(close)]

    def __enter__(self) -> None:
        with self._door:
            self._users.append(None)

    def __exit__(self, *exception: object) -> None:
        self._users.pop()

    def before_fork(self) -> None:
        self._door.acquire()
        deadline = time.monotonic() + DEADLINE
        while self._users and time.monotonic() < deadline:
            time.sleep(0.001)
        for reference in self._closers:
            if close := reference():
                close()

    def after_fork(self) -> None:
        self._door.release()


fork_guard = ForkGuard()
_locks: dict[Path, WriteLock] = {}


def write_lock(path: Path | None) -> WriteLock:
    return WriteLock(None) if path is None else _locks.setdefault(path, WriteLock(path))


def _in_child() -> None:
    fork_guard.reset()
    for lock in _locks.values():
        lock.threads = threading.Lock()


system.on_fork(
    before=fork_guard.before_fork, after_in_parent=fork_guard.after_fork, after_in_child=_in_child
)
