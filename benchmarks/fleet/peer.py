"""PgQueuer under a limit that its workers share: `peer URL` works, and `peer URL fill` enqueues."""

import asyncio
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.fleet import runs
from benchmarks.fleet.settings import Settings

settings = Settings.inherited()


async def fill(queries):
    await queries.install()
    await queries.enqueue(*([each] * settings.jobs for each in ("limited", b"", 0)))


async def work(queries):
    manager = QueueManager(queries)

    @manager.entrypoint("limited", concurrency_limit=settings.limit)
    async def sleep(job):
        began = time.time()
        await asyncio.sleep(settings.job_ms / 1000)
        runs.note(job.id, began)

    await manager.run()  # with its default claims of 10


async def main(url, action="work"):
    queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
    await {"fill": fill, "work": work}[action](queries)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
