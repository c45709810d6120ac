"""Jobs for test_timeouts.py."""

import asyncio
import time

from jobkeel import App
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job
async def leaves_a_blocker() -> None:
    def block():
        mark("blocking")
        time.sleep(120)

    asyncio.get_running_loop().call_soon(block)
