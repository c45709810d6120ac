"""PgQueuer with asyncpg and uvloop, claims of 500, and durable tables."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks import servers, stopwatch

WORKERS = [servers.module(__name__)] * 2
connected = []


async def connect():
    connected.append(Queries(AsyncpgDriver(await asyncpg.connect(servers.POSTGRES))))
    return connected[0]


async def prepare():
    await (await connect()).install()


async def enqueue(number):
    await connected[0].enqueue("noop", b"%d" % number)


async def enqueue_many(numbers):
    count = len(numbers)
    await connected[0].enqueue(["noop"] * count, [b"%d" % n for n in numbers], [0] * count)


def unfinished():
    return servers.postgres("SELECT count(*) FROM pgqueuer")


async def work():
    manager = QueueManager(await connect())

    @manager.entrypoint("noop")
    async def noop(job):
        stopwatch.stamp(int(job.payload))

    await manager.run(batch_size=500)


if __name__ == "__main__":
    uvloop.run(work())
