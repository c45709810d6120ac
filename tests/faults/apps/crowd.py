"""Jobs for test_leases.py."""

import asyncio
import functools

from jobkeel import App, current
from jobkeel.engine.extension import AfterCommit
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import ahold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@functools.cache
def signal_to_end():
    return asyncio.create_task(ahold("crowd"))


@app.job
async def crowd() -> int:
    await asyncio.shield(signal_to_end())
    return current().attempt


def mark_commit(unit):
    written = unit.after.values()
    mark("stored", ids=[job.id for job in written if job.finished])
    if any(job.attempts and job.attempts[-1].outcome == "lost" for job in written):
        mark("rescued")


app.connection().extensions.append(AfterCommit(mark_commit))
