"""The jobs that the worker's tests share, and the ways to run them."""

import time
from typing import NamedTuple

import pytest

from tests.support.backends import BACKENDS
from tests.support.project import is_alive
from tests.support.waiting import wait_until

# Tests that are about processes, and in which the store plays no part of its own
about_processes = pytest.mark.backends("sqlite", "postgres")
on_servers = pytest.mark.backends(*(name for name in BACKENDS if name != "sqlite"))
LONG_LEASE = {"JOBKEEL_LEASE": "600"}  # nothing that such a test sees is due to a rescue

JOBS = '''
import ctypes

def both(**options):
    """Register a function as a sync job, and as an async one that blocks its loop."""
    def register(function):
        async def twin(name: str = "") -> str:
            return function(name)
        globals()["async_" + function.__name__] = app.job(
            twin, name="async_" + function.__name__, **options
        )
        return app.job(function, name=function.__name__, **options)
    return register if ASYNC else lambda f: app.job(f, name=f.__name__, **options)

def started(name):
    mark("start", name=name, attempt=current().attempt, worker=os.getppid())

def hold_the_interpreter(seconds):
    ctypes.PyDLL(None).sleep(seconds)

@both()
def quick(name: str = "") -> str:
    started(name)
    return name

@app.job(name="held")
def held(name: str = "") -> str:
    started(name)
    hold(name)
    return f"{name} {current().attempt}"

if ASYNC:
    @app.job(name="async_held")
    async def async_held(name: str = "") -> str:
        started(name)
        await ahold(name)
        return f"{name} {current().attempt}"
'''


class Mode(NamedTuple):
    flags: tuple[str, ...]
    prefix: str

    def write(self, project, source=""):
        return write(project, source, with_async=bool(self.prefix))

    def job(self, jobs, name):
        return getattr(jobs, self.prefix + name)


SOLO, THREADS, ASYNC = Mode((), ""), Mode(("--threads", "4"), ""), Mode((), "async_")
each_mode = pytest.mark.parametrize(
    "mode", [SOLO, THREADS, ASYNC], ids=["sync", "threads", "async"]
)
each_shared_mode = pytest.mark.parametrize("mode", [THREADS, ASYNC], ids=["threads", "async"])


def write(project, source="", *, with_async=False):
    """Async jobs are left out unless they are wanted, as they cost each worker a process."""
    return project.write(f"ASYNC = {with_async}\n{JOBS}\n{source}")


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
