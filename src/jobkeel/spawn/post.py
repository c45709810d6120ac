"""The post of an App's one spawned worker on this host: a lock, and the files beside it.

No job is stranded, because the two sides act in opposite order. A producer commits, rings the
bell, and then tries the lock. A worker frees the lock, and then checks the bell.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jobkeel import system

START_ALLOWANCE = 10.0  # a worker that has not taken the post by then is taken for dead
LARGEST_LOG = 5 * 1024 * 1024


class _Process:
    """Such a lock is the whole process's, and closing any descriptor of its file frees it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.held: dict[Path, int] = {}


_process = _Process()
system.on_fork(after_in_child=_process.reset)


def locked(path: Path) -> int | None:
    """A descriptor that holds the file's lock, or None if another process holds it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if system.try_lock(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def _touched(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:  # not only a missing file: a worker must end even if its folder is unusable
        return None


def _is_recent(path: Path, seconds: float) -> bool:
    return abs(time.time() - (_touched(path) or 0.0)) < seconds


class Post:
    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.log = stem.parent / "worker.log"
        self._lock = stem.with_suffix(".lock")
        self._bell = stem.with_suffix(".bell")
        self._starting = stem.with_suffix(".starting")

    @property
    def is_held(self) -> bool:
        """Whether this process holds it."""
        return self._lock in _process.held

    @property
    def rung_at(self) -> float | None:
        """When a producer last called, since the post was taken."""
        return _touched(self._bell)

    def summon(self, start: Callable[[], None]) -> None:
        """Call `start`, unless a worker holds the post or is on its way to it."""
        with _process.lock:
            if self.is_held:
                return
            self._bell.touch(0o600)
            if (descriptor := locked(self._lock)) is None:
                return
            try:
                if not _is_recent(self._starting, START_ALLOWANCE):
                    self._starting.touch(0o600)
                    try:
                        start()
                    except BaseException:
                        self._starting.unlink()
                        raise
            finally:
                os.close(descriptor)

    def take(self) -> bool:
        """Take the post. False means that another worker has it, or is about to be started."""
        with _process.lock:
            while (descriptor := locked(self._lock)) is None:
                if not _is_recent(self._starting, START_ALLOWANCE):
                    return False
                time.sleep(0.002)  # it is only a producer that has the lock
            _process.held[self._lock] = descriptor
            self._starting.unlink(missing_ok=True)
            self._bell.unlink(missing_ok=True)
            return True

    def leave(self) -> None:
        with _process.lock:
            if self.is_held:
                os.close(_process.held.pop(self._lock))

    def trim_log(self) -> None:
        """Copy and truncate, since children write to the same open file."""
        with suppress(OSError):
            if (size := self.log.stat().st_size) > LARGEST_LOG:
                with self.log.open("r+b") as log:
                    log.seek(size - LARGEST_LOG)
                    latest = log.read(2 * LARGEST_LOG)
                    log.truncate(0)
                earlier = self.log.with_suffix(".log.1")
                earlier.touch(0o600)
                earlier.write_bytes(latest[-LARGEST_LOG:])
