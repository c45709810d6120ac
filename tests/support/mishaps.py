"""Things that go wrong around a worker: a freeze, a wrong clock, a store that is out of reach."""

import fcntl
import os
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.project import ROOT, copy_module
from tests.support.waiting import wait_until


def is_sqlite(backend):
    return backend.url.startswith("sqlite:")


@contextmanager
def write_lock_of(backend):
    """Keep every other process from writing to a SQLite store. This one must not write either."""
    with Path(backend.url.removeprefix("sqlite:///") + "-lock").open("a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def freeze(process, *backends):
    """SIGSTOP, but not in the middle of a write to SQLite: that would stop all other writers."""
    with ExitStack() as locks:
        for backend in filter(is_sqlite, backends):
            locks.enter_context(write_lock_of(backend))
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


class ShiftedClock:
    """The wall clock of the Python processes that are started with `environment`."""

    def __init__(self, folder, seconds):
        self._folder = folder
        copy_module("support/apps/shifted_clock", folder / "sitecustomize.py")
        folders = filter(None, [str(folder), str(ROOT), os.environ.get("PYTHONPATH")])
        self.environment = {"PYTHONPATH": os.pathsep.join(folders)}
        self.set(seconds)

    def set(self, seconds):
        (self._folder / "next").write_text(str(seconds))
        (self._folder / "next").replace(self._folder / "shift")
