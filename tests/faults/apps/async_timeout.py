"""Jobs for test_timeouts.py."""

import asyncio

from jobkeel import App
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

tasks = []


@app.job(timeout=0.5, tries=1)
async def polite() -> None:
    async def helper():
        try:
            await asyncio.sleep(120)
        finally:
            mark("helper cancelled")

    tasks.append(asyncio.create_task(helper()))
    await asyncio.sleep(120)
