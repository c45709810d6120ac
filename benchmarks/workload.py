"""The jobs of the benchmarks that have no peer. The environment names the store."""

import asyncio
import time

from benchmarks import stopwatch
from jobkeel import App, Concurrency


def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


def define(app):
    """Put the jobs on an App. Each takes the number of its slot on the stopwatch, or 0."""

    @app.job(name="tiny")
    def tiny(number: int) -> None:
        stopwatch.stamp(number)

    @app.job(name="parked", queue="unserved", limits=[Concurrency("one key")])
    def parked(number: int) -> None:
        stopwatch.stamp(number)

    @app.job(name="heavy")
    def heavy(number: int, text: str) -> None:
        stopwatch.stamp(number)

    @app.job(name="computing")
    def computing(number: int) -> None:
        stopwatch.stamp(0)
        spin(0.01)
        stopwatch.stamp(number)

    return app


async def waiting(number: int) -> None:
    stopwatch.stamp(0)
    await asyncio.sleep(0.1)
    stopwatch.stamp(number)


app = define(App())
async_app = App()
async_app.job(waiting, name="waiting")
