"""Jobs for test_dispatch.py."""

import time

from jobkeel import App, Concurrency, Rate
from tests.faults.apps.common import add_common_jobs, hold_the_interpreter, started
from tests.support.marks import hold

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job
def other(name: str) -> None:
    started(name)


@app.job
def slow(name: str):
    started(name)
    time.sleep(0.04)


@app.job(tries=1)
def usually_quick(name: str) -> None:
    started(name)
    if name == "slow":
        hold_the_interpreter(120)


@app.job(limits=[Rate("slowly", 1, per=3600)])
def throttled() -> None: ...


@app.job(limits=[Concurrency("alone", 1)])
def exclusive() -> None:
    hold("never")


@app.job(unique=True)
def once(number: int) -> int:
    return number


@app.job(limits=[Rate("steady", 1, per=0.1)])
def steady() -> None: ...
