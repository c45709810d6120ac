"""Jobs for test_pressure.py."""

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs, started
from tests.support.marks import hold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(tries=2, backoff=0)
def flaky() -> int:
    started("flaky")
    hold("flaky")
    if current().attempt == 1:
        raise ValueError
    return current().attempt


def produce():
    for _ in range(20):
        quick.enqueue()
    mark("waiting")
    hold("lock")
    mark("blocked")
    quick.enqueue()
