"""Jobs for test_stopping.py."""

import asyncio
import time

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs, both, is_async_wanted, started

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(name="polite")
def polite() -> str:
    started("polite")
    while not current().stopping:
        time.sleep(0.01)
    return "noticed"


if is_async_wanted():

    @app.job(name="async_polite")
    async def async_polite() -> str:
        started("polite")
        while not current().stopping:
            await asyncio.sleep(0.01)
        return "noticed"


@app.job
def brief(name: str):
    started(name)
    time.sleep(0.002)


@app.job(tries=2, backoff=0)
def leads_on(count: int) -> None:
    if current().attempt == 1:
        raise ValueError
    if count:
        leads_on.enqueue(count - 1)


leaked = []


def leaking(name: str = "") -> str:
    started(name)
    if name == "leaks":
        leaked.append(b"x" * 200 * 2**20)
    return name


leaking, async_leaking = both(app, leaking, tries=1)


@app.job
def padded(text: str) -> None: ...
