"""Jobs for test_leases.py."""

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs, started
from tests.support.marks import hold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job
def stale(name: str) -> int:
    started(name)
    if current().attempt == 1:
        hold(name)
    mark("end", name=name)
    return current().attempt
