"""Jobs for test_misbehaviour.py."""

import asyncio
import os
import sys

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(tries=1)
def wrecking(how: str) -> None:
    os.closerange(3, 1000) if how == "closes" and current().attempt == 1 else None


@app.job
async def stops_the_loop() -> str:
    async def leave():
        sys.exit(1)

    asyncio.get_running_loop().stop()
    task = asyncio.create_task(leave())
    await asyncio.wait([task])
    return type(task.exception()).__name__
