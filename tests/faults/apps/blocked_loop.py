"""Jobs for test_dispatch.py."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs, started
from tests.support.marks import hold

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job
async def blocks() -> None:
    started("blocks")
    hold("never")
