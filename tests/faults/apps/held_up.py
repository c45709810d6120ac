"""Jobs for test_timeouts.py."""

import time

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import ahold, folder

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(timeout=2, tries=1)
async def victim() -> str:
    blocker.enqueue() if current().attempt == 1 else None
    await ahold("victim")
    return "done"


@app.job(timeout=2, tries=1)
async def blocker() -> None:
    (folder() / "released-victim").touch()
    time.sleep(120)
