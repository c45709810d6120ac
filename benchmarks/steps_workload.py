"""The jobs of the benchmark of durable steps. The environment names the store."""

import time

import psutil

from benchmarks import workload
from benchmarks.step_peers.marks import begin, end
from jobkeel import App, current

YEAR = 365 * 86400


def define(app):
    """Put the jobs on an App, beside those of the plain drain."""
    workload.define(app)

    @app.step
    async def nothing(number: int) -> int:
        return number

    @app.job(name="flow")
    async def flow(number: int, steps: int) -> None:
        begin(number)
        for each in range(steps):
            await nothing(each)
        end(number)

    @app.job(name="sleeper")
    async def sleeper() -> None:
        await current().asleep(YEAR)

    @app.job(name="double")
    def double(number: int) -> int:
        return 2 * number

    @app.job(name="fan_out")
    def fan_out(children: int) -> int:
        return sum(current().gather(map(double.bind, range(children))))

    @app.job(name="growing", timeout=3600)
    async def growing(steps: int) -> tuple[float, float, float]:
        """Seconds to save the steps, seconds to replay them, and the megabytes that this adds."""
        job, began, before = current(), time.monotonic(), _megabytes()
        for each in range(steps - 1):  # the wait counts as one
            await nothing(each)
        took = time.monotonic() - began
        if job.attempt == 1:
            await job.asave(took)
        await job.areceive("replay")
        return await job.asaved(float), took, _megabytes() - before

    return app


def _megabytes():
    return psutil.Process().memory_info().rss / 2**20


app = define(App())
