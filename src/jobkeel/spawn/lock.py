"""The lock that lets an App have one spawned worker on this host, and the files beside it.

No job is left without a worker, because the two sides act in opposite order. A producer commits,
touches the wake file, and then tries the lock. A worker frees the lock, and then checks that file.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jobkeel import system

START_ALLOWANCE = 10.0  # a worker that has not taken the lock by then counts as dead
LARGEST_LOG = 5 * 1024 * 1024


class _Process:
    """The locks that this process holds. Closing any descriptor of a lock's file would free it."""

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


class SpawnLock:
    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.log = stem.parent / "worker.log"
        self._file = stem.with_suffix(".lock")
        self._wake_file = stem.with_suffix(".bell")
        self._starting = stem.with_suffix(".starting")

    @property
    def is_held(self) -> bool:
        """Whether this process holds it."""
        return self._file in _process.held

    @property
    def woken_at(self) -> float | None:
        """When a producer last touched the wake file, since the lock was taken."""
        return _touched(self._wake_file)

    def ensure_worker(self, start: Callable[[], None]) -> None:
        """Call `start`, unless a worker holds the lock or is starting."""
        with _process.lock:
            if self.is_held:
                return
            self._wake_file.touch(0o600)
            if (descriptor := locked(self._file)) is None:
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
        """False means that another worker has it, or is about to be started."""
        with _process.lock:
            while (descriptor := locked(self._file)) is None:
                if not _is_recent(self._starting, START_ALLOWANCE):
                    return False
                time.sleep(0.002)  # a producer has the lock, and only for a moment
            _process.held[self._file] = descriptor
            self._starting.unlink(missing_ok=True)
            self._wake_file.unlink(missing_ok=True)
            return True

    def release(self) -> None:
        with _process.lock:
            if self.is_held:
                os.close(_process.held.pop(self._file))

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
