"""jobkeel, with its default settings."""

import os

from benchmarks import servers, stopwatch
from jobkeel import App

BACKEND = os.environ["BENCH_BACKEND"]
app = App(servers.URLS[BACKEND], broker=servers.RABBITMQ if BACKEND == "rabbitmq" else None)
WORKERS = [servers.module("jobkeel", "-A", __name__, "work", "--processes", 2, "--quiet")]


@app.job
def noop(number: int) -> None:
    stopwatch.stamp(number)


async def prepare():
    app.migrate()


async def enqueue(number):
    noop.enqueue(number)


async def enqueue_many(numbers):
    app.enqueue_many([noop.bind(number) for number in numbers])


def unfinished():
    counts = app.counts()
    return counts["ready"] + counts["running"]
