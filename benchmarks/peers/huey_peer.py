"""Huey on SQLite, with fsync as jobkeel has it, no results, and its poll at 10 to 100 ms."""

from huey import SqliteHuey

from benchmarks import servers, stopwatch

huey = SqliteHuey("benchmark", filename=str(servers.SQLITE), fsync=True, results=False)
FLAGS = ("-k", "process", "-w", 2, "-q", "-n", "-d", 0.01, "-m", 0.1)
WORKERS = [servers.module("huey.bin.huey_consumer", f"{__name__}.huey", *FLAGS)]
unfinished = huey.pending_count


@huey.task()
def noop(number):
    stopwatch.stamp(number)


async def prepare():
    """It makes its tables as it is imported."""


async def enqueue(number):
    noop(number)


async def enqueue_many(numbers):
    for number in numbers:
        noop(number)
