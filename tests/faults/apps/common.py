"""What the modules in this folder share. Each has an App of its own, so this one has none."""

import ctypes
import os

from jobkeel import current
from tests.support.marks import ahold, hold, mark

ASYNC_VARIABLE = "TEST_WITH_ASYNC"


def is_async_wanted():
    return bool(os.environ.get(ASYNC_VARIABLE))


def both(app, function, **options):
    """Register a function as a sync job and, if wanted, as an async one that blocks its loop."""

    async def blocking(name: str = "") -> str:
        return function(name)

    async_job = None
    if is_async_wanted():
        async_job = app.job(blocking, name=f"async_{function.__name__}", **options)
    return app.job(function, name=function.__name__, **options), async_job


def started(name):
    mark("start", name=name, attempt=current().attempt, worker=os.getppid())


def hold_the_interpreter(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def quick(name: str = "") -> str:
    started(name)
    return name


def held(name: str = "") -> str:
    started(name)
    hold(name)
    return f"{name} {current().attempt}"


async def async_held(name: str = "") -> str:
    started(name)
    await ahold(name)
    return f"{name} {current().attempt}"


def add_common_jobs(app):
    """Return the jobs quick, async_quick, held and async_held. Those not wanted are None."""
    return (
        *both(app, quick),
        app.job(held, name="held"),
        app.job(async_held, name="async_held") if is_async_wanted() else None,
    )
