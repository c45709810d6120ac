"""The ways to load and run the jobs of the worker's tests."""

import time
from typing import NamedTuple

import pytest

from tests.faults.apps.common import ASYNC_VARIABLE
from tests.support.backends import BACKENDS
from tests.support.project import is_alive
from tests.support.waiting import wait_until

# Tests that are about processes, and in which the store plays no part of its own
about_processes = pytest.mark.backends("sqlite", "postgres")
on_servers = pytest.mark.backends(*(name for name in BACKENDS if name != "sqlite"))
LONG_LEASE = {"JOBKEEL_LEASE": "600"}  # nothing that such a test sees is due to a rescue


class Mode(NamedTuple):
    flags: tuple[str, ...]
    prefix: str

    def load(self, project, name="plain"):
        return load(project, name, with_async=bool(self.prefix))

    def job(self, jobs, name):
        return getattr(jobs, self.prefix + name)


SOLO, THREADS, ASYNC = Mode((), ""), Mode(("--threads", "4"), ""), Mode((), "async_")
each_mode = pytest.mark.parametrize(
    "mode", [SOLO, THREADS, ASYNC], ids=["sync", "threads", "async"]
)
each_shared_mode = pytest.mark.parametrize("mode", [THREADS, ASYNC], ids=["threads", "async"])


def load(project, name="plain", *, with_async=False):
    """Async jobs are left out unless they are wanted, as they cost each worker a process."""
    project.environment[ASYNC_VARIABLE] = "yes" if with_async else ""
    return project.load(f"faults/apps/{name}")


def outcomes(handle):
    return [attempt.outcome for attempt in handle.info().attempts]


def starts(project, name=None):
    return [mark for mark in project.marks("start") if name in (None, mark["name"])]


def names_started(project):
    return [mark["name"] for mark in starts(project)]


def wait_for_start(project, name, count=1, timeout=60):
    wait_until(lambda: len(starts(project, name)) >= count, timeout, f"start {count} of {name!r}")
    return starts(project, name)[count - 1]


def wait_for_workers(project, count):
    """Wait until this many workers hold a lease and have a child that is ready."""
    wait_until(lambda: sum(bool(w.slots) for w in project.app.workers()) >= count, 60)


def wait_for_count(project, state, count, timeout=90):
    wait_until(lambda: project.app.counts()[state] >= count, timeout, f"{count} {state} jobs")


def wait_for_deaths(pids):
    wait_until(lambda: not any(map(is_alive, pids)), what=f"the end of {pids}")


def let_leases_pass(project, count):
    """For showing that nothing happens, where there is no condition to wait on."""
    time.sleep(count * float(project.environment["JOBKEEL_LEASE"]))
