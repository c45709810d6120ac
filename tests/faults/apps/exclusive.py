"""Jobs for test_outages.py."""

import time

from jobkeel import App, Concurrency, current
from tests.faults.apps.common import add_common_jobs, started
from tests.support.marks import mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(limits=[Concurrency("key", 1)], tries=1)
def exclusive() -> int:
    started("exclusive")
    while current().attempt == 1:
        mark("alive")
        time.sleep(0.02)
    return current().attempt
