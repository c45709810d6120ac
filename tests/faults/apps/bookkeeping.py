"""Jobs for test_bookkeeping.py."""

import time

from jobkeel import App, Release, current
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import hold

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


def fail():
    raise ValueError("no good")


plain = app.job(fail, name="plain")
own = app.job(fail, name="own", tries=3, backoff=0)


@app.job(name="patient", timeout=60)
def patient() -> None:
    time.sleep(0.8)


@app.job(name="releasing", tries=1)
def releasing() -> int:
    if current().attempt < 4:
        raise Release(0)
    return current().attempt


@app.job
def progressing() -> str:
    for number in range(5001):
        current().progress(number / 10000, "halfway")
    hold("first")
    current().progress(0.75, "nearly")
    hold("second")
    return "done"


@app.job(keep=0.1, tries=1)
def fleeting(fails: bool) -> None:
    assert not fails
