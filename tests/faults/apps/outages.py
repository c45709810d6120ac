"""Jobs for test_outages.py."""

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs, started
from tests.support.marks import hold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(backoff=0)
def ending(name: str) -> int:
    started(name)
    hold(name)
    mark("end", name=name)
    if name == "fails" and current().attempt == 1:
        raise ValueError
    return current().attempt


@app.job
def marked(name: str) -> str:
    started(name)
    return name[::-1]
